"""A cluster's GPU nodes in a form that fits its status, however many there are."""

from collections import defaultdict
from collections.abc import Mapping

from fournos.core.pods.shapes import PodShape
from fournos.core.scheduling.capacity import ClusterCapacity
from hearth.api import NodeGroup, NodeState
from hearth.inventory.node_gpus import NodeGpus, read_node
from hearth.inventory.nodes import Node

MOST_GROUPS = MOST_NAMES = 128


def node_groups(capacity: ClusterCapacity, plain_pods: Mapping[str, PodShape]) -> tuple[NodeGroup, ...]:
    """Those in trouble first. `plain_pods` has, for each GPU type, the pod of a job that asks for nothing else."""
    members: dict[tuple[NodeState, str, int, int], list[str]] = defaultdict(list)
    # Reading labels is the slow part, and the nodes of a pool share theirs.
    pools: dict[tuple[int, int], list[tuple[str, NodeGpus]]] = {}
    for name, node in capacity.nodes.by_name.items():
        if (pool := (id(node.pool_labels), id(node.allocatable))) not in pools:
            pools[pool] = [(each.gpu_type, each) for each in read_node(node) if each.gpu_type]
        for gpu_type, gpus in pools[pool]:
            used = min(gpus.allocatable, capacity.used_on(name, f"{gpus.vendor}.com/gpu"))
            members[_state(node, capacity, plain_pods.get(gpu_type)), gpu_type, gpus.allocatable, used].append(name)
    groups, names_left = [], MOST_NAMES
    for key in sorted(members, key=lambda key: (list(NodeState).index(key[0]), key))[:MOST_GROUPS]:
        (state, gpu_type, size, used), names = key, tuple(sorted(members[key])[:names_left])
        groups.append(NodeGroup(gpu_type, state, size, used, len(members[key]), names))
        names_left -= len(names)
    return tuple(groups)


def _state(node: Node, capacity: ClusterCapacity, plain_pod: PodShape | None) -> NodeState:
    if not node.ready:
        return NodeState.LOST
    if node.name in capacity.nodes.avoided:
        return NodeState.AVOIDED
    if node.unschedulable:
        return NodeState.CORDONED
    if node.taints and plain_pod and plain_pod.untolerated(node):
        return NodeState.TAINTED
    return NodeState.RESERVED if capacity.is_reserved(node.name) else NodeState.READY
