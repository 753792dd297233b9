"""The wait between two attempts of a job that keeps failing soon after its start."""

from dataclasses import replace
from datetime import timedelta

from fournos.core.queueing import edits
from fournos.core.snapshot import Decision, Snapshot

REASON = "BackOff"
# For a longer wait the job gives its quota back.
LONGEST_WITH_QUOTA = timedelta(seconds=60)


def hold_back(s: Snapshot) -> Decision | None:
    last, workload = s.status.attempt, s.own_workload
    if not (last and last.restart_at and s.now < last.restart_at):
        return None
    headline = (last.reason or "").rstrip(".")
    message = f"{headline}. It keeps failing soon after its start, and restarts at {last.restart_at:%H:%M:%S} UTC"
    is_short = last.restart_at - (last.ending_at or s.now) <= LONGEST_WITH_QUOTA
    if is_short and workload and workload.flavor and not (workload.recalled or workload.meta.deleting):
        return Decision(replace(s.status, message=message), requeue_at=last.restart_at, spec_checked=False)
    return replace(edits.hold(s, REASON, message), requeue_at=last.restart_at, spec_checked=False)
