"""What one node's labels and resources say about its GPUs."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from hearth.inventory import gpu_memory
from hearth.inventory.nodes import Node

Label = tuple[str, str]

# For each vendor, the labels that may name the model or its memory. The first that a node has counts.
PRODUCT_LABELS = {
    "nvidia": ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator"),
    "amd": ("amd.com/gpu.product-name", "beta.amd.com/gpu.product-name", "amd.com/gpu.product"),
}
_KARPENTER_MEMORY = ("karpenter.k8s.aws/instance-gpu-memory", "eks.amazonaws.com/instance-gpu-memory")
_MEMORY_LABELS = {
    "nvidia": ("nvidia.com/gpu.memory", *_KARPENTER_MEMORY),
    "amd": ("amd.com/gpu.vram", "beta.amd.com/gpu.vram", *_KARPENTER_MEMORY),
}
# Karpenter has one label for every vendor's models, and another for the vendor.
_KARPENTER_LABELS = {
    "karpenter.k8s.aws/instance-gpu-name": "karpenter.k8s.aws/instance-gpu-manufacturer",
    "eks.amazonaws.com/instance-gpu-name": "eks.amazonaws.com/instance-gpu-manufacturer",
    "karpenter.azure.com/sku-gpu-name": "karpenter.azure.com/sku-gpu-manufacturer",
}
# Labels that mark a node's GPUs as slices or shares when its product label does not, and their harmless values.
_MIG_SIZE = "cloud.google.com/gke-gpu-partition-size"
_AMD_PARTITION = "amd.com/compute-memory-partition"
_DIVIDERS = {
    _MIG_SIZE: re.compile(""),
    _AMD_PARTITION: re.compile("|spx.*", re.IGNORECASE),
    "cloud.google.com/gke-gpu-sharing-strategy": re.compile("|none"),
    "nvidia.com/gpu.replicas": re.compile("|0|1"),
}
# MPS limits each share to an equal part of the card's memory. Time-slicing limits nothing.
# The labels that name the way of sharing, each with the one that counts the shares.
_SHARING_LABELS = {
    "nvidia.com/gpu.sharing-strategy": "nvidia.com/gpu.replicas",
    "cloud.google.com/gke-gpu-sharing-strategy": "cloud.google.com/gke-max-shared-clients-per-gpu",
}
# Slices and shares under resource names of their own, which our pods do not ask for.
_OTHER_RESOURCES = {
    "nvidia": re.compile(r"nvidia\.com/(mig-.*|.*\.shared)"),
    "amd": re.compile(r"amd\.com/.px_nps\d"),
}
_BRANDS = {"nvidia", "tesla", "geforce", "quadro", "amd", "instinct", "radeon"}
# After the model number, these name another chip or a vGPU share. Memory size and form factor do not.
_VARIANT = re.compile(r"ti|super|ada|sff|xtx?|d|\d+[abcq]")


@dataclass(frozen=True, slots=True)
class NodeGpus:
    """One node's GPUs of one vendor. Alike nodes give equal values."""

    vendor: str
    label: str
    product: str
    # Those that the node has.
    dividers: tuple[Label, ...]
    memory_labels: tuple[Label, ...]
    other_resources: tuple[str, ...]
    allocatable: int
    in_service: bool

    @property
    def usable(self) -> int:
        return self.allocatable if self.in_service else 0

    @property
    def divided_by(self) -> dict[str, str]:
        return {key: value for key, value in self.dividers if not _DIVIDERS[key].fullmatch(value)}

    @property
    def gpu_type(self) -> str | None:
        if not (name := short_name(self._full_product) if self.product else None):
            return None
        return name + re.sub(r"_.*|[^a-z0-9]", "", self.divided_by.get(_AMD_PARTITION, "").lower())

    @property
    def memory_gb(self) -> int | None:
        """What a pod that asks for one GPU may use."""
        whole = self._device_memory_gb
        for strategy, count in _SHARING_LABELS.items():
            if whole and self.value_of(strategy).lower() == "mps":
                shares = self.value_of(count)
                return (whole // max(int(shares), 1) or None) if shares.isdecimal() else None
        return whole

    @property
    def _device_memory_gb(self) -> int | None:
        product = self._full_product
        # The labels of a divided card may give the memory of all of it.
        if "mig" in product.lower():
            return gpu_memory.named(product)
        if _AMD_PARTITION in self.divided_by:
            return None
        sizes = (gpu_memory.reported(self.value_of(key)) for key in _MEMORY_LABELS[self.vendor])
        reported = next(filter(None, sizes), None)
        return reported or gpu_memory.named(product) or gpu_memory.of_model(short_name(product).removesuffix("shared"))

    def value_of(self, key: str) -> str:
        return dict(self.dividers + self.memory_labels).get(key, "")

    @property
    def _full_product(self) -> str:
        product, lowered, divided_by = self.product, self.product.lower(), self.divided_by
        if _MIG_SIZE in divided_by and "mig" not in lowered:
            product = f"{product}-MIG-{divided_by[_MIG_SIZE]}"
        if divided_by.keys() - {_MIG_SIZE, _AMD_PARTITION} and "shared" not in lowered:
            product = f"{product}-SHARED"
        return product


def short_name(product: str) -> str:
    """The type that jobs ask for: `NVIDIA-A100-SXM4-80GB` is `a100`, `Tesla-T4-SHARED` is `t4shared`."""
    words = [word for word in re.findall(r"[a-z0-9]+", product.lower()) if word not in _BRANDS]
    cut = next((index for index, word in enumerate(words) if word in ("mig", "shared")), len(words))
    card, portion = words[:cut], words[cut:]
    number = next((index for index, word in enumerate(card) if re.search(r"\d", word)), len(card))
    return "".join([*card[: number + 1], *filter(_VARIANT.fullmatch, card[number + 1 :]), *portion])


def type_named_by(labels: Mapping[str, str]) -> str | None:
    """The type of a node with these labels, for a pod that selects them."""
    dividers = tuple((key, labels[key]) for key in _DIVIDERS if key in labels)
    for vendor in PRODUCT_LABELS:
        if label := _product_label(labels, vendor):
            return NodeGpus(vendor, label, labels[label], dividers, (), (), 0, False).gpu_type
    return None


def read_node(node: Node, *, avoided: bool = False) -> list[NodeGpus]:
    """A node that is not Ready, cordoned or avoided still shows its type, with no usable GPU."""
    labels, in_service = node.pool_labels, node.ready and not node.unschedulable and not avoided
    found = []
    for vendor, is_other in _OTHER_RESOURCES.items():
        label, count = _product_label(labels, vendor), int(node.allocatable.get(f"{vendor}.com/gpu", 0))
        others = tuple(name for name in filter(is_other.fullmatch, node.allocatable) if node.allocatable[name])
        if label or count or others or labels.get(f"{vendor}.com/gpu.present") == "true":
            dividers = tuple([(key, labels[key]) for key in _DIVIDERS if key in labels])
            sizing = (*_MEMORY_LABELS[vendor], *_SHARING_LABELS, *_SHARING_LABELS.values())
            memory = tuple([(key, labels[key]) for key in sizing if key in labels])
            found.append(NodeGpus(vendor, label, labels.get(label, ""), dividers, memory, others, count, in_service))
    return found


def usual_vendor(gpu_type: str) -> str:
    """Going by the type's name alone, for GPUs that no node has shown yet."""
    return "amd" if re.match(r"mi\d", gpu_type) else "nvidia"


def _product_label(labels: Mapping[str, str], vendor: str) -> str:
    for key in filter(labels.get, PRODUCT_LABELS[vendor]):
        return key
    named = filter(labels.get, _KARPENTER_LABELS)
    return next((key for key in named if labels.get(_KARPENTER_LABELS[key], "nvidia").lower() == vendor), "")
