"""How long one fit of 512 workers and a launcher takes on 5,000 nodes. It needs no control plane."""

import statistics
import time

from benchmarks.rig import report
from fournos.core.pods.shapes import REQUIRED, shape_of
from fournos.core.scheduling.fit import NodeSet, Placement, fit
from hearth.inventory.nodes import HOSTNAME_LABEL, NodeParser

GPU, PRODUCT = "nvidia.com/gpu", "nvidia.com/gpu.product"
NODES, WORKERS, ROUNDS, TARGET_MS = 5000, 512, 21, 50


def nodes(alike):
    """Nodes that are not alike each have a label and a memory size of their own, and so share nothing."""
    parse = NodeParser()
    for index in range(NODES):
        own = 0 if alike else index
        labels = {f"feature-{number}": "true" for number in range(60)} | {PRODUCT: "H100", "id": str(own)}
        allocatable = {GPU: "8", "cpu": "96", "memory": f"{2**30 - own}Ki", "pods": "110", "rdma/ib": "8"}
        metadata = {"name": f"node-{index}", "uid": "", "creationTimestamp": "2026-01-01T00:00:00Z"}
        yield parse(
            {
                "metadata": metadata | {"labels": labels | {HOSTNAME_LABEL: metadata["name"]}},
                "spec": {"taints": [{"key": GPU, "effect": "NoSchedule"}]},
                "status": {"allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]},
            }
        )


def gang():
    term = {"matchExpressions": [{"key": PRODUCT, "operator": "In", "values": ["H100"]}]}
    tolerant = {"tolerations": [{"key": GPU, "operator": "Exists"}]}
    worker = {
        "containers": [{"resources": {"limits": {GPU: 8, "cpu": 64, "memory": "512Gi", "rdma/ib": 1}}}],
        "affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [term]}}},
    }
    launcher = {"containers": [{"resources": {"limits": {"cpu": 2}}}]}
    return [(shape_of(launcher | tolerant), 1), (shape_of(worker | tolerant), WORKERS)]


def fits():
    pods, alike, different = gang(), list(nodes(alike=True)), list(nodes(alike=False))
    busy = {node.name: {GPU: 1 + index % 7, "cpu": index % 30, "pods": 9} for index, node in enumerate(alike)}
    cases = {
        "idle": (alike, {}, True),
        "all different, nine in ten in use": (different, dict(list(busy.items())[WORKERS:]), True),
        "all in use, so that it does not fit": (alike, busy, False),
    }
    for title, (fleet, used, expected) in cases.items():
        times = []
        for _ in range(ROUNDS):
            start = time.process_time()
            result = fit(pods, NodeSet(fleet), used)
            times.append((time.process_time() - start) * 1000)
        assert isinstance(result, Placement) == expected
        median = statistics.median(times)
        what = f"One fit of {WORKERS} pods on {NODES:,} nodes: {title}"
        report(what, f"{median:.0f} ms", f"{TARGET_MS} ms", median < TARGET_MS)
