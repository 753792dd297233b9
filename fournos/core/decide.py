"""Which policy a job is under, and what all decisions have in common."""

from dataclasses import replace

from fournos.api import EXCLUSIVE_LABEL, FINALIZER, Job, JobStatus, is_labelled_ours
from fournos.core import fallback
from fournos.core.adoption import restore, takeover
from fournos.core.attempts import ending, failure_policy, launch, running
from fournos.core.effects import Discard, MarkJob, WorkloadEffect
from fournos.core.failover import fence
from fournos.core.observation import Observation
from fournos.core.queueing import admission, awaiting_proof, edits, intake, lock, restart_delay
from fournos.core.snapshot import Decision, Snapshot, next_of
from fournos.core.timing import recurring, retry, start_time, suspension, sweeps, ttl
from fournos.core.workload import Workload


def decide(s: Snapshot) -> Decision:
    return _complete(s, restore.resume(s) or takeover.adopt(s) or edits.report(s, fence.enforce(s, _by_stage(s))))


def decide_after_error(s: Snapshot) -> Decision:
    """For a job on which `decide` has raised."""
    return _complete(s, fence.enforce(s, fallback.decide(s)))


def _complete(s: Snapshot, decision: Decision) -> Decision:
    status, meta = decision.status, s.job.meta
    if status != s.status or (status.phase and not status.ended and decision.spec_checked):
        # Only a job that has ended can be retried, so a number that any other job has asks for nothing.
        observed_retry = status.observed_retry if s.status.ended else s.spec.retry or None
        status = replace(status, observed_generation=meta.generation, observed_retry=observed_retry)
    awaits_booking = s.awaits_booking and FINALIZER in meta.finalizers
    is_guarded = status.open_attempt is not None or fence.is_marked(s) or awaits_booking
    mark = MarkJob(finalizer=is_guarded, holds=_held_cluster(s, status), record=restore.record_of(s.job, status))
    is_marked = mark == MarkJob(FINALIZER in meta.finalizers, meta.labels.get(EXCLUSIVE_LABEL), s.job.record)
    marks = () if is_marked and takeover.kept_finalizers(meta) == meta.finalizers else (mark,)
    effects = (*map(Discard, s.leftovers), *marks, *decision.effects)
    timer = next_of(s.now, s.spec.lock_until, *awaiting_proof.due_times(s))
    requeue_at = min(filter(None, (decision.requeue_at, timer)), default=None)
    return replace(decision, status=status, effects=effects, requeue_at=requeue_at)


def decide_orphan(workload: Workload, leftovers: tuple[Observation, ...]) -> tuple[WorkloadEffect, ...]:
    """A Workload follows its job once nothing of that runs. One that never had an owner is the garbage collector's."""
    is_ours = is_labelled_ours(workload.meta) and (workload.meta.owners or workload.meta.deleting)
    return ending.drop(workload) if is_ours and not any(each.live for each in leftovers) else ()


def is_current(job: Job | None, attempt_uid: str) -> bool:
    """Whether this is the job's own attempt. What any other has left on a cluster is removed."""
    if job is None:
        return False
    status, attempt = job.status, job.status.attempt
    if attempt is None:
        return attempt_uid == takeover.attempt_uid(job)
    return attempt.uid == attempt_uid and not attempt.abandoned and (not attempt.finished_at or status.ended)


def _by_stage(s: Snapshot) -> Decision:
    if attempt := s.status.open_attempt:
        if attempt.ending:
            return failure_policy.review(s) or ending.finish(s)
        return takeover.with_priority(s, running.follow(s)) if attempt.launched_at else launch.prepare(s)
    if s.spec.schedule and not s.status.ended:
        return recurring.follow(s)
    if s.status.ended or s.job.meta.deleting:
        return ending.wind_up(s) or retry.begin(s) or ttl.delete_when_due(s)
    if s.awaits_schedule:
        return Decision(s.status)
    if s.spec.shutdown:
        return ending.stopped(s, s.status)
    if expired := lock.expire(s):
        return expired
    if proven := awaiting_proof.collect(s):
        return proven
    if s.spec.suspend:
        return suspension.hold(s)
    if held := awaiting_proof.hold_back(s) or restart_delay.hold_back(s) or start_time.hold_back(s):
        return held
    s = suspension.resumed(s)
    return intake.hold_back(s) or sweeps.hold_back(s) or admission.queue(s)


def _held_cluster(s: Snapshot, status: JobStatus) -> str | None:
    holds = s.traits.takes_cluster and status.holds_quota and (not s.traits.locks or lock.is_secure(s.own_workload))
    return status.cluster if holds else None
