"""The takeover from the openshift-psap operator, whose jobs have no attempt and whose Workloads have no priority."""

from dataclasses import replace

from fournos.api import Attempt, Job, NextAction, Phase, Role
from fournos.core.effects import SetPriority
from fournos.core.fleet import QueueConfig
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import HELD_LOCK_PRIORITY, Priority, Workload, priority_of
from hearth.api import KOPF_FINALIZER
from hearth.objects import Event, Meta


def kept_finalizers(job: Meta) -> tuple[str, ...]:
    """All but the operator's own, which it is no longer there to remove."""
    return tuple(each for each in job.finalizers if each != KOPF_FINALIZER)


def attempt_uid(job: Job) -> str:
    """The operator made one run for a job, so the job's own UID can stand for the attempt."""
    return job.meta.uid


def attempt_uid_of_run(run: Meta) -> str:
    """The same, as read from a run that has no attempt's label. Its job owns it."""
    return next(iter(run.owners), "")


def inherited_priority(job: Job, workload: Workload | None, queue: QueueConfig) -> int | None:
    """The number that an admitted Workload lacks. Without it, the first job with a priority would preempt it."""
    if not workload or workload.priority or not workload.flavor or job.meta.uid not in workload.meta.owners:
        return None
    priority = Priority(HELD_LOCK_PRIORITY) if job.traits.locks else priority_of(job, queue)
    return priority.value if priority else None


def with_priority(s: Snapshot, decision: Decision) -> Decision:
    workload = s.own_workload
    if not workload or workload.meta.deleting or (value := inherited_priority(s.job, workload, s.fleet.queue)) is None:
        return decision
    return replace(decision, effects=(*decision.effects, SetPriority(value)))


def adopt(s: Snapshot) -> Decision | None:
    """Give an attempt to a job that holds quota without one."""
    status = s.status
    if status.attempt or s.traits.locks or not status.holds_quota:
        return None
    attempt = Attempt(
        uid=attempt_uid(s.job),
        cluster=status.cluster or "",
        workload_uid=s.own_workload.meta.uid if s.own_workload else None,
        admitted_at=s.stamp,
        launched_at=s.stamp,
        created=() if status.phase is Phase.ADMITTED else (Role.LAUNCHER,),
        ending=NextAction.SHUTDOWN if status.phase is Phase.STOPPING else None,
    )
    event = Event("Adopted", "Taken over from the previous operator")
    return Decision(replace(status, attempt=attempt, start_time=s.stamp), events=(event,))
