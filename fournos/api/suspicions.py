"""Which of a job's faults count against a node, within the job's team."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from fournos.api.causes import Cause
from fournos.api.status import STALLED, Attempt, JobStatus
from hearth.api import Suspicion
from hearth.objects import find_condition

# A bug strikes at about the same point each time. Start-up varies, so only this much beyond that point is further.
FURTHER_BY = timedelta(minutes=10)


def suspicions_of(status: JobStatus) -> Iterator[Suspicion]:
    """A retry may run other code, so how far that gets says nothing about an earlier error."""
    for attempts in status.attempts_by_retry:
        yield from _suspicions(attempts, status)


def _suspicions(attempts: tuple[Attempt, ...], status: JobStatus) -> Iterator[Suspicion]:
    for index, attempt in enumerate(attempts):
        if not (attempt.node and attempt.ending_at) or attempt.node_at_fault:
            continue
        if attempt.cause is Cause.HARDWARE_FAILED:
            yield Suspicion(attempt.cluster, attempt.node, attempt.ending_at, attempt.ending_at)
        elif attempt.cause is Cause.DEVICE_ERROR:
            later = (each for each in attempts[index + 1 :] if _ran_elsewhere(each, attempt))
            if further := min(filter(None, (_got_further_at(each, attempt, status) for each in later)), default=None):
                yield Suspicion(attempt.cluster, attempt.node, attempt.ending_at, further)


def _ran_elsewhere(later: Attempt, failed: Attempt) -> bool:
    """False where that is not known."""
    return later.cluster != failed.cluster or (bool(later.hosts) and failed.node not in later.hosts)


def _got_further_at(later: Attempt, failed: Attempt, status: JobStatus) -> datetime | None:
    """For an attempt that still runs, this may lie ahead."""
    began = failed.started_at or failed.launched_at
    if not (later.started_at and began and failed.ending_at):
        return None
    further = later.started_at + (failed.ending_at - began) + FURTHER_BY
    if later.ending_at is None:
        stalled = find_condition(status.conditions, STALLED)
        return None if stalled and stalled.status == "True" else further
    if later.cause is Cause.SUCCEEDED:
        return min(further, later.ending_at)
    return further if further <= (later.last_progress_at or later.ending_at) else None
