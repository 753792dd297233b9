"""A job that runs nothing: bring its Workload in line with spec and status, until Kueue admits it."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import CLUSTERLESS, FINALIZER, WORKLOAD_ADMITTED, JobStatus, Phase, is_labelled_ours
from fournos.core import ending, intake, launch, lock, redirect, waiting
from fournos.core.effects import (
    CountConflict,
    CreateWorkload,
    Effect,
    ReleaseReservation,
    ReshapeWorkload,
    SetFinalizer,
    SetPriority,
)
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import HELD_LOCK_PRIORITY, Demand, Priority, Workload, demand_of, priority_of
from hearth.kueue import CLUSTER_LABEL

# If Kueue keeps choosing a cluster that we keep refusing, the two of us must not spin.
REFUSAL_PAUSE = timedelta(seconds=2)


def queue(s: Snapshot) -> Decision:
    if decision := intake.hold_back(s):
        return decision
    if s.spec.clusterless:
        # It may have queued before it was edited.
        obsolete = ending.drop(s.own_workload) if s.own_workload else ()
        return Decision(s.status, obsolete) if obsolete else launch.begin(s, s.status, CLUSTERLESS)
    status, events = redirect.reconsider(s)
    decision = _converge(s, status, demand_of(s.job, status, s.fleet.queue))
    return replace(decision, events=events + decision.events)


def _converge(s: Snapshot, status: JobStatus, demand: Demand) -> Decision:
    workload = s.workload
    priority = priority_of(s.job, s.fleet.queue) or (workload and workload.priority) or Priority()
    if workload is None:
        create = CreateWorkload(demand, priority)
        # A new job's first write is its Workload, so that Kueue is not kept waiting for our status.
        is_new = status == s.status and status.phase in (None, Phase.RESOLVING) and not s.write_error
        return Decision(status, (create,)) if is_new else _wait(s, status, demand, create)
    if not s.own_workload and not is_labelled_ours(workload.meta):
        return _pending(s, status, "NameTaken", f"A Workload named {workload.meta.name} belongs to something else")
    if workload.meta.deleting or workload.finished or not s.own_workload:
        return _replace(s, status, demand, workload)
    if workload.flavor:
        return _reserved(s, status, demand, priority, workload)
    if workload.admitted:
        message = "The Workload was admitted with no flavor"
        return ending.fail(
            s, status.with_condition(WORKLOAD_ADMITTED, False, "NoFlavorAssigned", message, s.now), message
        )
    if FINALIZER in workload.meta.finalizers:
        return _wait(s, status, demand, SetFinalizer(False))
    if (workload.demand, workload.priority) != (demand, priority):
        return _wait(s, status, demand, ReshapeWorkload(demand, priority))
    return _wait(s, status, demand)


def _replace(s: Snapshot, status: JobStatus, demand: Demand, workload: Workload) -> Decision:
    """Never patch it or launch on it. Once it is gone, ours is created."""
    effects = () if s.leftovers else ending.drop(workload)
    if effects:
        return _wait(s, status, demand, *effects)
    message = (
        f"Waiting for the previous Workload to go; it is held by {', '.join(workload.meta.finalizers) or 'its pods'}"
    )
    conflict = (CountConflict(),) if status.redirected_from else ()
    return _pending(s, status, "WorkloadTerminating", message, *conflict)


def _reserved(s: Snapshot, status: JobStatus, demand: Demand, priority: Priority, workload: Workload) -> Decision:
    """Kueue may have decided on older facts than ours."""
    site = s.fleet.cluster(workload.flavor)
    if not demand.allows(site.name) or workload.demand.requests != demand.requests:
        if workload.demand == demand:
            message = (
                f"Kueue chose the flavor {site.name}, which this job may not use; check its node label {CLUSTER_LABEL}"
            )
            return _paced(s, workload, _pending(s, status, "WrongFlavor", message, *ending.drop(workload)))
        return _wait(s, status, demand, *ending.drop(workload))
    # A lock must not go back to the queue with the priority that it held the cluster with.
    demote = (SetPriority(priority.value),) if workload.priority == Priority(HELD_LOCK_PRIORITY) else ()
    if workload.recalled:
        return _wait(s, status, demand, *demote, ReleaseReservation("The job has stopped"))
    if s.spec.lock_only and workload.admitted and (status.phase is Phase.ADMITTED or not site.out_of_service):
        return lock.hold(s, status, workload)
    if site.labelled_unhealthy or not site.exists:
        release = ReleaseReservation(f"Cluster {site.name} is quarantined")
        return _paced(s, workload, _wait(s, status, demand, *demote, release))
    if site.out_of_service:
        return _wait(s, status, demand)
    if not workload.admitted:
        return _pending(s, status, "AdmissionChecks", f"Quota is reserved on {site.name}; waiting for admission checks")
    return launch.begin(s, status, site.name)


def _paced(s: Snapshot, workload: Workload, refusal: Decision) -> Decision:
    due = workload.reserved_at + REFUSAL_PAUSE if workload.reserved_at else s.now
    return refusal if s.now >= due else replace(refusal, effects=(), requeue_at=due)


def _wait(s: Snapshot, status: JobStatus, demand: Demand, *effects: Effect) -> Decision:
    if effects and s.write_error:
        return _pending(
            s, status, "WorkloadRefused", f"The hub refused a write for this job: {s.write_error}", *effects
        )
    return _pending(s, status, *waiting.explain(s, status, demand), *effects)


def _pending(s: Snapshot, status: JobStatus, reason: str, message: str, *effects: Effect) -> Decision:
    status = status.with_condition(WORKLOAD_ADMITTED, False, reason, message, s.now)
    return Decision(replace(status, phase=Phase.PENDING, cluster=None, message=message), effects)
