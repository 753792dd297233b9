"""`spec.scheduledStartTime`: until then the job has no place in the queue."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core.attempts import ending
from fournos.core.queueing import edits, validation
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event, timestamp


def hold_back(s: Snapshot) -> Decision | None:
    """None once the time has come. An edit does not call back a job that has been admitted."""
    start = s.spec.scheduled_start_time
    if start is None or s.now >= start or s.status.holds_quota:
        return None
    # The names of clusters and GPU types are checked when it starts: they may exist by then.
    if problem := validation.of_spec(s.job, s.fleet.queue):
        return edits.refuse(s, problem.message)
    message = f"Scheduled to start at {timestamp(start)}"
    status = replace(
        s.status.without_condition(WORKLOAD_ADMITTED), phase=Phase.SCHEDULED, message=message, sweep_turn=None
    )
    events = () if message == s.status.message else (Event(Phase.SCHEDULED, message),)
    return replace(ending.leave_queue(s, status, *events), requeue_at=start)
