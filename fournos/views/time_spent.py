"""Where a job's time went: queued, starting, running, and lost to faults."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from fournos.api import Job
from fournos.core.accounting.losses import losses, running_since
from fournos.views.cells import span


@dataclass(frozen=True)
class TimeShare:
    name: str
    text: str
    share: float


def parts(job: Job, now: datetime) -> list[TimeShare]:
    """Nothing until it has launched. Of a job with many attempts, the time of those that are still stored."""
    if job.traits.locks or not any(each.launched_at for each in job.status.attempts):
        return []
    end = job.status.completion_time or now
    lost = [(each.start, each.end or end) for each in losses(job.status)]
    spent = dict.fromkeys(("Queued", "Starting", "Running", "Lost"), timedelta())
    for name, since, until in _periods(job, end):
        length = _overlap((since, until), (since, end))
        gone = sum((_overlap((since, min(until, end)), each) for each in lost), timedelta())
        spent[name] += length - gone
        spent["Lost"] += gone
    total = max(sum(spent.values(), timedelta()), timedelta(seconds=1))
    return [TimeShare(name, span(length), length / total) for name, length in spent.items()]


def _periods(job: Job, end: datetime) -> Iterator[tuple[str, datetime, datetime]]:
    """They leave out the time before its scheduled start, and a wait that a suspension has ended."""
    is_whole = job.status.attempts[0].number == 1
    since = max(job.meta.created, job.spec.scheduled_start_time or job.meta.created) if is_whole else end
    for attempt in job.status.attempts:
        admitted_at, finished_at = attempt.admitted_at or attempt.launched_at or since, attempt.finished_at or end
        started_at = running_since(attempt) or finished_at
        yield "Queued", since, admitted_at
        yield "Starting", admitted_at, started_at
        yield "Running", started_at, finished_at
        since = attempt.resumed_at or finished_at
    if not job.spec.suspend:
        yield "Queued", since, end


def _overlap(one: tuple[datetime, datetime], other: tuple[datetime, datetime]) -> timedelta:
    return max(timedelta(), min(one[1], other[1]) - max(one[0], other[0]))
