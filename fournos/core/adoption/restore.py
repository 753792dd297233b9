"""Jobs that come back from a backup. The API server drops the status of an object that is created.

So the little that keeps a program from running again is also kept in an annotation, the job's record. It is written
before an attempt's pods are created, and names its job, so that a copy under another name is a new job.
"""

from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Annotated, Literal

from pydantic import AwareDatetime, Field, TypeAdapter

from fournos.api import (
    RECORD_ANNOTATION,
    AdmittedGpus,
    Attempt,
    Cause,
    Fence,
    Job,
    JobStatus,
    NextAction,
    Phase,
    Policy,
    Role,
)
from fournos.core.attempts import ending, failure_policy
from fournos.core.observation import Failure
from fournos.core.queueing import permissions, validation
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import OBJECT_NAME, Event, Model

MAX_MESSAGE = 1024
INTERRUPTED = "The job was restored from a backup that was made while it ran"

# Whoever may create a job may also write its record, so it holds nothing that counts beyond that job.
_Count = Annotated[int, Field(ge=0, lt=2**31 - 1)]
_Time = Annotated[AwareDatetime, Field(gt=datetime(1970, 1, 1, tzinfo=UTC))]


@dataclass(frozen=True, slots=True)
class _LastAttempt(Model):
    uid: Annotated[str, Field(pattern=f"^{OBJECT_NAME.pattern}$", max_length=63)]
    number: _Count
    cluster: Annotated[str, Field(max_length=253)]
    launched_at: _Time
    finished_at: _Time | None = None
    cause: Cause | None = None
    fence: Fence | None = None


@dataclass(frozen=True, slots=True)
class _Record(Model):
    job: str
    phase: Literal[Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED] | None = None
    message: Annotated[str, Field(max_length=MAX_MESSAGE)] | None = None
    start_time: _Time | None = None
    completion_time: _Time | None = None
    restarts: _Count | None = None
    disruptions: _Count | None = None
    first_ran_on: Annotated[str, Field(max_length=253)] | None = None
    attempt: _LastAttempt | None = None


_RECORD = TypeAdapter(_Record)


def record_of(job: Job, status: JobStatus) -> str | None:
    """What the annotation should hold. A job that has neither launched nor ended needs none."""
    if job.meta.deleting:
        return job.record
    last = next((each for each in reversed(status.attempts) if each.launched_at), None)
    if not (last or status.ended):
        return None
    record = _Record(
        str(job.meta.key),
        start_time=status.start_time,
        restarts=status.restarts,
        disruptions=status.disruptions,
        first_ran_on=status.ran_on,
        attempt=_summary(last, status) if last else None,
    )
    if status.phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED):
        message = status.message[:MAX_MESSAGE]
        record = replace(record, phase=status.phase, message=message, completion_time=status.completion_time)
    return _RECORD.dump_json(record, by_alias=True, exclude_none=True).decode()


def resume(s: Snapshot) -> Decision | None:
    """The first decision for a job that was created with a record of its own."""
    if s.job.record is None or s.status.phase or s.status.attempt:
        return None
    try:
        record = _RECORD.validate_json(s.job.record)
    except ValueError:
        message = f"Its annotation {RECORD_ANNOTATION} cannot be read, so it may have run before; submit it again"
        return ending.fail(s, s.status, message)
    if record.job != str(s.job.meta.key):
        return None
    s = s.with_status(_status(s, record))
    decision = _interrupt(s) if s.status.open_attempt else Decision(s.status)
    return replace(decision, events=(Event("Restored", "Restored from a backup"), *decision.events))


def _summary(attempt: Attempt, status: JobStatus) -> _LastAttempt:
    assert attempt.launched_at
    summary = _LastAttempt(attempt.uid, attempt.number, attempt.cluster, attempt.launched_at)
    if (finished_at := status.completion_time or attempt.finished_at) and not status.awaits_proof:
        doubt = attempt.fence if attempt.fence and attempt.fence.awaits_proof else None  # A retry has to wait for it.
        return replace(summary, finished_at=finished_at, cause=attempt.cause, fence=doubt and _in_doubt(doubt))
    return replace(summary, fence=attempt.fence and _as_launched(attempt.fence))


def _as_launched(fence: Fence) -> Fence:
    """Since the backup, any pod may have been created and any lease renewed. So the whole wait starts afresh."""
    lasting = fence.lease_seconds, fence.grace_seconds, fence.mode
    return Fence(*lasting, clock_lag_seconds=fence.clock_lag_seconds, requested=tuple(Role), hosts=fence.hosts)


def _in_doubt(fence: Fence) -> Fence:
    return replace(_as_launched(fence), unconfirmed_nodes=fence.unconfirmed_nodes, awaits_proof=fence.awaits_proof)


def _status(s: Snapshot, record: _Record) -> JobStatus:
    def past(time: datetime | None) -> datetime | None:
        return time and min(time, s.stamp)

    attempt = None
    if last := record.attempt:
        attempt = Attempt(
            uid=last.uid,
            number=last.number,
            cluster=last.cluster,
            launched_at=past(last.launched_at),
            finished_at=past(last.finished_at or (s.stamp if record.phase else None)),
            cause=last.cause,
            fence=last.fence and (_in_doubt if record.phase else _as_launched)(last.fence),
            gpus=AdmittedGpus("", 0),  # Its hours were booked when it ran.
        )
    return replace(
        s.status,
        phase=record.phase,
        message=record.message or "",
        cluster=last.cluster if last and (record.phase or not last.finished_at) else None,
        start_time=past(record.start_time),
        completion_time=past(record.completion_time) if record.phase else None,
        restarts=record.restarts,
        disruptions=record.disruptions,
        first_ran_on=record.first_ran_on,
        attempt=attempt,
    )


def _interrupt(s: Snapshot) -> Decision:
    """The attempt has lost its quota. It ends as any other does, so the next one waits for its pods and its fence."""
    team = s.fleet.queue.team
    s = s.with_status(permissions.with_sharing(s.job, team))
    if problem := validation.for_team(s.job, team):
        return ending.fail(s, replace(s.status, attempt=None, cluster=None), problem.message)
    if s.is_called_off:
        return ending.shut_down(s)
    if s.spec.failover.policy is Policy.ALWAYS:
        return ending.begin(s, NextAction.RESTART, Cause.EVICTED, INTERRUPTED)
    return failure_policy.apply(s, Failure(Cause.EVICTED, INTERRUPTED))
