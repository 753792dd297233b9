"""`spec.suspend`: the job keeps its history, and neither its pods nor its place in the queue."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core.attempts import ending
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

REASON = "Suspended"
MESSAGE = ending.SUSPENDED_BY_USER


def hold(s: Snapshot) -> Decision:
    """A suspended job whose last attempt has stopped."""
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, REASON, MESSAGE, s.now)
    # Whoever resumes it wants it to run now, with its deadline afresh.
    status = replace(status, attempt=status.attempt and replace(status.attempt, restart_at=None))
    status = replace(status, phase=Phase.SUSPENDED, cluster=None, message=MESSAGE, sweep_turn=None)
    events = () if s.status.phase is Phase.SUSPENDED else (Event(REASON, MESSAGE),)
    return ending.leave_queue(s, status, *events)


def resumed(s: Snapshot) -> Snapshot:
    """Neither its age nor the time that it was suspended for counts as waiting."""
    if s.status.phase is not Phase.SUSPENDED:
        return s
    attempt = s.status.attempt and replace(s.status.attempt, resumed_at=s.stamp)
    return s.with_status(replace(s.status.without_condition(WORKLOAD_ADMITTED), queued_at=s.stamp, attempt=attempt))
