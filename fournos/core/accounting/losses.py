"""What a fault is known to have cost: from the last progress until the job runs again, or the attempt if it failed."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from fournos.api import Attempt, Cause, JobStatus, NextAction

FAULT_CAUSES = tuple(each for each in Cause if each.is_disruption or each.prevents_start or each is Cause.CLUSTER_LOST)
CRASHES = (Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR, Cause.HUNG)


@dataclass(frozen=True, slots=True)
class Loss:
    # The attempt that the fault ended.
    fault: Attempt
    # The attempt that the time is booked with: that one, or a later one that was waited for.
    attempt: Attempt
    start: datetime
    # None while it lasts.
    end: datetime | None


def is_fault(attempt: Attempt) -> bool:
    """Whether it ended for a reason that was neither the job's own nor anybody's wish."""
    return attempt.cause in FAULT_CAUSES and bool(attempt.launched_at) and not attempt.could_not_start


def node_of(fault: Attempt) -> str:
    """Empty for an eviction or the like, which says nothing about the node."""
    return (fault.node or "") if fault.node_at_fault or fault.cause in CRASHES else ""


def losses(status: JobStatus) -> Iterator[Loss]:
    """In order, and none overlaps another. What a fault has cost ends with the job, even if that is retried."""
    for attempts in status.attempts_by_retry:
        yield from _losses(attempts)


def _losses(attempts: tuple[Attempt, ...]) -> Iterator[Loss]:
    fault: Attempt | None = None
    since: datetime | None = None
    for attempt in attempts:
        if attempt.launched_at:
            if fault and since:
                yield Loss(fault, attempt, since, running_since(attempt) or attempt.finished_at)
            if is_fault(attempt):
                yield Loss(attempt, attempt, _lost_since(attempt, attempt.launched_at), attempt.finished_at)
                fault = attempt
            elif not attempt.could_not_start:
                fault = None
            since = attempt.finished_at
        # The time for which its owner had suspended the job is no loss.
        since = attempt.resumed_at or since


def running_since(attempt: Attempt) -> datetime | None:
    """A program can end before all of its pods have been seen to run."""
    return attempt.started_at or (attempt.launched_at if attempt.cause and not attempt.could_not_start else None)


def _lost_since(fault: Attempt, launched_at: datetime) -> datetime:
    start = running_since(fault) or launched_at
    if fault.ending is NextAction.FINISH or not fault.started_at:
        return start
    # The last progress is by a node's clock, so it is kept within the attempt.
    return max(start, min(filter(None, (fault.last_progress_at, fault.ending_at, fault.finished_at)), default=start))
