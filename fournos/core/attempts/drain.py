"""Moving running jobs off a cluster that is being drained. The daemon and `cluster drain` both ask here."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import datetime

from fournos.api import Attempt, Cause, Job, NextAction, Policy
from fournos.core.attempts import ending, failure_policy
from fournos.core.failover import redirect
from fournos.core.fleet import Fleet
from fournos.core.scheduling.capacity import ClusterCapacity
from fournos.core.snapshot import Decision, Snapshot, Timeouts


def why_it_stays(s: Snapshot) -> str | None:
    """A move runs the program again, elsewhere, so its owner must have allowed both."""
    spec = s.spec
    if spec.failover.policy is Policy.PENDING and not spec.cluster and failure_policy.has_disruptions_left(s):
        s = replace(s, job=replace(s.job, spec=replace(spec, failover=replace(spec.failover, policy=Policy.ALWAYS))))
    return redirect.why_it_stays(s, s.cluster)


def noted(s: Snapshot) -> Attempt:
    """The running attempt, with what `cluster drain` cannot know without the daemon."""
    why = why_it_stays(s) if s.cluster.draining else None
    return replace(s.attempt, stays_because=why, default_disruption_limit=s.timeouts.default_disruption_limit)


def foresee(job: Job, fleet: Fleet, rooms: Mapping[str, ClusterCapacity], now: datetime) -> str | None:
    """Why a drain would leave the job where it is, under the daemon's settings as its attempt has stored them."""
    attempt = job.status.attempt
    timeouts = Timeouts(default_disruption_limit=attempt.default_disruption_limit if attempt else None)
    return why_it_stays(Snapshot(job, now, "", fleet, timeouts=timeouts, rooms=rooms))


def move(s: Snapshot) -> Decision | None:
    if not s.cluster.draining or why_it_stays(s):
        return None
    name = s.cluster.name
    status, events = redirect.begin(s, name, f"cluster {name} is being drained")
    decision = ending.begin(
        s.with_status(status), NextAction.REQUEUE, Cause.DRAINED, f"Cluster {name} is being drained"
    )
    return replace(decision, events=events)
