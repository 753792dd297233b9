"""The tests that a node must pass to take a pod, as kube-scheduler's filter plugins. Each says why it failed."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import StrEnum
from types import MappingProxyType
from typing import ClassVar

from fournos.core.pods.shapes import PodShape
from hearth.inventory.nodes import Node
from hearth.objects import listing

# By node and resource.
Usage = Mapping[str, Mapping[str, float]]
IDLE: Usage = MappingProxyType({})
# Nodes that differ in nothing that the filters read, except their size.
NodePool = list[Node]

# Every real node reports these. One that is only described, such as a node yet to boot, is not limited in them.
_UNLIMITED_IF_UNKNOWN = frozenset({"cpu", "memory", "ephemeral-storage", "pods"})
# Three tenths of a core hold three pods of 100m, whatever floats make of it.
_ROUNDING = 1e-9


class Reason(StrEnum):
    NO_NODES = "NoNodes"
    NO_MATCH = "NoMatch"
    TOO_LARGE = "TooLarge"
    NODES_OUT = "NodesOut"
    AVOIDED = "Avoided"
    TAINTED = "Tainted"
    NO_ROOM = "NoRoom"
    RESERVED = "Reserved"
    # Each of the pods would fit, but not all of them together.
    PARTLY = "Partly"


@dataclass(frozen=True, slots=True)
class ClusterState:
    """What the filters know of a cluster besides its nodes."""

    used: Usage
    # Every job keeps off these after a fault.
    avoided: Collection[str] = ()
    # These are reserved for a job that is ahead of this one.
    reserved: Collection[str] = ()


@dataclass(frozen=True)
class NodeFilter(ABC):
    """One node answers for its pool, so a filter declares the fields, labels and names that it reads."""

    pod: PodShape
    state: ClusterState

    reason: ClassVar[Reason]
    node_fields: ClassVar[tuple[str, ...]] = ()

    def label_keys(self) -> Collection[str]:
        return ()

    def named_nodes(self) -> Collection[str]:
        return ()

    @abstractmethod
    def passes(self, node: Node) -> bool: ...

    @abstractmethod
    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        """It has rejected all that the filters before it left of the cluster's nodes."""

    def apply(self, pools: list[NodePool]) -> list[NodePool]:
        return [pool for pool in pools if self.passes(pool[0])]

    @property
    def those_nodes(self) -> str:
        return "the nodes with its GPUs" if self.pod.gpu_resource else "the nodes that could take it"


class ResourceFilter(NodeFilter):
    """It asks every node, since sizes differ within a pool. A placement, which counts resources itself, skips it."""

    def apply(self, pools: list[NodePool]) -> list[NodePool]:
        return [passed for pool in pools if (passed := list(filter(self.passes, pool)))]


class NodeAffinity(NodeFilter):
    """The pod's node selector, required affinity and nodeName."""

    reason = Reason.NO_MATCH

    def label_keys(self) -> Collection[str]:
        return [each.key for each in self.pod.label_requirements]

    def named_nodes(self) -> Collection[str]:
        return self.pod.named_nodes

    def passes(self, node: Node) -> bool:
        return self.pod.selects(node)

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        pod, nodes = self.pod, [pool[0] for pool in rejected]
        if pod.node_name and all(node.name != pod.node_name for node in nodes):
            return f"there is no node {pod.node_name[:253]}"
        for each in pod.node_selector:
            if not any(each.holds_for(node.labels.get(each.key)) for node in nodes):
                return f"no node has the label {each.key[:317]}={min(each.values)[:63]}"
        return f"no node {'with its GPUs ' * bool(pod.gpu_resource)}matches its node selector and affinity"


class NodeSize(ResourceFilter):
    reason = Reason.TOO_LARGE

    def passes(self, node: Node) -> bool:
        return pods_that_fit(self.pod, node, IDLE, 1) > 0

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        need, most = _shortfall(self.pod, rejected, IDLE)
        return (
            f"no {'node' if len(rejected) == len(everything) else 'matching node'} has {need}; the largest has {most}"
        )


class NodeInService(NodeFilter):
    reason = Reason.NODES_OUT
    node_fields = ("ready", "unschedulable")

    def named_nodes(self) -> Collection[str]:
        return self.state.avoided

    def passes(self, node: Node) -> bool:
        return not self._why_out(node)

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        return f"{self.those_nodes} are {' or '.join(sorted({self._why_out(pool[0]) for pool in rejected}))}"

    def _why_out(self, node: Node) -> str:
        # A pod that tolerates everything is bound to a dead node too, but does not run there.
        if not node.ready:
            return "not Ready"
        if self.pod.is_cordoned_off(node):
            return "cordoned"
        return "avoided after a fault" if node.name in self.state.avoided else ""


class TaintToleration(NodeFilter):
    reason = Reason.TAINTED
    node_fields = ("taints",)

    def passes(self, node: Node) -> bool:
        return not self.pod.untolerated(node)

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        found = filter(None, (self.pod.untolerated(pool[0]) for pool in rejected))
        taints = {f"{each.key}{'=' * bool(each.value)}{each.value}:{each.effect}" for each in found}
        named = f"the taint{'s' * (len(taints) > 1)} {listing(taints, 3)}"
        return f"{self.those_nodes} have {named}, which it does not tolerate"


class AvoidedNodes(NodeFilter):
    """The nodes that this pod keeps off, although other teams' pods may use them."""

    reason = Reason.AVOIDED

    def named_nodes(self) -> Collection[str]:
        return self.pod.avoided_nodes

    def passes(self, node: Node) -> bool:
        return node.name not in self.pod.avoided_nodes

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        return f"{self.those_nodes} are avoided by its team after a fault"


class FreeResources(ResourceFilter):
    reason = Reason.NO_ROOM

    def passes(self, node: Node) -> bool:
        return pods_that_fit(self.pod, node, self.state.used, 1) > 0

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        # No figure of what is free, or each pod's start and end would change every waiting job's message.
        return f"no node has {_shortfall(self.pod, rejected, self.state.used)[0]} free"


class ReservedNodes(NodeFilter):
    reason = Reason.RESERVED

    def named_nodes(self) -> Collection[str]:
        return self.state.reserved

    def passes(self, node: Node) -> bool:
        return node.name not in self.state.reserved

    def explain(self, rejected: list[NodePool], everything: list[NodePool]) -> str:
        return "the nodes that have room for it are kept for another job"


# The first that leaves no node gives the reason, so those whose answer lasts the longest come first.
FILTERS: tuple[type[NodeFilter], ...] = (
    NodeAffinity,
    NodeSize,
    NodeInService,
    TaintToleration,
    AvoidedNodes,
    FreeResources,
    ReservedNodes,
)


def pods_that_fit(pod: PodShape, node: Node, used: Usage, most: int) -> int:
    """How many such pods the node has the resources for, up to `most`."""
    allocatable, held, count = node.allocatable, used.get(node.name) or {}, float(most)
    for resource, amount in pod.requests:
        if resource in allocatable:
            pods = (allocatable[resource] - held.get(resource, 0)) / amount + _ROUNDING
            if pods < 1:
                return 0
            if pods < count:
                count = pods
        elif resource not in _UNLIMITED_IF_UNKNOWN:
            return 0
    return int(count)


def _shortfall(pod: PodShape, pools: list[NodePool], used: Usage) -> tuple[str, str]:
    """The request that none of the nodes meets, GPUs first, and the most that one of them has of it."""
    nodes, met = [node for pool in pools for node in pool], []
    for resource, amount in sorted(pod.requests, key=lambda request: request[0] != pod.gpu_resource):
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
