from dataclasses import replace

import pytest

from hearth.api import GPU_DISCOVERED, AutoscaledPool, AvoidedNode, ClusterStatus, Gpus
from hearth.inventory.discovery import report, summary
from hearth.inventory.node_gpus import short_name
from hearth.inventory.nodes import NodeParser
from tests.unit.snapshots import NOW, ago

PRODUCT, GKE = "nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"
MEMORY, AWS, AWS_MEMORY = (
    "nvidia.com/gpu.memory",
    "karpenter.k8s.aws/instance-gpu-name",
    "karpenter.k8s.aws/instance-gpu-memory",
)
MI300X, PARTITION = {"amd.com/gpu.product-name": "AMD_Instinct_MI300X_OAM"}, "amd.com/compute-memory-partition"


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


def inventory(*nodes, previous=None, pools=()):
    return report(ClusterStatus(hardware=previous), nodes, pools, NOW).hardware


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
        ([node({AWS: "a10g"}, 4), node({AWS: "a10g", PRODUCT: "NVIDIA-A10G"}, 4)], "8x A10G"),
        ([node({"karpenter.azure.com/sku-gpu-name": "A100"})], "8x A100"),
        (
            [node({AWS: "radeon-pro-v520", "karpenter.k8s.aws/instance-gpu-manufacturer": "amd"}, 1, "amd.com/gpu")],
            "1x PROV520",
        ),
        ([node({"amd.com/gpu.product": "AMD-Instinct-MI300X"}, 8, "amd.com/gpu")], "8x MI300X"),
        (
            [
                node(MI300X | {PARTITION: mode}, count, "amd.com/gpu")
                for mode, count in (("spx_nps1", 8), ("cpx_nps4", 64))
            ],
            "8x MI300X, 64x MI300XCPX",
        ),
    ],
    ids=[
        "summed",
        "unusable",
        "allocatable wins",
        "AMD and unlabelled",
        "time-sliced",
        "GKE MIG",
        "Karpenter on AWS",
        "Karpenter on Azure",
        "Karpenter with AMD",
        "the short AMD label",
        "partitioned AMD",
    ],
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
    status = report(ClusterStatus(avoided_nodes=avoided), nodes, (), NOW)
    assert (status.gpu_summary, status.lost_node_count) == ("16x T4", 30)
    assert {each.name for each in status.lost_nodes} == {f"lost-{age}" for age in range(20)}


def shared_a100(strategy, replicas):
    sharing = {"nvidia.com/gpu.sharing-strategy": strategy, "nvidia.com/gpu.replicas": replicas}
    return {PRODUCT: "NVIDIA-A100-SXM4-80GB-SHARED", MEMORY: "81920"} | sharing


def test_a_job_that_needs_the_whole_memory_keeps_off_mps_shares_of_the_same_card():
    sliced = shared_a100("time-slicing", "8")
    [gpus] = inventory(node(shared_a100("mps", "8")), node(sliced)).gpus
    assert gpus.at_least(40).selectors == (sliced,)


def test_whole_amd_cards_are_told_from_partitioned_ones():
    found = inventory(*(node(MI300X | {PARTITION: mode}, 8, "amd.com/gpu") for mode in ("spx_nps1", "cpx_nps4")))
    assert found.of_type("mi300x").selectors == (MI300X | {PARTITION: "spx_nps1"},)
    assert [gpus.least_memory_gb for gpus in found.gpus] == [192, None]


@pytest.mark.parametrize(
    ("labels", "sold"),
    [
        *(
            pytest.param({PRODUCT: product, MEMORY: str(mib)}, sold, id=f"{product} with {mib} MiB")
            for product, mib, sold in [
                ("NVIDIA-GeForce-RTX-2080-Ti", 11264, 11),
                ("Tesla-T4", 15360, 16),
                ("Tesla-T4", 15109, 16),
                ("NVIDIA-L4", 23034, 24),
                ("Tesla-V100-SXM2-32GB", 32510, 32),
                ("A100-SXM4-40GB", 40536, 40),
                ("NVIDIA-A100", 40960, 40),
                ("NVIDIA-L40S", 46068, 48),
                ("NVIDIA-RTX-A6000", 49140, 48),
                ("NVIDIA-A100", 81920, 80),
                ("NVIDIA-H100-PCIe", 81559, 80),
                ("NVIDIA-H100-NVL", 95830, 94),
                ("NVIDIA-GH200-480GB", 97871, 96),
                ("NVIDIA-H200", 143771, 141),
                ("NVIDIA-B200", 183359, 180),
                ("NVIDIA-H100-80GB-HBM3-MIG-1g.10gb", 81559, 10),
            ]
        ),
        pytest.param({AWS: "l4", AWS_MEMORY: "22888"}, 24, id="Karpenter"),
        pytest.param({"amd.com/gpu.product-name": "MI355X", "amd.com/gpu.vram": "288G"}, 288, id="AMD"),
        pytest.param({GKE: "nvidia-a100-80gb"}, 80, id="by its name"),
        pytest.param({GKE: "nvidia-tesla-a100"}, 40, id="the least of its model"),
        pytest.param({PRODUCT: "NVIDIA-GH200-480GB"}, 96, id="not the processor's"),
        pytest.param({PRODUCT: "NVIDIA-A100-80GB-PCIe", MEMORY: "lots"}, 80, id="a label that is no number"),
        pytest.param({PRODUCT: "NVIDIA-Z9000"}, None, id="unknown"),
        pytest.param(shared_a100("mps", "8"), 10, id="MPS"),
        pytest.param(shared_a100("mps", "3"), 26, id="MPS, rounded down"),
        pytest.param(shared_a100("mps", "many"), None, id="MPS among an unknown number"),
        pytest.param(shared_a100("time-slicing", "8"), 80, id="time-sliced"),
        pytest.param(
            {
                GKE: "nvidia-l4",
                "cloud.google.com/gke-gpu-sharing-strategy": "mps",
                "cloud.google.com/gke-max-shared-clients-per-gpu": "4",
            },
            6,
            id="MPS on GKE",
        ),
    ],
)
def test_memory_is_as_the_card_is_sold(labels, sold):
    assert [gpus.least_memory_gb for gpus in inventory(node(labels)).gpus] == [sold]


SMALL, LARGE = {PRODUCT: "A100-SXM4-40GB"}, {PRODUCT: "NVIDIA-A100-80GB-PCIe"}


@pytest.mark.parametrize(
    ("gb", "expected"),
    [(40, (12, 12, 8, 40, (SMALL, LARGE))), (41, (4, 4, 2, 80, (LARGE,))), (81, (0, 0, 0, None, ()))],
    ids=["all", "the large ones", "none"],
)
def test_at_least(gb, expected):
    gpus = inventory(node(SMALL), node(LARGE, 2), node(LARGE, 2)).of_type("a100").at_least(gb)
    assert (gpus.count, gpus.peak, gpus.per_node, gpus.least_memory_gb, gpus.selectors) == expected


def test_sizes_with_one_name_are_told_apart_by_their_memory_label():
    small, large = ({AWS: "a100", AWS_MEMORY: mib} for mib in ("40960", "81920"))
    [gpus] = inventory(node(small), node(large)).gpus
    assert (gpus.selectors, gpus.at_least(80).selectors) == (({AWS: "a100"},), (large,))


def test_a_card_of_unknown_size_guarantees_nothing():
    [gpus] = inventory(node({PRODUCT: "Z9000"}), node({PRODUCT: "Z9000", MEMORY: "81559"}, 2)).gpus
    assert (gpus.least_memory_gb, gpus.at_least(1).count) == (None, 2)


@pytest.mark.parametrize("left", [[], [node(LARGE, 0, ready="False")]], ids=["deleted", "down"])
def test_memory_and_node_size_outlast_the_nodes(left):
    [gpus] = inventory(*left, previous=inventory(node(LARGE))).gpus
    assert (gpus.count, gpus.least_memory_gb, gpus.per_node, gpus.sizes[0].peak) == (0, 80, 8, 8)


def test_a_released_entry_opens_and_promises_no_memory():
    gpus = Gpus.parse({"shortName": "h100", "count": 8, "peak": 8, "selectors": [LARGE]})
    assert (gpus.count, gpus.least_memory_gb, gpus.at_least(1).count) == (8, None, 0)


IN_POOL, H100 = {"pool": "big"}, {PRODUCT: "NVIDIA-H100-80GB-HBM3"}
POOL = AutoscaledPool("h100", gpus_per_node=8, max_nodes=2, node_selector=IN_POOL)


@pytest.mark.parametrize(
    ("nodes", "count", "selectors"),
    [
        pytest.param([], 16, (IN_POOL,), id="no node"),
        pytest.param([node(IN_POOL | {AWS: "h100"}, 0, ready="False")], 16, (IN_POOL,), id="a node boots"),
        pytest.param([node(IN_POOL | H100), node(IN_POOL)], 16, (IN_POOL,), id="its nodes count once"),
        pytest.param([node(IN_POOL | {PRODUCT: "NVIDIA-H800"})], 16, (IN_POOL,), id="its word for the type stands"),
        pytest.param([node(IN_POOL | H100)] * 3, 24, (IN_POOL,), id="more nodes than it says"),
        pytest.param([node(H100, 4)], 20, (IN_POOL, H100), id="a fixed node beside it"),
    ],
)
def test_an_autoscaled_pool(nodes, count, selectors):
    status = report(ClusterStatus(), nodes, [POOL], NOW)
    [gpus] = status.hardware.gpus
    assert (gpus.count, gpus.selectors, gpus.per_node, gpus.least_memory_gb) == (count, selectors, 8, 80)
    assert not status.condition(GPU_DISCOVERED).message


def test_a_node_that_two_pools_select_belongs_to_that_of_its_type():
    found = inventory(node(IN_POOL | MI300X, 8, "amd.com/gpu"), pools=[POOL, replace(POOL, gpu_type="mi300x")])
    assert [(gpus.resource, gpus.node_count) for gpus in found.gpus] == [("nvidia.com/gpu", 0), ("amd.com/gpu", 1)]


@pytest.mark.parametrize(
    ("seen", "says"),
    [
        pytest.param(node({}), "8 GPUs are left out", id="no product label"),
        pytest.param(node(H100, 16, "nvidia.com/gpu.shared"), "nvidia.com/gpu.shared", id="renamed shares"),
        pytest.param(node(H100, 7, "nvidia.com/mig-1g.10gb"), "nvidia.com/mig-1g.10gb", id="mixed MIG"),
        pytest.param(node(MI300X, 64, "amd.com/cpx_nps4"), "amd.com/cpx_nps4", id="mixed AMD partitions"),
        pytest.param(node({"nvidia.com/gpu.present": "true"}, 64, "cpu"), "DRA", id="DRA only"),
    ],
)
def test_gpus_that_cannot_be_counted_are_warned_of(seen, says):
    status = report(ClusterStatus(), [seen], (), NOW)
    assert says in status.condition(GPU_DISCOVERED).message
    assert status.hardware.total_gpus == 0
