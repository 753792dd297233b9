"""Moving running jobs off a cluster that is being drained. The daemon and `cluster drain` both ask here."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from fournos.api import Attempt, Cause, Job, NextAction
from fournos.core.attempts import ending, failure_policy
from fournos.core.failover import redirect
from fournos.core.fleet import Fleet
from fournos.core.scheduling.capacity import ClusterCapacity
from fournos.core.snapshot import Decision, Snapshot, Timeouts


def noted(s: Snapshot) -> Attempt:
    """The running attempt, with what `cluster drain` cannot know without the daemon."""
    why = failure_policy.why_it_may_not_move(s) if s.cluster.draining else None
    return replace(s.attempt, stays_because=why, default_disruption_limit=s.timeouts.default_disruption_limit)


def foresee(job: Job, fleet: Fleet, rooms: Mapping[str, ClusterCapacity], now: datetime) -> str | None:
    """Why a drain would leave the job where it is, under the daemon's settings as its attempt has stored them."""
    attempt = job.status.attempt
    timeouts = Timeouts(default_disruption_limit=attempt.default_disruption_limit if attempt else None)
    return failure_policy.why_it_may_not_move(Snapshot(job, now, "", fleet, timeouts=timeouts, rooms=rooms))


def move(s: Snapshot) -> Decision | None:
    if not s.cluster.draining or failure_policy.why_it_may_not_move(s):
        return None
    name = s.cluster.name
    status, events = redirect.begin(s, name, f"cluster {name} is being drained")
    decision = ending.begin(
        s.with_status(status), NextAction.REQUEUE, Cause.DRAINED, f"Cluster {name} is being drained"
    )
    return replace(decision, events=events)
