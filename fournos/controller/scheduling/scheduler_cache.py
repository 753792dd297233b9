"""Knows what room the clusters have, and invites waiting jobs when more appears. All of it can be worked out again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from fournos.api import Job
from fournos.backends.base import Backend
from fournos.controller.caches import JobCaches
from fournos.core import feasibility
from fournos.core.queueing import exclusions
from fournos.core.scheduling import failed_nodes, nominations
from fournos.core.scheduling.capacity import Allocation, ClusterCapacity, NodeReservation, Nodes, add_up
from fournos.core.scheduling.filters import Usage
from fournos.core.scheduling.fit import Placement
from fournos.core.scheduling.nominations import Nomination, PendingJob
from fournos.core.snapshot import Snapshot, next_of
from fournos.core.workload import rank_of
from hearth.objects import Key
from hearth.targets.node_cache import NodeCache

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class AssumedPods:
    """The room that an admitted job will take. It stands in for its pods until they are bound."""

    attempt_uid: str
    cluster: str
    taken: Usage
    pods: int
    # The nodes that were kept for another job when this one was let in.
    barred: frozenset[str]


class SchedulerCache(Mapping[str, ClusterCapacity]):
    """Maps each cluster whose nodes are known to its room."""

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
        self._caches = caches
        self._node_cache = node_cache
        self._backends = backends
        self._reserve_after = reserve_after
        self._clock = clock
        self._wake = wake
        self._replan = replan
        self._nodes: dict[str, Nodes] = {}
        self._rooms: dict[str, ClusterCapacity] = {}
        self._claims: dict[Key, AssumedPods] = {}
        self._pending_jobs: dict[Key, PendingJob] = {}
        self._keepers: dict[Key, tuple[str, NodeReservation]] = {}
        self._use_handlers: list[Callable[[str], None]] = []

    def __getitem__(self, cluster: str) -> ClusterCapacity:
        if cluster not in self._rooms:
            self._rooms[cluster] = self._build(cluster)
        return self._rooms[cluster]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._caches.fleet().clusters if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    @property
    def keepers(self) -> Collection[Key]:
        return self._keepers.keys()

    @property
    def pending_jobs(self) -> Collection[PendingJob]:
        return self._pending_jobs.values()

    def barred(self, job: Key) -> frozenset[str]:
        return self._claims[job].barred if job in self._claims else frozenset()

    def nodes_changed(self, cluster: str) -> None:
        self._nodes.pop(cluster, None)
        self.use_changed(cluster)

    def on_use_change(self, handler: Callable[[str], None]) -> None:
        """It also hears of pods that are not bound yet, and of room that is kept."""
        self._use_handlers.append(handler)

    def use_changed(self, cluster: str) -> None:
        self._rooms.pop(cluster, None)
        self._replan()
        for handler in self._use_handlers:
            handler(cluster)

    def shares_changed(self) -> None:
        self._rooms.clear()
        self._replan()

    def note(self, key: Key, s: Snapshot | None, *, is_joining: bool = False) -> None:
        """Take in a job as it has just been decided, before anything is awaited: the next one must see its claim."""
        claim, pending_job = (
            (self._claim_of(s), exclusions.as_pending_job(s, is_joining=is_joining)) if s else (None, None)
        )
        old_claim, old_keeper, keeper = self._claims.get(key), self._keepers.get(key), _keeper_of(pending_job)
        if pending_job != self._pending_jobs.get(key):
            self.nominations.pop(key, None)
            self._replan()
        _put(self._claims, key, claim)
        _put(self._pending_jobs, key, pending_job)
        _put(self._keepers, key, keeper)
        for changed in filter(None, (old_claim, claim)) if claim is not old_claim else ():
            self.use_changed(changed.cluster)
        for cluster, _ in filter(None, (old_keeper, keeper)) if keeper != old_keeper else ():
            self.use_changed(cluster)

    def plan(self) -> float | None:
        """Returns the seconds until the next job has waited long enough to keep room."""
        now, pending_jobs = self._clock(), self._pending_jobs.values()
        overdue_before = now - self._reserve_after
        before, self.nominations = self.nominations, {}
        if any(each.needs_nomination or each.waiting_since <= overdue_before for each in pending_jobs):
            rooms = {name: self[name] for name in self if self._caches.fleet().cluster(name).takes_work}
            self.nominations = nominations.plan(
                pending_jobs, rooms, self._caches.free_quota, overdue_before, self._caches.shares()
            )
        for key, nomination in self.nominations.items():
            if before.get(key) != nomination:
                self._wake(key)
        due = next_of(overdue_before, *(each.waiting_since for each in pending_jobs))
        return (due - overdue_before).total_seconds() if due else None

    def _build(self, cluster: str) -> ClusterCapacity:
        nodes, fleet = self._node_cache.nodes(cluster), self._caches.fleet()
        found = [backend.bound_pods(cluster) for backend in self._backends]
        outside_use = self._node_cache.outside_use(cluster)
        if nodes is None or outside_use is None or None in found:
            raise KeyError(cluster)
        if cluster not in self._nodes:
            self._nodes[cluster] = Nodes(nodes, frozenset(fleet.cluster(cluster).avoided_nodes))
        bound = {job: pods for each in found for job, pods in (each or {}).items()}
        taken = {job: add_up(pods) for job, pods in bound.items()}
        for key, claim in self._claims.items():
            if claim.cluster == cluster and len(bound.get(key, ())) < claim.pods:
                taken[key] = claim.taken
        # The pods of a job that is gone or unreadable cannot be preempted, any more than those from outside.
        jobs = {key: job for key in taken if (job := self._caches.jobs.get(key))}
        strays = (item for key in taken.keys() - jobs.keys() for item in taken[key].items())
        allocations = tuple(
            Allocation(rank_of(job, fleet.queue), taken[key], _admitted_at(job)) for key, job in jobs.items()
        )
        keepers = (keeper for name, keeper in self._keepers.values() if name == cluster)
        outside = add_up(strays, outside_use)
        shares = self._caches.shares().current
        keeper = min(keepers, key=lambda each: (shares.get(each.rank.job.namespace, 0), each.rank), default=None)
        return ClusterCapacity(self._nodes[cluster], outside, allocations, keeper, shares)

    def _claim_of(self, s: Snapshot) -> AssumedPods | None:
        attempt, known = s.status.open_attempt, self._claims.get(s.job.meta.key)
        if attempt is None or attempt.started_at or attempt.ending:
            return None
        if known and known.attempt_uid == attempt.uid:
            return known
        room, pods = self.get(attempt.cluster), feasibility.pods_on(s, s.cluster)
        room = room and s.before_admission(room)
        if not (room and pods):
            return None
        failed = failed_nodes.on(s.status, attempt.cluster)
        pods = failed_nodes.off_most(pods, failed, lambda each: isinstance(room.place(each, s.rank), Placement))
        if not isinstance(found := room.place(pods, s.rank), Placement):
            return None
        count = sum(count for _, count in pods) - (s.traits.launcher_waits and s.traits.workers > 0)
        return AssumedPods(
            attempt.uid, attempt.cluster, found.taken, count, room.barred(s.rank) | pods[0][0].avoided_nodes
        )


def _keeper_of(pending_job: PendingJob | None) -> tuple[str, NodeReservation] | None:
    for option in pending_job.options if pending_job else ():
        if pending_job and option.cluster == pending_job.room_kept_on and option.pods:
            return option.cluster, NodeReservation(pending_job.rank, option.pods, pending_job.takes_cluster)
    return None


def _admitted_at(job: Job) -> datetime | None:
    return job.status.attempt.admitted_at if job.status.attempt else None


def _put(values: dict[Key, V], key: Key, value: V | None) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
