"""From a cluster's nodes to its GPUs by type."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from datetime import datetime

from hearth.api import GPU_DISCOVERED, ClusterStatus, Gpus, Inventory, LostNode
from hearth.core.nodes import Node
from hearth.objects import with_condition

LOST_NODES_SHOWN = 20

# For each vendor, the labels that may name the model. The first that a node has counts.
_PRODUCT_LABELS = {
    "nvidia": ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name"),
}
# Labels that mark a node's GPUs as slices or shares when its product label does not, and their harmless values.
_PARTITION = "cloud.google.com/gke-gpu-partition-size"
_DIVIDERS = {
    _PARTITION: ("",),
    "cloud.google.com/gke-gpu-sharing-strategy": ("", "none"),
    "nvidia.com/gpu.replicas": ("", "0", "1"),
}
_BRANDS = {"nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon"}
# After the model number, these name another chip or a vGPU share. Memory size and form factor do not.
_VARIANT = re.compile(r"ti|super|ada|sff|xtx?|d|\d+[abcq]")


@dataclass(frozen=True, slots=True)
class NodeGpus:
    """One node's GPUs of one vendor."""

    vendor: str
    label: str
    product: str
    # The values of _DIVIDERS' labels, in their order.
    divider_values: tuple[str, ...]
    usable: int

    @property
    def dividers(self) -> dict[str, str]:
        return dict(zip(_DIVIDERS, self.divider_values, strict=True))

    @property
    def divided_by(self) -> set[str]:
        return {key for key, harmless in _DIVIDERS.items() if self.dividers[key] not in harmless}

    @property
    def gpu_type(self) -> str:
        product, lowered = self.product, self.product.lower()
        if _PARTITION in self.divided_by and "mig" not in lowered:
            product = f"{product}-MIG-{self.dividers[_PARTITION]}"
        if self.divided_by - {_PARTITION} and "shared" not in lowered:
            product = f"{product}-SHARED"
        return short_name(product)


def short_name(product: str) -> str:
    """The type that jobs ask for: `NVIDIA-A100-SXM4-80GB` is `a100`, `Tesla-T4-SHARED` is `t4shared`."""
    words = [word for word in re.findall(r"[a-z0-9]+", product.lower()) if word not in _BRANDS]
    cut = next((index for index, word in enumerate(words) if word in ("mig", "shared")), len(words))
    card, portion = words[:cut], words[cut:]
    number = next((index for index, word in enumerate(card) if re.search(r"\d", word)), len(card))
    return "".join([*card[: number + 1], *filter(_VARIANT.fullmatch, card[number + 1 :]), *portion])


def read_node(node: Node, *, avoided: bool = False) -> list[NodeGpus]:
    """A node that is not Ready, cordoned or avoided still shows its type, with no usable GPU."""
    labels, usable = node.pool_labels, node.ready and not node.unschedulable and not avoided
    found = []
    for vendor, candidates in _PRODUCT_LABELS.items():
        label = next(filter(labels.get, candidates), "")
        count = int(node.allocatable.get(f"{vendor}.com/gpu", 0))
        if label or count:
            dividers = tuple([labels.get(key, "") for key in _DIVIDERS])
            found.append(NodeGpus(vendor, label, labels.get(label, ""), dividers, count if usable else 0))
    return found


def take_inventory(nodes: list[NodeGpus], previous: Inventory | None) -> Inventory:
    """Add the nodes up. A type that has gone stays listed at zero, so that its jobs know what they lost."""
    by_type: dict[str, list[NodeGpus]] = defaultdict(list)
    dividing: dict[str, set[str]] = defaultdict(set)
    # Thousands of nodes come in a few shapes.
    alike = Counter(nodes)
    for node in alike:
        if gpu_type := node.gpu_type if node.product else "":
            by_type[gpu_type].append(node)
            dividing[node.product] |= node.divided_by

    result = {gpus.short_name: replace(gpus, count=0, node_count=0) for gpus in (previous.gpus if previous else ())}
    for gpu_type, members in by_type.items():
        count = sum(node.usable * alike[node] for node in members)
        selectors = {
            ((node.label, node.product), *((key, node.dividers[key]) for key in sorted(dividing[node.product])))
            for node in members
        }
        result[gpu_type] = Gpus(
            short_name=gpu_type,
            vendor=members[0].vendor,
            model=Counter(sorted(node.product for node in members for _ in range(alike[node]))).most_common(1)[0][0],
            count=count,
            node_count=sum(alike[node] for node in members if node.usable),
            peak=max(count, result[gpu_type].peak if gpu_type in result else 0),
            selectors=tuple(map(dict, sorted(selectors))),
        )
    gpus = tuple(result[gpu_type] for gpu_type in sorted(result))
    return Inventory(gpus=gpus, total_gpus=sum(entry.count for entry in gpus))


def report(status: ClusterStatus, nodes: Iterable[Node], now: datetime) -> ClusterStatus:
    """The status with what these nodes offer, and with those that are lost."""
    avoided, found, lost = status.avoided(now), [], []
    for node in nodes:
        found += (gpus := read_node(node, avoided=node.name in avoided))
        if gpus and node.not_ready_since:
            lost.append((node.not_ready_since, node.name))
    inventory = take_inventory(found, status.hardware)
    unnamed = sum(gpus.usable for gpus in found if not gpus.product)
    message = f"{unnamed} GPUs are left out because their nodes have no product label" if unnamed else ""
    return replace(
        status,
        hardware=inventory,
        gpu_summary=summary(inventory),
        lost_nodes=tuple(LostNode(name, since) for since, name in sorted(lost)[-LOST_NODES_SHOWN:]),
        lost_node_count=len(lost),
        conditions=with_condition(status.conditions, GPU_DISCOVERED, True, "Discovered", message, now),
    )


def summary(inventory: Inventory) -> str:
    return ", ".join(f"{gpus.count}x {gpus.short_name.upper()}" for gpus in inventory.gpus if gpus.count)
