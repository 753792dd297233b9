"""A job's redirects, attempts and retries, in the order in which they happened."""

from collections.abc import Iterator
from datetime import datetime
from itertools import zip_longest

from fournos.api import Attempt, Job, Redirect


def timeline(job: Job) -> list[tuple[datetime, str]]:
    # Times are whole seconds, so the events are first put in their logical order, which the sort keeps for ties.
    events: list[tuple[datetime | None, str]] = [(job.meta.created, "Submitted")]
    redirects = list(job.status.redirects or ())
    for attempts, retry in zip_longest(job.status.attempts_by_retry, job.status.retries or ()):
        for attempt in attempts:
            while redirects and _led_to(redirects[0], attempt):
                events.append(_redirect(redirects.pop(0)))
            events += _attempt(attempt)
        if retry:
            events += [(retry.completion_time, f"{retry.phase}: {retry.message}"), (retry.when, "Retried")]
    events += map(_redirect, redirects)
    events.append((job.status.completion_time, str(job.status.phase)))
    return sorted(((when, what) for when, what in events if when), key=lambda event: event[0])


def _led_to(redirect: Redirect, attempt: Attempt) -> bool:
    is_earlier = redirect.when and attempt.admitted_at and redirect.when <= attempt.admitted_at
    return bool(is_earlier) and attempt.cluster != redirect.origin


def _redirect(redirect: Redirect) -> tuple[datetime | None, str]:
    destination = f" to {redirect.to}" if redirect.to else ""
    undone = " (undone: the pin came back)" if redirect.undone else ""
    return redirect.when, f"Redirected from {redirect.origin}{destination}, because {redirect.why}{undone}"


def _attempt(attempt: Attempt) -> Iterator[tuple[datetime | None, str]]:
    name = f"Attempt {attempt.number}"
    yield attempt.admitted_at, f"{name} admitted to {attempt.cluster}"
    yield attempt.launched_at, f"{name} launched"
    yield attempt.started_at, f"{name} running"
    if attempt.finished_at:
        yield attempt.finished_at, f"{name} {'abandoned' if attempt.abandoned else 'ended'}{_why(attempt)}"
    else:
        yield attempt.ending_at, f"{name} stopping{_why(attempt)}"


def _why(attempt: Attempt) -> str:
    node = f", node {attempt.node}" if attempt.node else ""
    cause = f" ({attempt.cause}{node})" if attempt.cause else ""
    return cause + (": " + attempt.reason.partition("\n")[0] if attempt.reason else "")
