"""Everything that can end a running attempt with a failure, in the order in which it is asked."""

from collections.abc import Callable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from fournos.api import Action, Cause
from fournos.core import startup
from fournos.core.attempts import cannot_start, failure_policy, hangs, lost_members
from fournos.core.failover import fence, node_loss, proof
from fournos.core.observation import Failure
from fournos.core.snapshot import Snapshot


class Detector(NamedTuple):
    find: Callable[[Snapshot], Failure | None]
    # When it would find something by the mere passing of time.
    due: Callable[[Snapshot], datetime | None] = lambda _: None


def find(s: Snapshot) -> Failure | None:
    return next(filter(None, (detector.find(s) for detector in DETECTORS)), None)


def due_times(s: Snapshot) -> list[datetime | None]:
    return [detector.due(s) for detector in DETECTORS]


def _past_deadline(s: Snapshot) -> Failure | None:
    if (due := startup.active_deadline(s)) is None or s.now < due:
        return None
    message = f"The job ran past its deadline: activeDeadlineSeconds is {s.traits.active_deadline}"
    return Failure(Cause.DEADLINE_EXCEEDED, message, action=Action.FAIL, confirm_after=due)


def _node_lost_time(s: Snapshot) -> datetime | None:
    """A job that may not restart hopes for its node's return, until Kubernetes evicts the pod."""
    dead = node_loss.stranded(s.observation)
    if not (dead and dead.node_down_since and failure_policy.has_disruptions_left(s)):
        return None
    return dead.node_down_since + s.timeouts.node_lost


def _node_lost(s: Snapshot) -> Failure | None:
    due, dead = _node_lost_time(s), node_loss.stranded(s.observation)
    return replace(node_loss.loss_of(dead), confirm_after=due) if dead and due and s.now >= due else None


def _termination_notice(s: Snapshot) -> Failure | None:
    return node_loss.termination_notice(s.observation) if failure_policy.survives_disruption(s) else None


DETECTORS = (
    Detector(lost_members.find),
    Detector(cannot_start.hopeless),
    Detector(fence.slow_clock),
    Detector(fence.interrupted_launch),
    Detector(_past_deadline, startup.active_deadline),
    Detector(proof.machine_lost),
    Detector(_node_lost, _node_lost_time),
    Detector(cannot_start.blocked, cannot_start.give_up_time),
    Detector(cannot_start.timed_out, startup.deadline),
    Detector(_termination_notice),
    Detector(hangs.hung),
)
