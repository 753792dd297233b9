"""Whether a job's pods fit a set of nodes, and if not, why.

A misfit is certain: the scheduler could not get these pods running on these nodes. A placement is one way in which it
could, as far as `shapes` models the pods.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType

from fournos.core.pods.shapes import PodShape, accepts, shape_of
from hearth.inventory.nodes import HOSTNAME_LABEL, Labels, Node
from hearth.objects import listing

__all__ = ["FitError", "Placement", "PodShape", "Reason", "Usage", "accepts", "fit", "shape_of"]

# By node and resource.
Usage = Mapping[str, Mapping[str, float]]
IDLE: Usage = MappingProxyType({})

# Every real node reports these. One that is only described, such as a node yet to boot, is not limited in them.
_UNLIMITED_IF_UNKNOWN = frozenset({"cpu", "memory", "ephemeral-storage", "pods"})
# Three tenths of a core hold three pods of 100m, whatever floats make of it.
_ROUNDING = 1e-9


class Reason(StrEnum):
    NO_NODES = "NoNodes"
    # By its node selector, affinity or nodeName.
    NO_MATCH = "NoMatch"
    TOO_LARGE = "TooLarge"
    # The nodes that could take it are not Ready, cordoned or avoided.
    NODES_OUT = "NodesOut"
    TAINTED = "Tainted"
    # Other pods hold what it needs.
    NO_ROOM = "NoRoom"
    # Each of its pods would fit, but not all of them together.
    PARTLY = "Partly"


@dataclass(frozen=True, slots=True)
class FitError:
    reason: Reason
    message: str


@dataclass(frozen=True, slots=True)
class Placement:
    taken: Usage


def fit(
    pods: Sequence[tuple[PodShape, int]], nodes: Iterable[Node], used: Usage = IDLE, avoided: Collection[str] = ()
) -> Placement | FitError:
    """`pods` pairs each shape with its number. The fullest nodes are filled first, so that whole ones stay free."""
    wanted: Counter[PodShape] = Counter()
    for shape, count in pods:
        wanted[shape] += count
    groups = (+wanted).most_common()
    pools = _pools(nodes, wanted, avoided)
    usable = {shape: _usable(shape, pools, used, avoided) for shape, _ in groups}

    plan = _Plan(used)
    placed = [plan.place(shape, count, usable[shape]) for shape, count in groups]
    if sum(placed) == wanted.total():
        return Placement(plan.taken)

    partly = FitError(Reason.PARTLY, f"only {sum(placed)} of its {wanted.total()} pods fit")
    alone = [placed[0], *(_Plan(used).place(shape, count, usable[shape]) for shape, count in groups[1:])]
    if 0 in alone:
        return _explain(groups[alone.index(0)][0], pools, used, avoided)
    if sum(alone) < wanted.total():
        return partly
    match groups:
        case [(worker, workers), (launcher, 1)]:
            return _launcher_first(launcher, worker, workers, usable, used) or partly
    return Placement(plan.taken)  # No job is such a mix, and another order might place it all.


class _Plan:
    def __init__(self, used: Usage) -> None:
        self.taken: dict[str, dict[str, float]] = {}
        self.used = dict(used)

    def place(self, shape: PodShape, count: int, nodes: Iterable[Node]) -> int:
        """Fill the nodes in their order. Returns how many pods found room."""
        left = count
        for node in nodes:
            if here := _room(shape, node, self.used, left):
                self.taken[node.name] = _plus(self.taken.get(node.name, {}), shape, here)
                self.used[node.name] = _plus(self.used.get(node.name, {}), shape, here)
                left -= here
                if not left:
                    break
        return count - left


def _launcher_first(
    launcher: PodShape, worker: PodShape, workers: int, usable: Mapping[PodShape, list[Node]], used: Usage
) -> Placement | None:
    """If there is any way to place both, there is one with the launcher where it displaces the fewest workers."""
    shared = {node.name for node in usable[worker]}

    def displaced(node: Node) -> int:
        if node.name not in shared:
            return 0
        beside = {node.name: _plus(used.get(node.name, {}), launcher, 1)}
        return _room(worker, node, used, workers) - _room(worker, node, beside, workers)

    plan = _Plan(used)
    plan.place(launcher, 1, [min((node for node in usable[launcher] if _room(launcher, node, used, 1)), key=displaced)])
    return Placement(plan.taken) if plan.place(worker, workers, usable[worker]) == workers else None


def _room(shape: PodShape, node: Node, used: Usage, most: int) -> int:
    """How many pods of this shape the node has room for, up to `most`."""
    allocatable, held, room = node.allocatable, used.get(node.name) or {}, float(most)
    for resource, amount in shape.requests:
        if resource in allocatable:
            pods = (allocatable[resource] - held.get(resource, 0)) / amount + _ROUNDING
            if pods < 1:
                return 0
            if pods < room:
                room = pods
        elif resource not in _UNLIMITED_IF_UNKNOWN:
            return 0
    return int(room)


def _plus(held: Mapping[str, float], shape: PodShape, count: int) -> dict[str, float]:
    return {**held, **{resource: held.get(resource, 0) + amount * count for resource, amount in shape.requests}}


def _pools(nodes: Iterable[Node], shapes: Collection[PodShape], avoided: Collection[str]) -> list[list[Node]]:
    """The nodes in groups that these shapes cannot tell apart but by size, so that one can answer for its group."""
    requirements = [each for shape in shapes for each in shape.label_requirements]
    keys = tuple({each.key for each in requirements})
    named = set(avoided).union(*(shape.named_nodes for shape in shapes))
    by_hostname = HOSTNAME_LABEL in keys
    pools = defaultdict(list)
    for node in nodes:
        labels = node.labels.shared if type(node.labels) is Labels else node.labels
        own_name = (by_hostname or node.name in named) and node.name
        pools[own_name, node.ready, node.unschedulable, node.taints, *map(labels.get, keys)].append(node)
    return list(pools.values())


def _usable(shape: PodShape, pools: list[list[Node]], used: Usage, avoided: Collection[str]) -> list[Node]:
    """The nodes that would take the pod if they had room: those in use first, and of those the fullest."""
    scarce = _gpu_resource(shape) or "cpu"

    def emptiness(node: Node) -> tuple[bool, float]:
        held = used[node.name].get(scarce, 0) if node.name in used else 0
        return not held, node.allocatable.get(scarce, 0) - held

    open_pools = (pool for pool in pools if accepts(shape, pool[0]) and not _why_out(shape, pool[0], avoided))
    return sorted([node for pool in open_pools for node in pool], key=emptiness)


def _why_out(shape: PodShape, node: Node, avoided: Collection[str]) -> str | None:
    # A pod that tolerates everything is bound to a dead node too, but does not run there.
    if not node.ready:
        return "not Ready"
    if shape.is_cordoned_off(node):
        return "cordoned"
    return "avoided after a fault" if node.name in avoided else None


def _gpu_resource(shape: PodShape) -> str | None:
    return next((resource for resource, _ in shape.requests if resource.endswith("/gpu")), None)


def _explain(shape: PodShape, pools: list[list[Node]], used: Usage, avoided: Collection[str]) -> FitError:
    """Why not even one such pod fits: the first test that no node passes, from the lasting to the passing."""
    if not pools:
        return FitError(Reason.NO_NODES, "the cluster has no nodes")
    matching = [pool for pool in pools if shape.selects(pool[0])]
    if not matching:
        return FitError(Reason.NO_MATCH, _no_match(shape, [pool[0] for pool in pools]))
    large = [fitting for pool in matching if (fitting := [node for node in pool if _room(shape, node, IDLE, 1)])]
    if not large:
        need, most = _lack(shape, matching, IDLE)
        which = "node" if len(matching) == len(pools) else "matching node"
        return FitError(Reason.TOO_LARGE, f"no {which} has {need}; the largest has {most}")
    those = "the nodes with its GPUs" if _gpu_resource(shape) else "the nodes that could take it"
    in_service = [pool for pool in large if not _why_out(shape, pool[0], avoided)]
    if not in_service:
        states = sorted({state for pool in large if (state := _why_out(shape, pool[0], avoided))})
        return FitError(Reason.NODES_OUT, f"{those} are {' or '.join(states)}")
    tolerated = [pool for pool in in_service if not shape.untolerated(pool[0])]
    if not tolerated:
        found = filter(None, (shape.untolerated(pool[0]) for pool in in_service))
        taints = {f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in found}
        named = f"the taint{'s' * (len(taints) > 1)} {listing(taints, 3)}"
        return FitError(Reason.TAINTED, f"{those} have {named}, which it does not tolerate")
    # No figure of what is free, or each pod's start and end would change every waiting job's message.
    return FitError(Reason.NO_ROOM, f"no node has {_lack(shape, tolerated, used)[0]} free")


def _no_match(shape: PodShape, nodes: list[Node]) -> str:
    if shape.node_name and all(node.name != shape.node_name for node in nodes):
        return f"there is no node {shape.node_name[:253]}"
    for each in shape.node_selector:
        if not any(each.holds_for(node.labels.get(each.key)) for node in nodes):
            return f"no node has the label {each.key[:317]}={min(each.values)[:63]}"
    return f"no node {'with its GPUs ' * bool(_gpu_resource(shape))}matches its node selector and affinity"


def _lack(shape: PodShape, pools: list[list[Node]], used: Usage) -> tuple[str, str]:
    """The request that none of the nodes meets, GPUs first, and the most that one of them has of it."""
    nodes, met = [node for pool in pools for node in pool], []
    for resource, amount in sorted(shape.requests, key=lambda request: request[0] != _gpu_resource(shape)):
        unknown = math.inf if resource in _UNLIMITED_IF_UNKNOWN else 0
        free = [node.allocatable.get(resource, unknown) - used.get(node.name, {}).get(resource, 0) for node in nodes]
        enough = [node for node, has in zip(nodes, free, strict=True) if has / amount + _ROUNDING >= 1]
        if len(enough) < len(nodes):
            met.append("a place for a pod" if resource == "pods" else f"{_figure(resource, amount)} {resource}")
        if not enough:
            break
        nodes = enough
    return " and ".join(met), _figure(resource, max(free)) + f" {resource}" * (len(met) > 1)


def _figure(resource: str, amount: float) -> str:
    if resource in ("memory", "ephemeral-storage") or resource.startswith("hugepages-"):
        return f"{amount / 2**30:.5g}Gi" if amount >= 2**30 else f"{amount / 2**20:.5g}Mi"
    return f"{amount:g}"
