"""Simulated nodes: Node objects with GPUs, and no machine behind them."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from fournos.sandbox.ports import LOOPBACK
from hearth.kube.client import Client
from hearth.kube.resources import NODES
from hearth.objects import Json, timestamp

READY = {"type": "Ready", "status": "True", "reason": "KubeletReady", "message": "the kubelet is simulated"}


async def add_nodes(
    client: Client,
    names_prefix: str,
    product: str = "NVIDIA-H100-80GB-HBM3",
    gpus: int = 8,
    count: int = 1,
    *,
    cpu: str = "96",
    memory: str = "1Ti",
    pods: int = 110,
    labels: Mapping[str, str] | None = None,
    taints: Sequence[Json] = (),
) -> list[Json]:
    """Create the Ready nodes `<names_prefix>-0`, `<names_prefix>-1` and so on."""
    resources = {"cpu": cpu, "memory": memory, "ephemeral-storage": "10Ti", "pods": pods, "nvidia.com/gpu": gpus}
    status = {
        "capacity": resources,
        "allocatable": resources,
        "conditions": [READY | {"lastTransitionTime": timestamp(datetime.now(UTC))}],
        "addresses": [{"type": "InternalIP", "address": LOOPBACK}],
        "nodeInfo": {"kubeletVersion": "simulated"},
    }
    shared = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/os": "linux",
        "nvidia.com/gpu.product": product,
        "sandbox.fournos.dev/simulated": "true",
        **(labels or {}),
    }

    def node(name: str) -> Json:
        metadata = {"name": name, "labels": shared | {"kubernetes.io/hostname": name}}
        return {"metadata": metadata, "spec": {"taints": list(taints)}, "status": status}

    return [await client.create(NODES, node(f"{names_prefix}-{index}")) for index in range(count)]
