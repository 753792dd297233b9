"""Knows what room the clusters have, and invites waiting jobs when more appears. All of it can be worked out again."""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import TypeVar

from fournos.api import Job
from fournos.backends.base import Backend
from fournos.controller.caches import JobCaches
from fournos.core import exclusions, fitting, invitations
from fournos.core.fit import Placement, Usage
from fournos.core.invitations import Applicant, Invitation
from fournos.core.room import Holding, Keeper, Nodes, Room, add_up
from fournos.core.snapshot import Snapshot, next_of
from fournos.core.workload import rank_of
from hearth.controller.node_cache import NodeCache
from hearth.objects import Key

V = TypeVar("V")


@dataclass(frozen=True, slots=True)
class Claim:
    """The room that an admitted job will take. It stands in for its pods until they are bound."""

    attempt_uid: str
    cluster: str
    taken: Usage
    pods: int
    # The nodes that were kept for another job when this one was let in.
    barred: frozenset[str]


class Placer(Mapping[str, Room]):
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
        self.invitations: dict[Key, Invitation] = {}
        self._caches = caches
        self._node_cache = node_cache
        self._backends = backends
        self._reserve_after = reserve_after
        self._clock = clock
        self._wake = wake
        self._replan = replan
        self._nodes: dict[str, Nodes] = {}
        self._rooms: dict[str, Room] = {}
        self._claims: dict[Key, Claim] = {}
        self._applicants: dict[Key, Applicant] = {}
        self._keepers: dict[Key, tuple[str, Keeper]] = {}
        self._use_handlers: list[Callable[[str], None]] = []

    def __getitem__(self, cluster: str) -> Room:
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
    def applicants(self) -> Collection[Applicant]:
        return self._applicants.values()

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
        claim, applicant = (self._claim_of(s), exclusions.as_applicant(s, is_joining=is_joining)) if s else (None, None)
        old_claim, old_keeper, keeper = self._claims.get(key), self._keepers.get(key), _keeper_of(applicant)
        if applicant != self._applicants.get(key):
            self.invitations.pop(key, None)
            self._replan()
        _put(self._claims, key, claim)
        _put(self._applicants, key, applicant)
        _put(self._keepers, key, keeper)
        for changed in filter(None, (old_claim, claim)) if claim is not old_claim else ():
            self.use_changed(changed.cluster)
        for cluster, _ in filter(None, (old_keeper, keeper)) if keeper != old_keeper else ():
            self.use_changed(cluster)

    def plan(self) -> float | None:
        """Returns the seconds until the next job has waited long enough to keep room."""
        now, applicants = self._clock(), self._applicants.values()
        overdue_before = now - self._reserve_after
        before, self.invitations = self.invitations, {}
        if any(each.needs_invitation or each.waiting_since <= overdue_before for each in applicants):
            rooms = {name: self[name] for name in self if self._caches.fleet().cluster(name).takes_work}
            self.invitations = invitations.plan(
                applicants, rooms, self._caches.free_quota, overdue_before, self._caches.shares()
            )
        for key, invitation in self.invitations.items():
            if before.get(key) != invitation:
                self._wake(key)
        due = next_of(overdue_before, *(each.waiting_since for each in applicants))
        return (due - overdue_before).total_seconds() if due else None

    def _build(self, cluster: str) -> Room:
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
        holdings = tuple(Holding(rank_of(job, fleet.queue), taken[key], _admitted_at(job)) for key, job in jobs.items())
        keepers = (keeper for name, keeper in self._keepers.values() if name == cluster)
        outside = add_up(strays, outside_use)
        shares = self._caches.shares().current
        keeper = min(keepers, key=lambda each: (shares.get(each.rank.job.namespace, 0), each.rank), default=None)
        return Room(self._nodes[cluster], outside, holdings, keeper, shares)

    def _claim_of(self, s: Snapshot) -> Claim | None:
        attempt, known = s.status.open_attempt, self._claims.get(s.job.meta.key)
        if attempt is None or attempt.started_at or attempt.ending:
            return None
        if known and known.attempt_uid == attempt.uid:
            return known
        room, pods = self.get(attempt.cluster), fitting.pods_on(s, s.cluster)
        room = room and s.before_admission(room)
        found = room.place(pods, s.rank) if room and pods else None
        if not (room and pods and isinstance(found, Placement)):
            return None
        count = sum(count for _, count in pods) - (s.kind.launcher_waits and s.kind.workers > 0)
        return Claim(attempt.uid, attempt.cluster, found.taken, count, room.barred(s.rank))


def _keeper_of(applicant: Applicant | None) -> tuple[str, Keeper] | None:
    for option in applicant.options if applicant else ():
        if applicant and option.cluster == applicant.room_kept_on and option.pods:
            return option.cluster, Keeper(applicant.rank, option.pods, applicant.takes_cluster)
    return None


def _admitted_at(job: Job) -> datetime | None:
    return job.status.attempt.admitted_at if job.status.attempt else None


def _put(values: dict[Key, V], key: Key, value: V | None) -> None:
    if value is None:
        values.pop(key, None)
    else:
        values[key] = value
