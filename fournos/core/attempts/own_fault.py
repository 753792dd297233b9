"""Whether a device error or a hang that keeps coming back is the program's own.

On a full cluster the free nodes are often the bad ones, since nothing stays on them. So a sound job can meet several
in a row, and only other jobs can tell that from a bug. Their output may be forged, so all that it can do here is let a
job have the restarts that its owner has allowed.
"""

from collections.abc import Collection, Iterable
from datetime import datetime, timedelta

from fournos.api import SWEEP_LABEL, Attempt, Cause, Job, JobStatus
from fournos.core.attempts import quick_failures
from fournos.core.scheduling.failed_nodes import AMBIGUOUS
from fournos.core.snapshot import Snapshot

TIMES = 3
# Start-up varies, so an attempt has got further than another only if it took twice as long, and this much more.
MARGIN = timedelta(seconds=30)


def is_at_stake(status: JobStatus) -> bool:
    """Whether the open attempt could be the one that decides it."""
    before = sum(each.cause in AMBIGUOUS for each in status.past_attempts or ())
    return status.open_attempt is not None and before >= TIMES - 1


def evidence(s: Snapshot) -> list[Attempt]:
    """The quick failures in a row that are like this attempt's, without those that their node accounts for."""
    in_a_row = quick_failures.in_a_row(s, lambda each: not _got_further(each, s.attempt))
    alike = (each for each in in_a_row if each.cause is s.attempt.cause)
    return [each for each in alike if not any(_lacks_the_bug(s, job, each) for job in _earlier_victims(s, each))]


def _got_further(earlier: Attempt, failed: Attempt) -> bool:
    """One that was interrupted before it came that far says nothing, so a preemption gives a bug no fresh start."""
    is_interrupted = earlier.cause not in (*AMBIGUOUS, Cause.PROGRAM_FAILED)
    return is_interrupted and _time_at_work(earlier) > 2 * _time_at_work(failed) + MARGIN


def _earlier_victims(s: Snapshot, failed: Attempt) -> Iterable[Job]:
    """The other jobs that have failed in the same way on its nodes, since any attempt there last ended otherwise."""
    nodes, victims = _nodes(failed), {}
    ended_there = [
        (each, job)
        for job in s.other_jobs
        for each in job.status.attempts
        if each.cluster == failed.cluster and each.ending_at and not each.could_not_start and nodes & _nodes(each)
    ]
    for attempt, job in sorted(ended_there, key=lambda each: each[0].ending_at or s.now, reverse=True):
        shared = nodes & _nodes(attempt)
        if attempt.cause not in (failed.cause, Cause.HARDWARE_FAILED):
            nodes -= shared
        elif shared:
            victims[job.meta.uid] = job
    return victims.values()


def _lacks_the_bug(s: Snapshot, other: Job, failed: Attempt) -> bool:
    """One owner's jobs may all run the same code, so they must have shown it, or a job of their sweep must."""
    if (other.meta.namespace, other.spec.owner) != (s.job.meta.namespace, s.spec.owner):
        return True
    enough = 2 * _lifetime(failed, s.now) + MARGIN
    attempts = (each for job in _with_its_sweep(other, s.other_jobs) for each in job.status.attempts)
    return any(each.cause is Cause.SUCCEEDED or _lifetime(each, s.now) > enough for each in attempts)


def _with_its_sweep(job: Job, jobs: Collection[Job]) -> list[Job]:
    if not (sweep := job.meta.labels.get(SWEEP_LABEL)):
        return [job]
    return [
        each for each in jobs if (each.meta.namespace, each.meta.labels.get(SWEEP_LABEL)) == (job.meta.namespace, sweep)
    ]


def _nodes(attempt: Attempt) -> set[str]:
    """The node that its end points to, or else all that it had."""
    return {attempt.node} if attempt.node else set(attempt.hosts)


def _time_at_work(attempt: Attempt) -> timedelta:
    first, last = attempt.started_at, attempt.last_progress_at
    return last - first if first and last else timedelta()


def _lifetime(attempt: Attempt, now: datetime) -> timedelta:
    return (attempt.ending_at or now) - attempt.started_at if attempt.started_at else timedelta()
