"""Which policy a job is under, and what all decisions have in common."""

from dataclasses import replace

from fournos.api import EXCLUSIVE_LABEL, FINALIZER, Job, JobStatus
from fournos.core import admission, ending, intake, launch, lock, running, takeover
from fournos.core.effects import MarkJob
from fournos.core.snapshot import Decision, Snapshot
from hearth.api import KOPF_FINALIZER


def decide(s: Snapshot) -> Decision:
    decision = takeover.adopt(s) or _by_stage(s)
    status, meta = decision.status, s.job.meta
    # An edit that has not been checked yet is not observed, and a job that has ended is left as it is.
    unchecked = decision.requeue_at and not status.open_attempt
    if status != s.status or (status.phase and not status.ended and not unchecked):
        status = replace(status, observed_generation=meta.generation)
    mark = MarkJob(finalizer=status.open_attempt is not None, holds=_held_cluster(s, status))
    is_marked = mark == MarkJob(FINALIZER in meta.finalizers, meta.labels.get(EXCLUSIVE_LABEL))
    effects = decision.effects if is_marked and KOPF_FINALIZER not in meta.finalizers else (mark, *decision.effects)
    return replace(decision, status=status, effects=effects)


def needs_resolution(s: Snapshot) -> bool:
    """Whether `decide` would read `Snapshot.resolution`, which takes requests to find out."""
    wanted = intake.awaits_resolution(s.job) and not (s.job.meta.deleting or s.spec.shutdown)
    return wanted and intake.screen(s) is None


def is_current(job: Job | None, attempt_uid: str) -> bool:
    """Whether the job still answers for this attempt. Whatever no job answers for is removed."""
    if job is None:
        return False
    status, attempt = job.status, job.status.attempt
    if attempt is None:
        return attempt_uid == job.meta.uid
    return attempt.uid == attempt_uid and not attempt.abandoned and (not attempt.finished_at or status.ended)


def _by_stage(s: Snapshot) -> Decision:
    if attempt := s.status.open_attempt:
        if attempt.ending:
            return ending.finish(s, attempt, attempt.ending)
        return running.follow(s, attempt) if attempt.launched_at else launch.prepare(s, attempt)
    if s.status.ended or s.job.meta.deleting:
        return ending.wind_up(s)
    if s.spec.shutdown:
        return ending.stopped(s, s.status)
    return admission.queue(s)


def _held_cluster(s: Snapshot, status: JobStatus) -> str | None:
    holds = s.kind.takes_cluster and status.holds_quota and (not s.spec.lock_only or lock.is_secure(s.own_workload))
    return status.cluster if holds else None
