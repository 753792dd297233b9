"""From a cluster's nodes and autoscaled pools to its GPUs by type."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

from hearth.api import GPU_DISCOVERED, AutoscaledPool, ClusterStatus, Gpus, GpuSize, Inventory, LostNode
from hearth.inventory import gpu_memory
from hearth.inventory.node_gpus import NodeGpus, read_node, usual_vendor
from hearth.inventory.nodes import Node
from hearth.objects import listing, with_condition

LOST_NODES_SHOWN = 20


@dataclass(frozen=True, slots=True)
class _Group:
    """Alike nodes, or one autoscaled pool."""

    gpu_type: str
    vendor: str
    model: str
    memory_gb: int | None
    count: int
    node_count: int
    per_node: int
    selector: dict[str, str]
    # Also tells it from cards of the same name with another size.
    exact_selector: dict[str, str]


def report(
    status: ClusterStatus, nodes: Iterable[Node], pools: Sequence[AutoscaledPool], now: datetime
) -> ClusterStatus:
    """The status with what these nodes and pools offer, and with the nodes that are lost."""
    avoided, lost = status.avoided(now), []
    # Thousands of nodes come in a few shapes.
    fixed: Counter[NodeGpus] = Counter()
    pooled: list[Counter[NodeGpus]] = [Counter() for _ in pools]
    for node in nodes:
        found = read_node(node, avoided=node.name in avoided)
        homes = [index for index, pool in enumerate(pools) if pool.selects(node.labels)] if found else []
        for gpus in found:
            if len(homes) > 1:
                homes.sort(key=lambda index: pools[index].gpu_type != gpus.gpu_type)
            (pooled[homes[0]] if homes else fixed)[gpus] += 1
        if found and node.not_ready_since:
            lost.append((node.not_ready_since, node.name))
    inventory = _add_up([*map(_pool_group, pools, pooled), *_fixed_groups(fixed)], status.hardware or Inventory())
    warning = "; ".join(_uncounted(fixed))
    return replace(
        status,
        hardware=inventory,
        gpu_summary=summary(inventory),
        lost_nodes=tuple(LostNode(name, since) for since, name in sorted(lost)[-LOST_NODES_SHOWN:]),
        lost_node_count=len(lost),
        conditions=with_condition(status.conditions, GPU_DISCOVERED, True, "Discovered", warning, now),
    )


def summary(inventory: Inventory) -> str:
    return ", ".join(f"{gpus.count}x {gpus.short_name.upper()}" for gpus in inventory.gpus if gpus.count)


def _pool_group(pool: AutoscaledPool, nodes: Counter[NodeGpus]) -> _Group:
    """It counts in full whatever state its nodes are in, because the autoscaler starts and replaces them."""
    is_amd = any(node.vendor == "amd" for node in nodes)
    seen = min(filter(None, (node.memory_gb for node in nodes)), default=None)
    return _Group(
        gpu_type=pool.gpu_type,
        vendor=pool.vendor or ("amd" if is_amd else usual_vendor(pool.gpu_type)),
        model=pool.gpu_type,
        memory_gb=pool.gpu_memory_gb or seen or gpu_memory.of_model(pool.gpu_type),
        count=max(pool.gpus_per_node * pool.max_nodes, sum(node.usable * alike for node, alike in nodes.items())),
        node_count=sum(alike for node, alike in nodes.items() if node.usable),
        per_node=max([pool.gpus_per_node, *(node.allocatable for node in nodes)]),
        selector=pool.node_selector,
        exact_selector=pool.node_selector,
    )


def _fixed_groups(nodes: Counter[NodeGpus]) -> list[_Group]:
    namesakes: dict[str, list[NodeGpus]] = defaultdict(list)
    for node in nodes:
        namesakes[node.product].append(node)
    groups = []
    for product, members in namesakes.items():
        dividing = sorted({key for node in members for key in node.divided_by})
        sizes_differ = len({node.memory_gb for node in members}) > 1
        sizing = sorted({key for node in members for key, _ in node.memory_labels}) if sizes_differ else []
        for node in members:
            if gpu_type := node.gpu_type:
                selector = {node.label: product} | {key: node.value_of(key) for key in dividing}
                group = _Group(
                    gpu_type=gpu_type,
                    vendor=node.vendor,
                    model=product,
                    memory_gb=node.memory_gb,
                    count=node.usable * nodes[node],
                    node_count=nodes[node] if node.usable else 0,
                    per_node=node.allocatable,
                    selector=selector,
                    exact_selector=selector | {key: node.value_of(key) for key in sizing},
                )
                groups.append(group)
    return sorted(groups, key=lambda group: list(group.exact_selector.items()))


def _add_up(groups: list[_Group], previous: Inventory) -> Inventory:
    """A type that has gone stays listed at zero, so that its jobs know what they lost."""
    result = {
        gpus.short_name: replace(gpus, count=0, node_count=0, sizes=_sizes([], gpus.sizes)) for gpus in previous.gpus
    }
    for gpu_type in {group.gpu_type for group in groups}:
        members, before = [group for group in groups if group.gpu_type == gpu_type], result.get(gpu_type, Gpus())
        count = sum(group.count for group in members)
        memories = [group.memory_gb or 0 for group in members]
        result[gpu_type] = Gpus(
            short_name=gpu_type,
            vendor=members[0].vendor,
            model=_commonest_model(members),
            count=count,
            node_count=sum(group.node_count for group in members),
            peak=max(count, before.peak),
            selectors=_distinct(group.selector for group in members),
            per_node=max(group.per_node for group in members) or before.per_node,
            least_memory_gb=min(memories) or None,
            sizes=_sizes(members, before.sizes),
        )
    gpus = tuple(result[gpu_type] for gpu_type in sorted(result))
    return Inventory(gpus=gpus, total_gpus=sum(entry.count for entry in gpus))


def _sizes(groups: list[_Group], previous: Iterable[GpuSize]) -> tuple[GpuSize, ...]:
    result = {size.memory_gb: replace(size, count=0, node_count=0) for size in previous}
    for memory_gb in filter(None, {group.memory_gb for group in groups}):
        members = [group for group in groups if group.memory_gb == memory_gb]
        count, before = sum(group.count for group in members), result.get(memory_gb, GpuSize(memory_gb))
        result[memory_gb] = GpuSize(
            memory_gb=memory_gb,
            count=count,
            node_count=sum(group.node_count for group in members),
            peak=max(count, before.peak),
            selectors=_distinct(group.exact_selector for group in members),
            per_node=max(group.per_node for group in members) or before.per_node,
        )
    return tuple(result[memory_gb] for memory_gb in sorted(result))


def _commonest_model(groups: list[_Group]) -> str:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[group.model] += group.count
    return counts.most_common(1)[0][0]


def _distinct(selectors: Iterable[dict[str, str]]) -> tuple[dict[str, str], ...]:
    return tuple({frozenset(selector.items()): selector for selector in selectors}.values())


def _uncounted(nodes: Counter[NodeGpus]) -> Iterator[str]:
    """The GPUs that we see and cannot count."""
    serving = {node: alike for node, alike in nodes.items() if node.in_service}
    if unnamed := sum(node.usable * alike for node, alike in serving.items() if not node.gpu_type):
        yield f"{unnamed} GPUs are left out because their nodes have no product label"
    if others := {resource for node in serving for resource in node.other_resources}:
        yield f"GPUs that are offered as {listing(others)} are left out"
    if idle := sum(alike for node, alike in serving.items() if not node.allocatable and not node.other_resources):
        yield (
            f"{idle} GPU node{'s are' if idle > 1 else ' is'} left out for offering no nvidia.com/gpu or amd.com/gpu: "
            "the device plugin does not run there, or the GPUs are offered only through DRA"
        )
