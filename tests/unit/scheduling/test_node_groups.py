"""The nodes as a cluster's status tells of them."""

import json

import pytest

from fournos.core.pods.shapes import shape_of
from fournos.core.scheduling.capacity import ClusterCapacity, NodeReservation, Nodes
from fournos.core.scheduling.node_groups import MOST_NAMES, node_groups
from hearth.api import NodeGroup
from hearth.inventory.nodes import Node, Taint
from tests.unit.snapshots import cases, launched

GPU, H100 = "nvidia.com/gpu", {"nvidia.com/gpu.product": "NVIDIA-H100-80GB-HBM3"}
PLAIN_PODS = {"h100": shape_of({"containers": [{"resources": {"limits": {GPU: 1}}}]})}


def node(name, **more):
    return Node(name, **{"labels": H100, "allocatable": {GPU: 8}} | more)


def groups(*nodes, avoided=(), used=None):
    room = ClusterCapacity(
        Nodes({each.name: each for each in nodes}, frozenset(avoided)),
        {name: {GPU: count} for name, count in (used or {}).items()},
    )
    return node_groups(room, PLAIN_PODS)


@pytest.mark.parametrize(
    ("fields", "avoided", "state"),
    cases(
        ready=({}, (), "Ready"),
        lost_and_avoided=({"ready": False}, ("a",), "Lost"),
        avoided_and_cordoned=({"unschedulable": True}, ("a",), "Avoided"),
        cordoned=({"unschedulable": True}, (), "Cordoned"),
        tainted=({"taints": (Taint("maintenance"),)}, (), "Tainted"),
        the_usual_gpu_taint=({"taints": (Taint(GPU),)}, (), "Ready"),
    ),
)
def test_a_nodes_state(fields, avoided, state):
    assert groups(node("a", **fields), avoided=avoided) == (NodeGroup("h100", state, 8, 0, 1, ("a",)),)


def test_the_node_that_is_kept_for_a_waiting_job_is_reserved():
    reservation = NodeReservation(launched().rank, ((PLAIN_PODS["h100"], 8),))
    found = node_groups(
        ClusterCapacity(Nodes({name: node(name) for name in "ab"}), reservation=reservation), PLAIN_PODS
    )
    assert [(each.state, each.names) for each in found] == [("Reserved", ("a",)), ("Ready", ("b",))]


def test_equally_busy_nodes_are_one_group_and_nodes_without_gpus_are_none():
    found = groups(node("c"), node("b"), node("a"), Node("cpu"), used={"b": 3})
    assert [(each.used, each.count, each.names) for each in found] == [(0, 2, ("a", "c")), (3, 1, ("b",))]


def test_5000_nodes_are_all_counted_in_a_small_status_that_names_the_lost_one():
    nodes = [node(f"gpu-node-{index:04}.example.internal") for index in range(4999)]
    found = groups(*nodes, node("z", ready=False), used={each.name: index % 9 for index, each in enumerate(nodes)})
    assert (sum(each.count for each in found), sum(len(each.names) for each in found)) == (5000, MOST_NAMES)
    assert found[0].names == ("z",)
    assert len(json.dumps([each.to_json() for each in found])) < 6000
