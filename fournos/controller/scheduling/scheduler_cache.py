"""Knows the clusters' capacity, and nominates waiting jobs when some comes free. All of it can be worked out again."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import TypeVar

from fournos.api import Job
from fournos.backends.base import Backend
from fournos.controller.caches import JobCaches
from fournos.core import feasibility
from fournos.core.fleet import Fleet
from fournos.core.queueing import exclusions
from fournos.core.scheduling import failed_nodes, nominations
from fournos.core.scheduling.capacity import Allocation, ClusterCapacity, NodeReservation, Nodes, add_up
from fournos.core.scheduling.filters import Usage
from fournos.core.scheduling.fit import Placement
from fournos.core.scheduling.nominations import Nomination, PendingJob
from fournos.core.scheduling.pending_jobs import PendingJobs
from fournos.core.snapshot import Snapshot, next_of
from fournos.core.workload import rank_of
from hearth.objects import Key
from hearth.targets.node_cache import NodeCache

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class AssumedPods:
    """What an admitted job will take. It stands in for its pods until they are bound."""

    attempt_uid: str
    cluster: str
    taken: Usage
    pods: int
    # Its pods keep off these, such as the nodes that were reserved for another job when it was admitted.
    avoided_nodes: frozenset[str]


class SchedulerCache:
    """It replaces the mappings that it hands out, and never changes them, so a snapshot needs no copy."""

    def __init__(
        self,
        caches: JobCaches,
        node_cache: NodeCache,
        backends: Collection[Backend],
        reserve_after: timedelta,
        clock: Callable[[], datetime],
        wake: Callable[[Key], None],
        replan: Callable[[], None],
    ) -> None:
        self.nominations: dict[Key, Nomination] = {}
        self.pending_jobs = PendingJobs()
        self._caches = caches
        self._node_cache = node_cache
        self._backends = backends
        self._reserve_after = reserve_after
        self._clock = clock
        self._wake = wake
        self._replan = replan
        self._fleet: Fleet | None = None
        self._unchecked: set[str] = set()
        self._nodes: Mapping[str, Nodes] = {}
        self._capacities: Mapping[str, ClusterCapacity] = {}
        self._assumed: dict[Key, AssumedPods] = {}
        self._reservations: dict[Key, tuple[str, NodeReservation]] = {}
        self._use_handlers: list[Callable[[str], None]] = []

    def nodes(self) -> Mapping[str, Nodes]:
        """For each cluster whose nodes are known. Only those that have changed, or are unknown, cost any work."""
        fleet = self._caches.fleet()
        if fleet is not self._fleet:
            self._fleet, self._unchecked = fleet, {*fleet.clusters, *self._nodes}
        for cluster in list(self._unchecked):
            found = self._node_cache.nodes(cluster) if cluster in fleet.clusters else None
            if found is None:
                self._nodes, self._capacities = _without(self._nodes, cluster), _without(self._capacities, cluster)
                continue
            self._unchecked.remove(cluster)
            if cluster not in self._nodes:
                nodes = Nodes(dict(found.items()), frozenset(fleet.cluster(cluster).avoided_nodes))
                self._nodes = {**self._nodes, cluster: nodes}
        return self._nodes

    def capacity(self, cluster: str) -> ClusterCapacity | None:
        """None while its nodes or its pods are unknown."""
        nodes = self.nodes().get(cluster)
        if nodes and cluster not in self._capacities and (built := self._build(cluster, nodes)):
            self._capacities = {**self._capacities, cluster: built}
        return self._capacities.get(cluster)

    def capacities(self) -> Mapping[str, ClusterCapacity]:
        nodes = self.nodes()
        if len(self._capacities) < len(nodes):
            for cluster in nodes.keys() - self._capacities.keys():
                self.capacity(cluster)
        return self._capacities

    @property
    def reserving_jobs(self) -> Collection[Key]:
        return self._reservations.keys()

    def avoided_nodes(self, job: Key) -> frozenset[str]:
        return self._assumed[job].avoided_nodes if job in self._assumed else frozenset()

    def nodes_changed(self, cluster: str) -> None:
        self._nodes = _without(self._nodes, cluster)
        self.use_changed(cluster)

    def on_use_change(self, handler: Callable[[str], None]) -> None:
        """It also hears of pods that are not bound yet, and of nodes that are reserved."""
        self._use_handlers.append(handler)

    def use_changed(self, cluster: str) -> None:
        self._capacities = _without(self._capacities, cluster)
        self._unchecked.add(cluster)
        self._replan()
        for handler in self._use_handlers:
            handler(cluster)

    def shares_changed(self) -> None:
        self._capacities = {}
        self._replan()

    def note(self, key: Key, s: Snapshot | None, *, is_joining: bool = False) -> None:
        """Take in a job as it has just been decided, before anything is awaited: the next one must count its pods."""
        assumed, pending_job = (
            (self._assume(s), exclusions.as_pending_job(s, is_joining=is_joining)) if s else (None, None)
        )
        old_assumed, old_reservation, reservation = (
            self._assumed.get(key),
            self._reservations.get(key),
            _reservation_of(pending_job),
        )
        if pending_job != self.pending_jobs.get(key):
            self.pending_jobs.put(key, pending_job)
            self.nominations.pop(key, None)
            self._replan()
        _put(self._assumed, key, assumed)
        _put(self._reservations, key, reservation)
        for changed in filter(None, (old_assumed, assumed)) if assumed is not old_assumed else ():
            self.use_changed(changed.cluster)
        for cluster, _ in filter(None, (old_reservation, reservation)) if reservation != old_reservation else ():
            self.use_changed(cluster)

    def quota_reserved(self, key: Key, cluster: str) -> None:
        """At once, as the free quota shows it: the job's own pass may still be waiting for a write."""
        if pending_job := self.pending_jobs.get(key):
            self.pending_jobs.put(key, replace(pending_job, quota_reserved_on=cluster))

    def plan(self) -> float | None:
        """Returns the seconds until the next job has waited long enough to reserve nodes."""
        now, pending_jobs = self._clock(), self.pending_jobs.heads()
        overdue_before = now - self._reserve_after
        before, self.nominations = self.nominations, {}
        if any(each.needs_nomination or each.waiting_since <= overdue_before for each in pending_jobs):
            fleet = self._caches.fleet()
            capacities = {name: each for name, each in self.capacities().items() if fleet.cluster(name).takes_work}
            self.nominations = nominations.plan(
                pending_jobs, capacities, self._caches.free_quota, overdue_before, self._caches.shares()
            )
        for key, nomination in self.nominations.items():
            if before.get(key) != nomination:
                self._wake(key)
        due = next_of(overdue_before, *(each.waiting_since for each in pending_jobs))
        return (due - overdue_before).total_seconds() if due else None

    def _build(self, cluster: str, nodes: Nodes) -> ClusterCapacity | None:
        fleet = self._caches.fleet()
        found = [backend.bound_pods(cluster) for backend in self._backends]
        outside_use = self._node_cache.outside_use(cluster)
        if outside_use is None or None in found:
            return None
        bound = {job: pods for each in found for job, pods in (each or {}).items()}
        taken = {job: add_up(pods) for job, pods in bound.items()}
        for key, assumed in self._assumed.items():
            if assumed.cluster == cluster and len(bound.get(key, ())) < assumed.pods:
                taken[key] = assumed.taken
        # The pods of a job that is gone or unreadable cannot be preempted, any more than those from outside.
        jobs = {key: job for key in taken if (job := self._caches.jobs.get(key))}
        strays = (item for key in taken.keys() - jobs.keys() for item in taken[key].items())
        allocations = tuple(
            Allocation(rank_of(job, fleet.queue), taken[key], _admitted_at(job)) for key, job in jobs.items()
        )
        reservations = (reservation for name, reservation in self._reservations.values() if name == cluster)
        outside = add_up(strays, outside_use)
        shares = self._caches.shares().current
        reservation = min(
            reservations, key=lambda each: (shares.get(each.rank.job.namespace, 0), each.rank), default=None
        )
        return ClusterCapacity(nodes, outside, allocations, reservation, shares)

    def _assume(self, s: Snapshot) -> AssumedPods | None:
        attempt, known = s.status.open_attempt, self._assumed.get(s.job.meta.key)
        if attempt is None or attempt.started_at or attempt.ending:
            return None
        if known and known.attempt_uid == attempt.uid:
            return known
        capacity, pods = self.capacity(attempt.cluster), feasibility.pods_on(s, s.cluster)
        capacity = capacity and s.before_admission(capacity)
        if not (capacity and pods):
            return None
        failed = failed_nodes.on(s.status, attempt.cluster)
        pods = failed_nodes.off_most(pods, failed, lambda each: isinstance(capacity.place(each, s.rank), Placement))
        if not isinstance(found := capacity.place(pods, s.rank), Placement):
            return None
        count = sum(count for _, count in pods) - (s.traits.launcher_waits and s.traits.workers > 0)
        return AssumedPods(
            attempt.uid,
            attempt.cluster,
            found.taken,
            count,
            capacity.reserved_against(s.rank) | pods[0][0].avoided_nodes,
        )


def _reservation_of(pending_job: PendingJob | None) -> tuple[str, NodeReservation] | None:
    for candidate in pending_job.candidates if pending_job else ():
        if pending_job and candidate.cluster == pending_job.nodes_reserved_on and candidate.pods:
            return candidate.cluster, NodeReservation(pending_job.rank, candidate.pods, pending_job.takes_cluster)
    return None


def _admitted_at(job: Job) -> datetime | None:
    return job.status.attempt.admitted_at if job.status.attempt else None


def _without(values: Mapping[str, V], cluster: str) -> Mapping[str, V]:
    return {name: value for name, value in values.items() if name != cluster} if cluster in values else values


def _put(values: dict[Key, V], key: Key, value: V | None) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
