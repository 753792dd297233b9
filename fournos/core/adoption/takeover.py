"""Jobs that the openshift-psap operator admitted. It stored no attempt, and its runs carry none."""

from dataclasses import replace

from fournos.api import Attempt, Job, NextAction, Phase, Role
from fournos.core.effects import SetPriority
from fournos.core.fleet import QueueConfig
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import HELD_LOCK_PRIORITY, Priority, Workload, priority_of
from hearth.objects import Event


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
    """The attempt takes the job's own UID, which is what a backend reports for a run without one."""
    status = s.status
    if status.attempt or s.traits.locks or not status.holds_quota:
        return None
    attempt = Attempt(
        uid=s.job.meta.uid,
        cluster=status.cluster or "",
        workload_uid=s.own_workload.meta.uid if s.own_workload else None,
        admitted_at=s.stamp,
        launched_at=s.stamp,
        created=() if status.phase is Phase.ADMITTED else (Role.LAUNCHER,),
        ending=NextAction.SHUTDOWN if status.phase is Phase.STOPPING else None,
    )
    event = Event("Adopted", "Taken over from the previous operator")
    return Decision(replace(status, attempt=attempt, start_time=s.stamp), events=(event,))
