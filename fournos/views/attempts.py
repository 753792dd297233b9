"""A job's life as bars on a time axis, with a lane for each cluster; and the latest failovers of all jobs."""

import heapq
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime

from fournos.api import Attempt, Cause, Job
from fournos.views.cells import Cell, Tone, cell, span
from fournos.views.job_list import Group, group_of
from fournos.views.jobs import phase_cell
from hearth.objects import Key

_WAITING = Cell("Waiting", Tone.FAINT)
# When it was resumed is not stored.
_SUSPENDED = Cell("Suspended, then waiting", Tone.FAINT)
_RETRIED = Cell("Ended, then retried", Tone.FAINT)
_CAUSE_TONES = {
    Cause.SUCCEEDED: Tone.GOOD,
    Cause.STOPPED: Tone.FAINT,
    Cause.SUSPENDED: Tone.FAINT,
    Cause.PREEMPTED: Tone.WARNING,
    Cause.DRAINED: Tone.WARNING,
}


@dataclass(frozen=True)
class Bar:
    """`start` and `end` are parts of the whole axis."""

    start: float
    end: float
    label: Cell
    detail: str


@dataclass(frozen=True)
class Track:
    cluster: str | None  # None for the time between attempts.
    bars: list[Bar]


@dataclass(frozen=True)
class Chart:
    start: datetime
    end: datetime
    lanes: list[Track]


def chart(job: Job, now: datetime) -> Chart:
    attempts = [(each.admitted_at, each) for each in job.status.attempts if each.admitted_at]
    # Only the last attempts are stored, and the time of the earlier ones was no wait.
    start = attempts[0][0] if attempts and attempts[0][1].number > 1 else job.meta.created
    end = max(start, job.status.completion_time or now, *(each.finished_at or since for since, each in attempts))
    length = max(1.0, (end - start).total_seconds())
    lanes: dict[str | None, list[Bar]] = {None: []}

    def add(lane: str | None, since: datetime, until: datetime, label: Cell, detail: str = "") -> None:
        first, last = ((moment - start).total_seconds() / length for moment in (since, until))
        text = cell(f"{label.text}, {span(until - since)}{detail and ': '}{detail}").text
        lanes.setdefault(lane, []).append(Bar(first, last, label, text))

    waiting, waits_since = _WAITING, start
    for since, attempt in attempts:
        if waits_since < since:
            add(None, waits_since, since, waiting)
        waits_since = attempt.finished_at or end
        is_retried = any(each.after_attempt == attempt.number for each in job.status.retries or ())
        waiting = _RETRIED if is_retried else _SUSPENDED if attempt.cause is Cause.SUSPENDED else _WAITING
        add(attempt.cluster, since, waits_since, _label(attempt), (attempt.reason or "").partition("\n")[0])
    if waits_since < end or not attempts:
        add(None, waits_since, end, phase_cell(job.status.phase) if group_of(job) is Group.HELD else waiting)
    return Chart(start, end, [Track(cluster, bars) for cluster, bars in lanes.items() if bars])


def _label(attempt: Attempt) -> Cell:
    if attempt.cause:
        return cell(f"#{attempt.number} {attempt.cause}", _CAUSE_TONES.get(attempt.cause, Tone.BAD))
    if attempt.finished_at:
        return cell(f"#{attempt.number} Ended", Tone.FAINT)
    return cell(f"#{attempt.number} {'Running' if attempt.started_at else 'Admitted'}", Tone.ACTIVE)


@dataclass(frozen=True)
class FailoverRow:
    when: datetime
    job: Key
    what: Cell
    why: str


def latest_failovers(jobs: Iterable[Job], most: int) -> list[FailoverRow]:
    """Redirects, and attempts that ended through no fault of their job. The newest first."""
    found = (each for job in jobs for each in _failovers(job))
    return [
        FailoverRow(when, key, cell(what, tone), cell(why.partition("\n")[0]).text)
        for when, key, what, tone, why in heapq.nlargest(most, found)
    ]


def _failovers(job: Job) -> Iterator[tuple[datetime, Key, str, Tone, str]]:
    for move in job.status.redirects or ():
        if move.when:
            what = f"{move.origin} → {move.to}" if move.to else f"Left {move.origin}"
            yield move.when, job.meta.key, what, Tone.MOVED, move.why
    for attempt in job.status.attempts:
        cause = attempt.cause
        if cause and attempt.ending_at and (cause.is_disruption or cause.prevents_start):
            yield attempt.ending_at, job.meta.key, f"{cause} on {attempt.cluster}", Tone.BAD, attempt.reason or ""
