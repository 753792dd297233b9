"""Which clusters Kueue must not choose for a waiting job because its pods do not fit, and which GPU type it asks for.

Kueue sees only sums. That a job does not fit now is noted when it is submitted, or when it has been admitted in vain,
and stays noted until a nomination lifts it.
"""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, ExcludedCluster, Exclusion, JobStatus, Phase
from fournos.core import feasibility
from fournos.core.fleet import ClusterView
from fournos.core.queueing import edits
from fournos.core.scheduling.capacity import ClusterCapacity, Pods
from fournos.core.scheduling.fit import FitError
from fournos.core.scheduling.nominations import Candidate, PendingJob
from fournos.core.snapshot import JobInFleet, Snapshot
from fournos.core.workload import demand_of


def reconsider(s: Snapshot) -> JobStatus:
    may_be_refused = s.traits.fenced or any(each.closed for each in s.fleet.clusters.values())
    if s.traits.gpus is None and not (may_be_refused or s.status.excluded):
        return s.status
    asked_before = s.own_workload is not None and s.gpu_resource in s.own_workload.demand.requests
    chosen = _with_chosen_type(_with_pinned_memory(s))
    is_fresh = not asked_before or chosen.traits.gpus != s.traits.gpus
    found = (_exclusion(chosen, cluster, is_fresh) for cluster in candidate_clusters(chosen))
    chosen = chosen.with_status(replace(chosen.status, excluded_clusters=tuple(filter(None, found)) or None))
    return replace(chosen.status, room_kept_on=_room_kept_on(chosen))


def as_pending_job(s: Snapshot, *, is_joining: bool = False) -> PendingJob | None:
    """A job that waits for its turn. One that `is_joining` is getting its Workload just now, and already counts."""
    queued, workload = s.status.condition(WORKLOAD_ADMITTED), s.own_workload
    waits = s.status.phase is Phase.PENDING and workload and (workload.active or workload.paused)
    is_held = s.status.awaits_proof or (queued and queued.reason in (edits.REASON, edits.INTERNAL_ERROR))
    if is_held or not (waits or (is_joining and not s.write_error)) or not s.traits.gpus or s.is_called_off:
        return None
    candidates: list[Candidate] = []
    for each in feasibility.with_each_type(s):
        hardware = each.traits.gpus or s.traits.gpus
        of_type = (
            Candidate(
                c.name,
                hardware.gpu_type,
                hardware.gpu_count,
                feasibility.pods_on(each, c),
                each is s and c.name not in s.status.excluded,
            )
            for c in _usable(each)
        )
        candidates += sorted(of_type, key=lambda candidate: not candidate.is_open)
    since = (queued and queued.last_transition_time) or s.job.due
    reserved_on = workload.flavor if workload and not workload.recalled else ""
    return PendingJob(s.rank, tuple(candidates), since, s.traits.takes_cluster, s.status.room_kept_on, reserved_on)


def would_overtake(s: Snapshot, cluster: ClusterView) -> bool:
    """Whether the job would take the capacity of earlier jobs of its team that Kueue is about to admit there too."""
    pods, capacity, rank = feasibility.pods_on(s, cluster), s.capacities.get(cluster.name), s.rank
    if pods is None or capacity is None:
        return False
    capacity = s.before_admission(capacity)
    earlier = (each for each in s.pending_jobs if each.rank < rank and each.namespace == rank.job.namespace)
    theirs = tuple(pod for each in earlier for pod in _expected_pods(s, each, cluster.name, capacity))
    return bool(theirs) and isinstance(capacity.place((*theirs, *pods), rank), FitError)


def _expected_pods(s: Snapshot, other: PendingJob, cluster: str, capacity: ClusterCapacity) -> Pods:
    candidate = next((each for each in other.candidates if each.cluster == cluster and each.is_open), None)
    if candidate is None or candidate.pods is None:
        return ()
    has_quota = s.free_quota.get((cluster, candidate.gpu_type), 0) >= candidate.gpu_count and not other.takes_cluster
    is_expected = other.quota_reserved_on == cluster if other.quota_reserved_on else has_quota
    return (
        candidate.pods if is_expected and not isinstance(capacity.place(candidate.pods, other.rank), FitError) else ()
    )


def candidate_clusters(s: JobInFleet) -> list[ClusterView]:
    """Its pin counts also after a redirect, since the job may go back there."""
    demand = demand_of(s.job, s.fleet.queue, s.now)
    names = {demand.pin} if demand.pin else {*(demand.only or s.fleet.clusters), s.spec.cluster}
    clusters = (s.fleet.clusters[name] for name in sorted(names) if name in s.fleet.clusters)
    return [each for each in clusters if each.could_ever_hold(demand.requests)]


def _usable(s: Snapshot) -> list[ClusterView]:
    avoided = s.status.avoided(s.now)
    in_service = (each for each in candidate_clusters(s) if not each.out_of_service and each.name not in avoided)
    return [each for each in in_service if not feasibility.why_never(s, each)]


def _with_pinned_memory(s: Snapshot) -> Snapshot:
    """Stored, because the pinned cluster may be gone by the time that the job is redirected."""
    inventory = s.fleet.cluster(s.spec.cluster).inventory
    if inventory is None:
        return s if s.spec.cluster else s.with_status(replace(s.status, pinned_gpu_memory_gb=None))
    offered = filter(None, map(inventory.of_type, s.traits.gpu_types))
    memory = {gpus.short_name: gpus.least_memory_gb for gpus in offered if gpus.least_memory_gb}
    return s.with_status(replace(s.status, pinned_gpu_memory_gb=memory or None))


def _with_chosen_type(s: Snapshot) -> Snapshot:
    """One Workload asks for one type at a time. Two of them could both preempt, and both be admitted."""
    workload = s.own_workload
    if len(s.traits.gpu_types) < 2 or (workload and workload.flavor):
        return s
    variants = {each.traits.gpus.gpu_type: each for each in feasibility.with_each_type(s) if each.traits.gpus}
    usable = [gpu_type for gpu_type, each in variants.items() if _usable(each)]
    if s.nomination and s.nomination.gpu_type in usable:
        gpu_type = s.nomination.gpu_type
    elif s.status.gpu_type and (s.status.gpu_type in usable or not usable) and s.status.gpu_type in variants:
        gpu_type = s.status.gpu_type
    else:
        gpu_type = next(iter(usable or variants))
    return variants[gpu_type].with_status(replace(variants[gpu_type].status, gpu_type=gpu_type))


def _exclusion(s: Snapshot, cluster: ClusterView, is_fresh: bool) -> ExcludedCluster | None:
    old = s.status.excluded.get(cluster.name)
    if never := feasibility.why_never(s, cluster):
        return _noting(s, cluster, Exclusion.NEVER_FITS, never)
    pods, capacity, workload = feasibility.pods_on(s, cluster), s.capacities.get(cluster.name), s.own_workload
    if pods is None or capacity is None:
        return old if pods and old and old.reason is not Exclusion.NEVER_FITS else None
    if workload and workload.flavor == cluster.name and workload.active and not workload.eviction:
        return _no_room(s, cluster, s.before_admission(capacity), pods)
    if s.nomination and s.nomination.cluster == cluster.name and not s.nomination.reserves_nodes:
        return None
    if old and old.reason is not Exclusion.NEVER_FITS:
        is_as_noted = bool(capacity.fit_error_beside_outsiders(pods)) == (old.reason is Exclusion.OUTSIDE_PODS)
        return old if is_as_noted else _no_room(s, cluster, capacity, pods) or replace(old, reason=Exclusion.NO_ROOM)
    if (is_fresh or old) and _may_be_admitted_in_vain(s, cluster, capacity, pods):
        return _no_room(s, cluster, capacity, pods)
    return None


def _may_be_admitted_in_vain(s: Snapshot, cluster: ClusterView, capacity: ClusterCapacity, pods: Pods) -> bool:
    """Where sums tell the truth, as among pods of one size, the job is left to Kueue alone."""
    assert s.traits.gpus and s.traits.pods
    yielding = s.shares.yielding_to(s.job.meta.namespace, cluster.name, s.traits.gpus.gpu_type, s.traits.gpus.gpu_count)
    if capacity.fits_by_preempting(pods, s.rank, yielding):
        return False
    if s.traits.takes_cluster and not capacity.fit_error_beside_outsiders(pods):
        return False
    has_quota = s.free_quota.get((cluster.name, s.traits.gpus.gpu_type), 0) >= s.traits.gpus.gpu_count
    gpus, per_pod = feasibility.usable_gpus(s.job, cluster), s.traits.gpus.gpu_count // s.traits.pods.working_pods
    held = (taken.get(gpus.resource, 0) for each in capacity.allocations for taken in each.taken.values() if gpus)
    return (
        has_quota
        or bool(capacity.reserved_against(s.rank))
        or (len(capacity.nodes.by_name) > 1 and any(0 < count < per_pod for count in held))
    )


def _is_within_limit(s: Snapshot, cluster: str) -> bool:
    gpus, workload = s.traits.gpus, s.own_workload
    if gpus is None or (workload and workload.flavor == cluster):
        return True
    return s.shares.headroom(s.job.meta.namespace, cluster, gpus.gpu_type) >= gpus.gpu_count


def _no_room(s: Snapshot, cluster: ClusterView, capacity: ClusterCapacity, pods: Pods) -> ExcludedCluster | None:
    fit_error = capacity.place(pods, s.rank)
    if not isinstance(fit_error, FitError):
        return None
    if beside := capacity.fit_error_beside_outsiders(pods):
        return _noting(s, cluster, Exclusion.OUTSIDE_PODS, f"{beside.message}, because of pods from outside the queue")
    if capacity.reservation and capacity.is_blocked_by_reservation(pods, s.rank):
        other = capacity.reservation.rank.job
        whom = f"the job {other.name}" if other.namespace == s.job.meta.namespace else s.name_of(other)
        return _noting(s, cluster, Exclusion.NO_ROOM, f"room is kept there for {whom}")
    return _noting(s, cluster, Exclusion.NO_ROOM, fit_error.message)


def _noting(s: Snapshot, cluster: ClusterView, reason: Exclusion, message: str) -> ExcludedCluster:
    old = s.status.excluded.get(cluster.name)
    return ExcludedCluster(cluster.name, reason, message, old.since if old and old.reason is reason else s.stamp)


def _room_kept_on(s: Snapshot) -> str | None:
    workload, wanted = s.own_workload, s.status.room_kept_on
    if s.nomination and s.nomination.reserves_nodes:
        wanted = s.nomination.cluster
    elif workload and workload.flavor in s.status.excluded and (capacity := s.capacities.get(workload.flavor)):
        # Kueue picks its victims by sums. If it has picked the wrong ones, they must not come back in its place.
        pods = feasibility.pods_on(s, s.fleet.cluster(workload.flavor))
        # They may have been any team's: the shares no longer tell, now that they are gone.
        if pods and capacity.fits_by_preempting(pods, s.rank, frozenset(s.shares.teams)):
            wanted = workload.flavor
    excluded = s.status.excluded.get(wanted or "")
    is_hopeless = excluded is not None and excluded.reason is not Exclusion.NO_ROOM
    if not wanted or is_hopeless or not _is_within_limit(s, wanted):
        return None
    return wanted if wanted in (each.name for each in _usable(s)) else None
