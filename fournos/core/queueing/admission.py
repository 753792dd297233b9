"""A job that runs nothing: bring its Workload in line with spec and status, until Kueue admits it."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import CLUSTERLESS, FINALIZER, WORKLOAD_ADMITTED, Phase, is_labelled_ours
from fournos.core.attempts import ending, launch
from fournos.core.effects import (
    CountConflict,
    CreateWorkload,
    Effect,
    PauseWorkload,
    ReleaseReservation,
    ReshapeWorkload,
    SetFinalizer,
    SetPriority,
)
from fournos.core.failover import fence, redirect
from fournos.core.queueing import exclusions, lock, needs, permissions, slots, waiting
from fournos.core.snapshot import Decision, Snapshot, next_of
from fournos.core.workload import HELD_LOCK_PRIORITY, Demand, Priority, Workload, demand_of, priority_of
from hearth.kueue import CLUSTER_LABEL

# If Kueue keeps choosing a cluster that we keep refusing, the two of us must not spin.
REFUSAL_PAUSE = timedelta(seconds=2)
# Kueue admits the jobs of one second in any order. This is how long one of them waits for those before it.
EARLIER_JOBS_TIMEOUT, EARLIER_JOBS_RECHECK = timedelta(seconds=5), timedelta(seconds=0.2)


def queue(s: Snapshot) -> Decision:
    if decision := needs.look(s):
        return decision
    if s.spec.clusterless:
        # It may have queued before it was edited.
        obsolete = ending.drop_own(s)
        return Decision(s.status, obsolete) if obsolete else launch.begin(s, CLUSTERLESS)
    stored, s = s.status, _with_queue_position(s)
    s = s.with_status(permissions.with_sharing(s.job, s.fleet.queue.team, s.own_workload))
    s = s.with_status(exclusions.reconsider(s))
    status, events = redirect.reconsider(s)
    s = s.with_status(exclusions.reconsider(s.with_status(status))) if events else s
    demand = slots.sized(s, demand_of(s.job, s.fleet.queue, s.now))
    is_new = s.workload is None and stored.phase in (None, Phase.RESOLVING)
    if is_new and not (events or s.write_error or demand.avoid or s.status.gpu_type):
        # A new job's first write is its Workload, so that Kueue is not kept waiting for our status.
        return Decision(stored, (CreateWorkload(demand, _priority(s)),))
    decision = _converge(s, demand)
    retries = (each.until for each in status.avoided_clusters or ())
    requeue_at = next_of(s.now, decision.requeue_at, redirect.crowded_out_time(s, s.spec.cluster), *retries)
    return replace(decision, events=events + decision.events, requeue_at=requeue_at)


def _with_queue_position(s: Snapshot) -> Snapshot:
    """A job that comes back for a new Workload joins the end of Kueue's queue, and so of ours."""
    status, is_new = s.status, s.status.phase in (None, Phase.RESOLVING)
    if is_new or s.workload is None:
        status = replace(status, queue_sequence=s.job.sequence or None)
    if not is_new and s.workload is None and not s.write_error:
        status = replace(status, queued_at=s.stamp)
    return s.with_status(status)


def _priority(s: Snapshot) -> Priority:
    return priority_of(s.job, s.fleet.queue) or (s.workload and s.workload.priority) or Priority()


def _converge(s: Snapshot, demand: Demand) -> Decision:
    workload, status, priority = s.workload, s.status, _priority(s)
    if workload is None:
        return _wait(s, demand, CreateWorkload(demand, priority))
    if not s.own_workload and not is_labelled_ours(workload.meta):
        return _pending(s, "NameTaken", f"A Workload named {workload.meta.name} belongs to something else")
    if workload.meta.deleting or workload.finished or not s.own_workload:
        return _replace(s, demand, workload)
    if workload.flavor:
        return _reserved(s, demand, priority, workload)
    if workload.admitted:
        message = "The Workload was admitted with no flavor"
        return ending.fail(
            s, status.with_condition(WORKLOAD_ADMITTED, False, "NoFlavorAssigned", message, s.now), message
        )
    if FINALIZER in workload.meta.finalizers:
        return _wait(s, demand, SetFinalizer(False))
    if workload.paused or (workload.demand, workload.priority) != (demand, priority):
        return _wait(s, demand, ReshapeWorkload(demand, priority))
    return _wait(s, demand)


def _replace(s: Snapshot, demand: Demand, workload: Workload) -> Decision:
    """Never patch it or launch on it. Once it is gone, ours is created."""
    if hold := fence.hold_orphan(workload, s.now, s.timeouts.clock_skew):
        marks, until = hold
        message = f"An earlier job of this name may still run, so its fence holds this one until {until:%H:%M:%S} UTC"
        return replace(_pending(s, "Fenced", message, *marks), requeue_at=until)
    if effects := () if any(each.live for each in s.leftovers) else ending.drop(workload):
        return _wait(s, demand, *effects)
    holders = ", ".join(workload.meta.finalizers) or "its pods"
    conflict = (CountConflict(),) if s.status.redirected_from else ()
    return _pending(
        s, "WorkloadTerminating", f"Waiting for the previous Workload to go; it is held by {holders}", *conflict
    )


def _reserved(s: Snapshot, demand: Demand, priority: Priority, workload: Workload) -> Decision:
    """Kueue may have decided on older facts than ours."""
    cluster = s.fleet.cluster(workload.flavor)
    is_drained = cluster.draining and not demand.allows(cluster.name)
    is_edited = not s.status.holds_quota and workload.priority and workload.priority.class_name != priority.class_name
    if workload.paused or is_drained or is_edited or cluster.name in s.status.avoided(s.now) | s.status.excluded:
        # Pause, release, reshape: the job goes elsewhere and keeps its place in the queue.
        return _wait(
            s, demand, PauseWorkload() if workload.active else ReleaseReservation("The job cannot start there")
        )
    if not demand.allows(cluster.name) or workload.demand.requests != demand.requests:
        if workload.demand == demand:
            message = f"Kueue chose the flavor {cluster.name}, which this job may not use; check its node label"
            return _paced(s, workload, _pending(s, "WrongFlavor", f"{message} {CLUSTER_LABEL}", *ending.drop(workload)))
        return _wait(s, demand, *ending.drop(workload))

    # A lock must not go back to the queue with the priority that it held the cluster with.
    demote = (SetPriority(priority.value),) if workload.priority == Priority(HELD_LOCK_PRIORITY) else ()
    if workload.recalled:
        return _wait(s, demand, *demote, ReleaseReservation("The job has stopped"))
    if s.traits.locks and workload.admitted and (s.status.phase is Phase.ADMITTED or not cluster.out_of_service):
        return lock.hold(s, workload)
    if cluster.labelled_unhealthy or not cluster.exists:
        release = ReleaseReservation(f"Cluster {cluster.name} is quarantined")
        return _paced(s, workload, _wait(s, demand, *demote, release))
    if cluster.out_of_service:
        return _wait(s, demand)
    if not workload.admitted:
        return _pending(s, "AdmissionChecks", f"Quota is reserved on {cluster.name}; waiting for admission checks")
    may_wait = workload.reserved_at and s.now < workload.reserved_at + EARLIER_JOBS_TIMEOUT
    if may_wait and exclusions.would_overtake(s, cluster):
        return replace(_wait(s, demand), requeue_at=s.now + EARLIER_JOBS_RECHECK)
    return launch.begin(s, cluster.name)


def _paced(s: Snapshot, workload: Workload, refusal: Decision) -> Decision:
    due = workload.reserved_at + REFUSAL_PAUSE if workload.reserved_at else s.now
    return refusal if s.now >= due else replace(refusal, effects=(), requeue_at=due)


def _wait(s: Snapshot, demand: Demand, *effects: Effect) -> Decision:
    if effects and s.write_error:
        return _pending(s, "WorkloadRefused", f"The hub refused a write for this job: {s.write_error}", *effects)
    return _pending(s, *waiting.explain(s, demand), *effects)


def _pending(s: Snapshot, reason: str, message: str, *effects: Effect) -> Decision:
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, reason, message, s.now)
    return Decision(replace(status, phase=Phase.PENDING, cluster=None, message=message), effects)
