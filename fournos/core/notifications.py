"""What a team is told of a job, or of a sweep as a whole. It follows from the statuses, so no restart loses it.

A notification holds names, numbers and causes. It never holds a job's message, which may quote the program's output.
"""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from fournos.api import STALLED, Attempt, Cause, Job, NextAction, Notify, Phase
from hearth.objects import Key, listing, timestamp

# The first job of a sweep can fail before the last has been created.
SUBMISSION_TIME = timedelta(minutes=1)
# After a sweep's restarts or stalls have been announced, later ones are gathered for this long.
SWEEP_PAUSE = timedelta(hours=1)
_CLOCK_SKEW = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class Notification:
    kind: Notify
    title: str
    body: str
    is_good_news: bool
    # What to store in each job's `status.notified`.
    marks: dict[Key, dict[str, str]]

    @property
    def uid(self) -> str:
        """The same when it is derived again."""
        return hashlib.sha256(repr((self.kind, sorted(self.marks.items()))).encode()).hexdigest()[:16]


def unannounced(job: Job) -> dict[Notify, str]:
    """The time of the latest end, restart and stall that its owner wants to hear of, and has not yet."""
    if not job.spec.notify:
        return {}
    status, restarted = job.status, _last_restarted(job)
    stalled = status.condition(STALLED)
    times = {
        Notify.RESTART: restarted and restarted.ending_at,
        Notify.STALLED: stalled and stalled.last_transition_time,
        Notify.END: status.completion_time if status.ended else None,
    }
    attempt = {Notify.RESTART: restarted, Notify.STALLED: status.attempt, Notify.END: status.attempt}
    news = {
        kind: f"{timestamp(at)}/{each.number if (each := attempt[kind]) else 0}"
        for kind, at in times.items()
        # What is older than the job itself came back from a backup.
        if at and kind in job.spec.notify and at > job.meta.created - _CLOCK_SKEW
    }
    return {kind: mark for kind, mark in news.items() if (status.notified or {}).get(kind) != mark}


def of_job(job: Job) -> list[Notification]:
    name, where = job.meta.name, f"fournos describe {job.meta.name} -n {job.meta.namespace}"
    found = []
    for kind, mark in unannounced(job).items():
        title = {Notify.RESTART: "restarts", Notify.STALLED: "has stalled"}.get(kind) or _result(job)
        body = f"{_details(job, kind)}\nSee: {where}"
        is_good = kind is Notify.END and job.status.phase is Phase.SUCCEEDED
        found.append(Notification(kind, f"Job {name} {title}", body, is_good, {job.meta.key: {kind: mark}}))
    return found


def of_sweep(sweep: Key, jobs: Sequence[Job]) -> list[Notification]:
    """Its end waits for all of its jobs, and then stands in for their restarts and stalls."""
    news = {job.meta.key: marks for job in jobs if (marks := unannounced(job))}
    where = f"See: fournos jobs --sweep {sweep.name} -n {sweep.namespace}"
    if all(job.has_ended for job in jobs) and any(Notify.END in marks for marks in news.values()):
        return [_end_of_sweep(sweep, jobs, news, where)]
    found = []
    for kind, verb in ((Notify.RESTART, "restarted"), (Notify.STALLED, "stalled")):
        if own := {key: {str(kind): marks[kind]} for key, marks in news.items() if kind in marks}:
            title = f"Sweep {sweep.name}: {len(own)} of {len(jobs)} jobs {verb}"
            found.append(Notification(kind, title, f"{listing((key.name for key in own), 3)}\n{where}", False, own))
    return found


def _end_of_sweep(sweep: Key, jobs: Sequence[Job], news: dict[Key, dict[Notify, str]], where: str) -> Notification:
    results = Counter(_result(job) for job in jobs)
    counts = ", ".join(f"{count} {result}" for result, count in sorted(results.items()))
    failed = sorted(job.meta.name for job in jobs if job.status.phase is Phase.FAILED)
    restarted = sum(_last_restarted(job) is not None for job in jobs)
    body = f"Failed: {listing(failed, 3)}.\n" * bool(failed) + f"Jobs that restarted: {restarted}.\n" * bool(restarted)
    every = {key: {str(each): mark for each, mark in marks.items()} for key, marks in news.items()}
    is_good = all(job.status.phase is Phase.SUCCEEDED for job in jobs)
    return Notification(Notify.END, f"Sweep {sweep.name} has ended: {counts}", body + where, is_good, every)


def whole_at(jobs: Sequence[Job]) -> datetime:
    """From when no more of a sweep's jobs are expected."""
    newest = max(job.meta.created for job in jobs)
    return newest if all(str(len(jobs)) == job.sweep_size for job in jobs) else newest + SUBMISSION_TIME


def _last_restarted(job: Job) -> Attempt | None:
    """The last attempt that was cut short after its launch, with another to follow."""
    again = (NextAction.RESTART, NextAction.RELOCATE, NextAction.REQUEUE)
    for each in reversed(job.status.attempts_since_retry):
        if each.launched_at and each.ending in again and each.cause is not Cause.SUSPENDED and not each.could_not_start:
            return each
    return None


def _result(job: Job) -> str:
    return str(job.status.phase).lower()


def _details(job: Job, kind: Notify) -> str:
    attempt = _last_restarted(job) if kind is Notify.RESTART else job.status.attempt
    if not (attempt and attempt.launched_at):
        return "It was not running."
    subject = f"Attempt {attempt.number} on cluster {attempt.cluster}"
    if kind is Notify.STALLED:
        return f"{subject} makes no progress, and still holds its GPUs."
    return f"{subject} ended: {attempt.cause}" + f", on node {attempt.node}" * bool(attempt.node) + "."
