"""Which waiting jobs to let in when room appears: only as many as fit, the most urgent and oldest first.

Kueue still admits them, or does not. This only says which exclusions are worth lifting, so that one pod's end does not
cause a write for every job that waits. Among teams, the one with the smallest share has the next turn.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime

from fournos.core.scheduling.capacity import Allocation, ClusterCapacity, Pods, Rank
from fournos.core.scheduling.fit import Placement
from fournos.core.scheduling.shares import Shares
from hearth.objects import Key

# Planning goes on as these are admitted, so that one round stays short however much room there is.
MOST_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Candidate:
    """One cluster and GPU type that a job could use."""

    cluster: str
    gpu_type: str
    gpu_count: int
    # None where the nodes cannot tell whether it fits.
    pods: Pods | None
    # Whether Kueue may admit it there as its Workload stands.
    is_open: bool


@dataclass(frozen=True, slots=True)
class PendingJob:
    rank: Rank
    # In order of preference.
    options: tuple[Candidate, ...]
    waiting_since: datetime
    takes_cluster: bool = False
    room_kept_on: str | None = None
    # Where Kueue has already reserved its quota.
    reserved_on: str = ""

    @property
    def namespace(self) -> str:
        return self.rank.job.namespace

    @property
    def needs_nomination(self) -> bool:
        return not all(option.is_open for option in self.options)


@dataclass(frozen=True, slots=True)
class Nomination:
    cluster: str
    gpu_type: str
    # It does not fit yet, and gets room kept there.
    keeps_room: bool = False


def plan(
    pending_jobs: Iterable[PendingJob],
    rooms: Mapping[str, ClusterCapacity],
    free_quota: Mapping[tuple[str, str], float],
    overdue_before: datetime,
    shares: Shares,
) -> dict[Key, Nomination]:
    """`free_quota` is by cluster and GPU type. A job that has waited since before `overdue_before` may keep room."""
    round_ = _Round(dict(rooms), dict(free_quota), shares)
    nominations = {}
    for pending_job in round_.in_turn(pending_jobs):
        if round_.placed >= MOST_AT_ONCE:
            break
        if option := round_.place(pending_job) or round_.preempt(pending_job):
            if not option.is_open:
                nominations[pending_job.rank.job] = Nomination(option.cluster, option.gpu_type)
        elif pending_job.waiting_since <= overdue_before and (option := round_.keep_room(pending_job)):
            nominations[pending_job.rank.job] = Nomination(option.cluster, option.gpu_type, keeps_room=True)
    return nominations


class _Round:
    def __init__(
        self, rooms: dict[str, ClusterCapacity], free_quota: dict[tuple[str, str], float], shares: Shares
    ) -> None:
        self.placed = 0
        self._shares = shares
        self._rooms = rooms
        self._free_quota = free_quota
        # In a round, a cluster gets one preemption for each team, and keeps room for one job.
        self._preempted: set[tuple[str, str]] = set()
        self._kept: set[str] = set()

    def in_turn(self, pending_jobs: Iterable[PendingJob]) -> Iterator[PendingJob]:
        """A team's turn is worked out anew after each of its jobs, which may have been placed."""
        queues: dict[str, deque[PendingJob]] = defaultdict(deque)
        for pending_job in sorted(pending_jobs, key=lambda each: each.rank):
            queues[pending_job.namespace].append(pending_job)
        turns = sorted(self._turn(queue[0]) for queue in queues.values())
        while turns:
            queue = queues[heapq.heappop(turns)[-1]]
            yield queue.popleft()
            if queue:
                heapq.heappush(turns, self._turn(queue[0]))

    def _turn(self, head: PendingJob) -> tuple[float, datetime, str]:
        """As in Kueue, by the share that the team would have with this job."""
        shares = (self._shares.with_gpus(head.namespace, each.gpu_type, each.gpu_count) for each in head.options)
        return next(shares, 0), head.rank.created, head.namespace

    def _within_limits(self, pending_job: PendingJob) -> Iterator[Candidate]:
        for option in pending_job.options:
            if self._shares.headroom(pending_job.namespace, option.cluster, option.gpu_type) >= option.gpu_count:
                yield option

    def _count(self, pending_job: PendingJob, option: Candidate) -> None:
        """A larger share may bar the team's next job from room that is kept."""
        requests = self._shares.requests(option.gpu_type, option.gpu_count)
        self._shares = self._shares.plus(pending_job.namespace, option.cluster, requests)
        kept = {name: room for name, room in self._rooms.items() if room.keeper}
        self._rooms |= {name: replace(room, shares=self._shares.current) for name, room in kept.items()}

    def place(self, pending_job: PendingJob) -> Candidate | None:
        """A job that needs no invitation takes its room too, or those behind it would be let in for nothing."""
        for option in self._within_limits(pending_job):
            room, offer = self._rooms.get(option.cluster), (option.cluster, option.gpu_type)
            if self._free_quota.get(offer, 0) < option.gpu_count or (
                room and pending_job.takes_cluster and room.allocations
            ):
                continue
            if option.pods is not None:
                if room is None or not isinstance(found := room.place(option.pods, pending_job.rank), Placement):
                    continue
                self._rooms[option.cluster] = room.with_allocation(Allocation(pending_job.rank, found.taken))
            self._free_quota[offer] -= option.gpu_count
            self._count(pending_job, option)
            self.placed += 1
            return option
        return None

    def preempt(self, pending_job: PendingJob) -> Candidate | None:
        """One that has room kept has had its try, and evicts nobody more."""
        for option in () if pending_job.room_kept_on else pending_job.options:
            room, turn = self._rooms.get(option.cluster), (option.cluster, pending_job.namespace)
            if turn in self._preempted or not (room and option.pods):
                continue
            yielding = self._shares.yielding_to(
                pending_job.namespace, option.cluster, option.gpu_type, option.gpu_count
            )
            if room.fits_by_preempting(option.pods, pending_job.rank, yielding):
                self._preempted.add(turn)
                return None if option.is_open else option
        return None

    def keep_room(self, pending_job: PendingJob) -> Candidate | None:
        for option in () if pending_job.room_kept_on else self._within_limits(pending_job):
            room, rank = self._rooms.get(option.cluster), pending_job.rank
            if room is None or option.pods is None or option.cluster in self._kept or room.barred(rank):
                continue
            if room.has_overtaken(rank, pending_job.waiting_since) and not room.fit_error_beside_outsiders(option.pods):
                self._kept.add(option.cluster)
                return option
        return None
