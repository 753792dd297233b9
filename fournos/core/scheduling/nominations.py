"""Which waiting jobs to nominate when capacity comes free: only as many as fit, the most urgent and oldest first.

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

# Planning goes on as these are admitted, so that one round stays short however much is free.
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
    candidates: tuple[Candidate, ...]
    waiting_since: datetime
    takes_cluster: bool = False
    nodes_reserved_on: str | None = None
    # Where Kueue has already reserved its quota.
    quota_reserved_on: str = ""

    @property
    def namespace(self) -> str:
        return self.rank.job.namespace

    @property
    def needs_nomination(self) -> bool:
        return not all(candidate.is_open for candidate in self.candidates)


@dataclass(frozen=True, slots=True)
class Nomination:
    cluster: str
    gpu_type: str
    # It does not fit yet, and gets nodes reserved there.
    reserves_nodes: bool = False


def plan(
    pending_jobs: Iterable[PendingJob],
    capacities: Mapping[str, ClusterCapacity],
    free_quota: Mapping[tuple[str, str], float],
    overdue_before: datetime,
    shares: Shares,
) -> dict[Key, Nomination]:
    """`free_quota` is by cluster and GPU type. A job that began to wait before `overdue_before` may reserve nodes."""
    round_ = _Round(dict(capacities), dict(free_quota), shares)
    nominations = {}
    for pending_job in round_.in_turn(pending_jobs):
        if round_.placed >= MOST_AT_ONCE:
            break
        if candidate := round_.place(pending_job) or round_.preempt(pending_job):
            if not candidate.is_open:
                nominations[pending_job.rank.job] = Nomination(candidate.cluster, candidate.gpu_type)
        elif pending_job.waiting_since <= overdue_before and (candidate := round_.reserve_nodes(pending_job)):
            nominations[pending_job.rank.job] = Nomination(candidate.cluster, candidate.gpu_type, reserves_nodes=True)
    return nominations


class _Round:
    def __init__(
        self, capacities: dict[str, ClusterCapacity], free_quota: dict[tuple[str, str], float], shares: Shares
    ) -> None:
        self.placed = 0
        self._shares = shares
        self._capacities = capacities
        self._free_quota = free_quota
        # In a round, a cluster gets one preemption for each team, and reserves nodes for one job.
        self._preempted: set[tuple[str, str]] = set()
        self._reserved: set[str] = set()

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
        shares = (self._shares.with_gpus(head.namespace, each.gpu_type, each.gpu_count) for each in head.candidates)
        return next(shares, 0), head.rank.created, head.namespace

    def _within_limits(self, pending_job: PendingJob) -> Iterator[Candidate]:
        for candidate in pending_job.candidates:
            if (
                self._shares.headroom(pending_job.namespace, candidate.cluster, candidate.gpu_type)
                >= candidate.gpu_count
            ):
                yield candidate

    def _count(self, pending_job: PendingJob, candidate: Candidate) -> None:
        """A larger share may keep the team's next job off reserved nodes."""
        requests = self._shares.requests(candidate.gpu_type, candidate.gpu_count)
        self._shares = self._shares.plus(pending_job.namespace, candidate.cluster, requests)
        reserving = {name: capacity for name, capacity in self._capacities.items() if capacity.reservation}
        self._capacities |= {
            name: replace(capacity, shares=self._shares.current) for name, capacity in reserving.items()
        }

    def place(self, pending_job: PendingJob) -> Candidate | None:
        """A job that needs no nomination is counted too, or those behind it would be nominated in vain."""
        for candidate in self._within_limits(pending_job):
            capacity, offer = self._capacities.get(candidate.cluster), (candidate.cluster, candidate.gpu_type)
            if self._free_quota.get(offer, 0) < candidate.gpu_count or (
                capacity and pending_job.takes_cluster and capacity.allocations
            ):
                continue
            if candidate.pods is not None:
                if capacity is None or not isinstance(
                    found := capacity.place(candidate.pods, pending_job.rank), Placement
                ):
                    continue
                self._capacities[candidate.cluster] = capacity.with_allocation(
                    Allocation(pending_job.rank, found.taken)
                )
            self._free_quota[offer] -= candidate.gpu_count
            self._count(pending_job, candidate)
            self.placed += 1
            return candidate
        return None

    def preempt(self, pending_job: PendingJob) -> Candidate | None:
        """One that has nodes reserved has had its try, and evicts nobody more."""
        for candidate in () if pending_job.nodes_reserved_on else pending_job.candidates:
            capacity, turn = self._capacities.get(candidate.cluster), (candidate.cluster, pending_job.namespace)
            if turn in self._preempted or not (capacity and candidate.pods):
                continue
            yielding = self._shares.yielding_to(
                pending_job.namespace, candidate.cluster, candidate.gpu_type, candidate.gpu_count
            )
            if capacity.fits_by_preempting(candidate.pods, pending_job.rank, yielding):
                self._preempted.add(turn)
                return None if candidate.is_open else candidate
        return None

    def reserve_nodes(self, pending_job: PendingJob) -> Candidate | None:
        for candidate in () if pending_job.nodes_reserved_on else self._within_limits(pending_job):
            capacity, rank = self._capacities.get(candidate.cluster), pending_job.rank
            if (
                capacity is None
                or candidate.pods is None
                or candidate.cluster in self._reserved
                or capacity.reserved_against(rank)
            ):
                continue
            if capacity.has_overtaken(rank, pending_job.waiting_since) and not capacity.fit_error_beside_outsiders(
                candidate.pods
            ):
                self._reserved.add(candidate.cluster)
                return candidate
        return None
