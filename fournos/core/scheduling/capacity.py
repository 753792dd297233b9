"""One cluster's nodes and who holds what on them: whether a job's pods fit there, ever and now."""

from bisect import bisect_left
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, Self

from fournos.api import Job
from fournos.core.pods.shapes import PodShape
from fournos.core.scheduling.filters import IDLE, ClusterState, Usage
from fournos.core.scheduling.fit import FitError, NodeSet, Placement, feasible_nodes, fit
from hearth.inventory.nodes import Node
from hearth.objects import Key

Pods = tuple[tuple[PodShape, int], ...]


class Rank(NamedTuple):
    """The order of a team's queue, which is Kueue's: the most urgent job first, and then the oldest."""

    negated_priority: int
    created: datetime
    # Orders the jobs of one second.
    sequence: int
    job: Key

    @classmethod
    def of(cls, job: Job, priority: int) -> "Rank":
        return cls(-priority, job.due, job.sequence, job.meta.key)


class Victims(NamedTuple):
    """The jobs that one job may preempt: its own team's of lower priority, and all of the teams that must yield."""

    namespace: str
    negated_priority: int
    yielding: frozenset[str]

    def include(self, rank: Rank) -> bool:
        if rank.job.namespace == self.namespace:
            return rank.negated_priority > self.negated_priority
        return rank.job.namespace in self.yielding


@dataclass(frozen=True, slots=True)
class Allocation:
    """What one of our jobs has on the nodes, or will have once its pods are bound."""

    rank: Rank
    taken: Usage
    admitted_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class NodeReservation:
    """The waiting job that nodes are reserved for."""

    rank: Rank
    pods: Pods
    takes_cluster: bool = False


@dataclass(frozen=True)
class Nodes:
    """They change seldom, so an answer about them is worth remembering."""

    by_name: Mapping[str, Node]
    avoided: frozenset[str] = frozenset()
    _fit_errors: dict[Pods, FitError | None] = field(default_factory=dict, compare=False)

    @cached_property
    def all(self) -> NodeSet:
        return NodeSet(self.by_name.values())

    def fit_error(self, pods: Pods) -> FitError | None:
        """Why the pods would not fit even if nothing else ran."""
        if pods not in self._fit_errors:
            result = fit(pods, self.all, IDLE, self.avoided)
            self._fit_errors[pods] = result if isinstance(result, FitError) else None
        return self._fit_errors[pods]


@dataclass(frozen=True)
class ClusterCapacity:
    nodes: Nodes
    outside: Usage = field(default_factory=dict)
    allocations: tuple[Allocation, ...] = ()
    reservation: NodeReservation | None = None
    # Each team's share of the fleet, by its namespace.
    shares: Mapping[str, float] = field(default_factory=dict)
    _answers: dict[tuple[Pods, Victims | None, bool], Placement | FitError] = field(default_factory=dict, init=False)

    def place(self, pods: Pods, rank: Rank) -> Placement | FitError:
        return self._fit(pods, None, bool(self.reserved_against(rank)))

    def fits_by_preempting(self, pods: Pods, rank: Rank, yielding: frozenset[str] = frozenset()) -> bool:
        """Whether it would fit once the jobs that it may preempt are gone."""
        victims = Victims(rank.job.namespace, rank.negated_priority, yielding)
        has_victims = any(map(victims.include, self._last.values()))
        return has_victims and isinstance(self._fit(pods, victims, bool(self.reserved_against(rank))), Placement)

    def fit_error_beside_outsiders(self, pods: Pods) -> FitError | None:
        """Why it would not fit even if all of our jobs were gone."""
        result = self._fit(pods, Victims("", 0, frozenset(self._last)), False) if self.outside else None
        return result if isinstance(result, FitError) else None

    def is_blocked_by_reservation(self, pods: Pods, rank: Rank) -> bool:
        """Whether only the reservation stands in its way."""
        return bool(self.reserved_against(rank)) and isinstance(self._fit(pods, None, False), Placement)

    def reserved_against(self, rank: Rank) -> frozenset[str]:
        """The nodes that are reserved for a job ahead of this one."""
        return self._reserved if self.reservation and self._is_ahead(self.reservation.rank, rank) else frozenset()

    def has_overtaken(self, rank: Rank, waiting_since: datetime) -> bool:
        if not any(self._is_ahead(rank, last) for last in self._last.values()):
            return False
        later = (each for each in self.allocations if self._is_ahead(rank, each.rank))
        return any(each.admitted_at and each.admitted_at >= waiting_since for each in later)

    def with_allocation(self, allocation: Allocation) -> Self:
        return replace(self, allocations=(*self.allocations, allocation))

    def without(self, job: Key) -> Self:
        others = tuple(each for each in self.allocations if each.rank.job != job)
        return self if len(others) == len(self.allocations) else replace(self, allocations=others)

    def free(self, shape: PodShape, resource: str) -> list[int]:
        """How much of the resource is free on each node that would take such a pod."""
        state = ClusterState(IDLE, self.nodes.avoided, self._reserved)
        return [
            max(0, int(node.allocatable.get(resource, 0) - self._used.get(node.name, {}).get(resource, 0)))
            for node in feasible_nodes(shape, self.nodes.all, state)
        ]

    def is_reserved(self, node: str) -> bool:
        return node in self._reserved

    def used_on(self, node: str, resource: str) -> int:
        return int(self._used.get(node, {}).get(resource, 0))

    def _is_ahead(self, one: Rank, other: Rank) -> bool:
        """Between teams only the shares count."""
        ours, theirs = one.job.namespace, other.job.namespace
        return one < other if ours == theirs else self.shares.get(ours, 0) < self.shares.get(theirs, 0)

    def _fit(self, pods: Pods, without: Victims | None, is_behind_reservation: bool) -> Placement | FitError:
        question = pods, without, is_behind_reservation
        if question not in self._answers:
            used = (
                self._sum(each for each in self.allocations if not without.include(each.rank))
                if without
                else self._used
            )
            reserved = self._reserved if is_behind_reservation else ()
            self._answers[question] = fit(pods, self.nodes.all, used, self.nodes.avoided, reserved)
        return self._answers[question]

    @cached_property
    def _last(self) -> Mapping[str, Rank]:
        """The least urgent job of each team."""
        return {rank.job.namespace: rank for rank in sorted(each.rank for each in self.allocations)}

    @cached_property
    def _used(self) -> Usage:
        return self._sum(self.allocations)

    def _sum(self, allocations: Iterable[Allocation]) -> Usage:
        return add_up((item for each in allocations for item in each.taken.items()), self.outside)

    @cached_property
    def _reserved(self) -> frozenset[str]:
        """The nodes that will be free for the waiting job the soonest: those with the fewest of our pods."""
        if self.reservation is None:
            return frozenset()
        if self.reservation.takes_cluster:
            return frozenset(self.nodes.by_name)
        pods, ours = self.reservation.pods, add_up(item for each in self.allocations for item in each.taken.items())
        nodes = sorted(
            self.nodes.by_name.values(), key=lambda node: (ours.get(node.name, {}).get("pods", 0), node.name)
        )

        def taken_of_first(count: int) -> Collection[str]:
            result = fit(pods, NodeSet(nodes[:count]), self.outside, self.nodes.avoided)
            return result.taken if isinstance(result, Placement) else ()

        return frozenset(taken_of_first(bisect_left(range(len(nodes)), True, key=lambda n: bool(taken_of_first(n)))))


def add_up(requests: Iterable[tuple[str, Mapping[str, float]]], start: Usage = IDLE) -> Usage:
    """Each pair is a node and what is requested of it."""
    total = dict(start)
    for node, more in requests:
        held = total.get(node, {})
        total[node] = {**held, **{resource: held.get(resource, 0) + amount for resource, amount in more.items()}}
    return total
