from dataclasses import replace

import pytest

from hearth.api import AvoidedNode, ClusterStatus
from hearth.core.inventory import read_node, report, short_name, summary, take_inventory
from hearth.core.nodes import NodeParser
from tests.unit.snapshots import NOW, ago

PRODUCT, GKE = "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"


@pytest.mark.parametrize(
    ("gpu_type", "products"),
    [
        ("a100", ["NVIDIA-A100-SXM4-80GB", "A100-SXM4-40GB", "NVIDIA-A100-80GB-PCIe", "nvidia-tesla-a100"]),
        ("h100", ["NVIDIA-H100-80GB-HBM3", "nvidia-h100-80gb", "NVIDIA-H100-NVL"]),
        ("h200", ["NVIDIA-H200"]),
        ("gh200", ["NVIDIA-GH200-480GB"]),
        ("l40", ["NVIDIA-L40"]),
        ("l40s", ["NVIDIA-L40S"]),
        ("t4", ["Tesla-T4"]),
        ("t4shared", ["Tesla-T4-SHARED"]),
        ("h100mig1g10gb", ["NVIDIA-H100-80GB-HBM3-MIG-1g.10gb"]),
        ("a104q", ["NVIDIA-A10-4Q"]),
        ("rtx3090", ["NVIDIA-GeForce-RTX-3090"]),
        ("rtx3090ti", ["NVIDIA-GeForce-RTX-3090-Ti"]),
        ("rtx6000", ["Quadro-RTX-6000"]),
        ("rtx6000ada", ["NVIDIA-RTX-6000-Ada-Generation"]),
        ("mi300x", ["AMD_Instinct_MI300X_OAM"]),
        ("mi210", ["Instinct_MI210"]),
        ("z9000", ["NVIDIA-Z9000-SXM9-2TB"]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_short_names(gpu_type, products):
    assert set(map(short_name, products)) == {gpu_type}


def node(labels, count=8, resource="nvidia.com/gpu", ready="True", **spec):
    status = {"allocatable": {resource: str(count)}, "conditions": [{"type": "Ready", "status": ready}]}
    metadata = {"name": "n", "uid": "u", "creationTimestamp": "2026-01-01T00:00:00Z", "labels": labels}
    return NodeParser()({"metadata": metadata, "spec": spec, "status": status})


def inventory(*nodes, previous=None):
    return take_inventory([gpus for each in nodes for gpus in read_node(each)], previous)


@pytest.mark.parametrize(
    ("nodes", "expected"),
    [
        ([node({PRODUCT: "A100-SXM4-40GB"}), node({PRODUCT: "NVIDIA-A100-80GB-PCIe"}, 2)], "10x A100"),
        ([node({PRODUCT: "Tesla-T4"}, ready="Unknown"), node({PRODUCT: "Tesla-T4"}, unschedulable=True)], ""),
        ([node({PRODUCT: "NVIDIA-H200", "nvidia.com/gpu.count": "8"}, 6)], "6x H200"),
        (
            [node({"amd.com/gpu.product-name": "Instinct_MI210"}, 4, "amd.com/gpu"), node({}), node({}, 64, "cpu")],
            "4x MI210",
        ),
        ([node({PRODUCT: "Tesla-T4", "nvidia.com/gpu.replicas": "4"})], "8x T4SHARED"),
        ([node({GKE: "nvidia-h100-80gb", "cloud.google.com/gke-gpu-partition-size": "1g.10gb"})], "8x H100MIG1G10GB"),
    ],
    ids=["summed", "unusable", "allocatable wins", "AMD and unlabelled", "time-sliced", "GKE MIG"],
)
def test_counts(nodes, expected):
    assert summary(inventory(*nodes)) == expected


def test_whole_cards_are_told_from_shares_with_the_same_product_label():
    sharing = "cloud.google.com/gke-gpu-sharing-strategy"
    found = inventory(node({GKE: "nvidia-l4"}), node({GKE: "nvidia-l4", sharing: "time-sharing"}))
    assert found.of_type("l4").selectors == ({GKE: "nvidia-l4", sharing: ""},)
    assert found.of_type("l4shared").selectors == ({GKE: "nvidia-l4", sharing: "time-sharing"},)


def test_a_type_that_has_gone_remembers_what_it_had():
    [gpus] = inventory(previous=inventory(node({PRODUCT: "Tesla-T4"}))).gpus
    assert (gpus.short_name, gpus.count, gpus.peak) == ("t4", 0, 8)


def test_lost_and_avoided_nodes_leave_the_count_and_only_the_latest_lost_ones_are_named():
    t4 = node({PRODUCT: "Tesla-T4"})
    lost = [replace(t4, name=f"lost-{age}", ready=False, not_ready_since=ago(age)) for age in range(30)]
    nodes = [*lost, node({}, 64, "cpu", ready="False"), *(replace(t4, name=name) for name in ("good", "bad", "over"))]
    avoided = AvoidedNode("bad", "NodeRejected", ago(-1)), AvoidedNode("over", "NodeRejected", NOW)
    status = report(ClusterStatus(avoided_nodes=avoided), nodes, NOW)
    assert (status.gpu_summary, status.lost_node_count) == ("16x T4", 30)
    assert {each.name for each in status.lost_nodes} == {f"lost-{age}" for age in range(20)}
