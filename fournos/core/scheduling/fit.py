"""Whether a job's pods fit a set of nodes, and if not, why.

A FitError is certain: the scheduler could not get these pods running on these nodes. A placement is one way in which it
could, as far as `shapes` models the pods.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from operator import attrgetter

from fournos.core.pods.shapes import PodShape
from fournos.core.scheduling.filters import (
    FILTERS,
    IDLE,
    ClusterState,
    NodePool,
    Reason,
    ResourceFilter,
    Usage,
    pods_that_fit,
)
from hearth.inventory.nodes import HOSTNAME_LABEL, Labels, Node


@dataclass(frozen=True, slots=True)
class FitError:
    reason: Reason
    message: str

    @property
    def is_outage(self) -> bool:
        """The cluster has the nodes, and they may come back into use."""
        return self.reason in (Reason.NODES_OUT, Reason.AVOIDED)


@dataclass(frozen=True, slots=True)
class Placement:
    taken: Usage


class NodeSet:
    """Sorting thousands of nodes into pools is half of a fit's work, so it remembers them."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.pools = lru_cache(16)(partial(_into_pools, tuple(nodes)))


def fit(
    pods: Sequence[tuple[PodShape, int]],
    nodes: NodeSet,
    used: Usage = IDLE,
    avoided: Collection[str] = (),
    reserved: Collection[str] = (),
) -> Placement | FitError:
    """`pods` pairs each shape with its number. The fullest nodes are filled first, so that whole ones stay free."""
    wanted: Counter[PodShape] = Counter()
    for shape, count in pods:
        wanted[shape] += count
    groups = (+wanted).most_common()
    state = ClusterState(used, avoided, reserved)
    pools = _pools(nodes, wanted, state)
    feasible = {shape: _feasible(shape, pools, state) for shape, _ in groups}

    plan = _Plan(used)
    placed = [plan.place(shape, count, feasible[shape]) for shape, count in groups]
    if sum(placed) == wanted.total():
        return Placement(plan.taken)

    partly = FitError(Reason.PARTLY, f"only {sum(placed)} of its {wanted.total()} pods fit")
    alone = [placed[0], *(_Plan(used).place(shape, count, feasible[shape]) for shape, count in groups[1:])]
    if 0 in alone:
        return _explain(groups[alone.index(0)][0], pools, state)
    if sum(alone) < wanted.total():
        return partly
    match groups:
        case [(worker, workers), (launcher, 1)]:
            return _launcher_first(launcher, worker, workers, feasible, used) or partly
    return Placement(plan.taken)  # No job is such a mix, and another order might place it all.


def feasible_nodes(shape: PodShape, nodes: NodeSet, state: ClusterState) -> list[Node]:
    """The nodes that would take the pod if they had the resources."""
    return _feasible(shape, _pools(nodes, [shape], state), state)


class _Plan:
    def __init__(self, used: Usage) -> None:
        self.taken: dict[str, dict[str, float]] = {}
        self.used = dict(used)

    def place(self, shape: PodShape, count: int, nodes: Iterable[Node]) -> int:
        """Fill the nodes in their order. Returns how many pods were placed."""
        left = count
        for node in nodes:
            if here := pods_that_fit(shape, node, self.used, left):
                self.taken[node.name] = _plus(self.taken.get(node.name, {}), shape, here)
                self.used[node.name] = _plus(self.used.get(node.name, {}), shape, here)
                left -= here
                if not left:
                    break
        return count - left


def _launcher_first(
    launcher: PodShape, worker: PodShape, workers: int, feasible: Mapping[PodShape, list[Node]], used: Usage
) -> Placement | None:
    """If there is any way to place both, there is one with the launcher where it displaces the fewest workers."""
    shared = {node.name for node in feasible[worker]}

    def displaced(node: Node) -> int:
        if node.name not in shared:
            return 0
        beside = {node.name: _plus(used.get(node.name, {}), launcher, 1)}
        return pods_that_fit(worker, node, used, workers) - pods_that_fit(worker, node, beside, workers)

    plan = _Plan(used)
    plan.place(
        launcher,
        1,
        [min((node for node in feasible[launcher] if pods_that_fit(launcher, node, used, 1)), key=displaced)],
    )
    return Placement(plan.taken) if plan.place(worker, workers, feasible[worker]) == workers else None


def _plus(held: Mapping[str, float], shape: PodShape, count: int) -> dict[str, float]:
    return {**held, **{resource: held.get(resource, 0) + amount * count for resource, amount in shape.requests}}


def _pools(nodes: NodeSet, shapes: Iterable[PodShape], state: ClusterState) -> list[NodePool]:
    filters = [each(shape, state) for shape in shapes for each in FILTERS]
    keys = frozenset(key for each in filters for key in each.label_keys())
    named = frozenset(name for each in filters for name in each.named_nodes())
    return nodes.pools(keys, named)


def _into_pools(nodes: Iterable[Node], label_keys: frozenset[str], named: frozenset[str]) -> list[NodePool]:
    fields = attrgetter(*(name for each in FILTERS for name in each.node_fields))
    by_hostname = HOSTNAME_LABEL in label_keys
    pools = defaultdict(list)
    for node in nodes:
        labels = node.labels.shared if type(node.labels) is Labels else node.labels
        own_name = (by_hostname or node.name in named) and node.name
        pools[own_name, fields(node), *map(labels.get, label_keys)].append(node)
    return list(pools.values())


def _feasible(shape: PodShape, pools: list[NodePool], state: ClusterState) -> list[Node]:
    """Those in use first, and of those the fullest."""
    scarce, used = shape.gpu_resource or "cpu", state.used

    def emptiness(node: Node) -> tuple[bool, float]:
        held = used[node.name].get(scarce, 0) if node.name in used else 0
        return not held, node.allocatable.get(scarce, 0) - held

    for each in FILTERS:
        if not issubclass(each, ResourceFilter):
            pools = each(shape, state).apply(pools)
    return sorted([node for pool in pools for node in pool], key=emptiness)


def _explain(shape: PodShape, pools: list[NodePool], state: ClusterState) -> FitError:
    """Why not even one such pod fits."""
    if not pools:
        return FitError(Reason.NO_NODES, "the cluster has no nodes")
    left = pools
    for each in (kind(shape, state) for kind in FILTERS):
        if not (passed := each.apply(left)):
            return FitError(each.reason, each.explain(left, pools))
        left = passed
    raise AssertionError("a pod that passes every filter has a node")
