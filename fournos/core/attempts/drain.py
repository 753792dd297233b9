"""Moving running jobs off a cluster that is being drained."""

from dataclasses import replace

from fournos.api import Attempt, Cause, NextAction
from fournos.core.attempts import ending, failure_policy
from fournos.core.failover import redirect
from fournos.core.snapshot import Decision, Snapshot


def noted(s: Snapshot) -> Attempt:
    """The running attempt, with what `cluster drain` cannot know without the daemon."""
    why = failure_policy.why_it_may_not_move(s) if s.cluster.draining else None
    return replace(s.attempt, stays_because=why, default_disruption_limit=s.timeouts.default_disruption_limit)


def move(s: Snapshot) -> Decision | None:
    if not s.cluster.draining or failure_policy.why_it_may_not_move(s):
        return None
    name = s.cluster.name
    status, events = redirect.begin(s, name, f"cluster {name} is being drained")
    decision = ending.begin(
        s.with_status(status), NextAction.REQUEUE, Cause.DRAINED, f"Cluster {name} is being drained"
    )
    return replace(decision, events=events)
