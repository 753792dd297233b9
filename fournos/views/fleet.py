"""The fleet as a picture: each cluster's nodes, and what each of their GPUs is doing."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum

from fournos.core.accounting.usage import GpuUsage
from fournos.views.cells import SHORT, Cell, Tone, cell, counted, span
from fournos.views.clusters import cluster_row
from hearth.api import Cluster, ClusterStatus, NodeGroup, NodeState
from hearth.objects import Unreadable, listing


class GpuState(StrEnum):
    USED = "used"
    FREE = "free"
    # Idle, and yet not to be had: on a node that takes no new job, beyond the quota, or on a locked cluster.
    CLOSED = "closed"
    AVOIDED = "avoided"
    LOST = "lost"


_IDLE = {NodeState.READY: GpuState.FREE, NodeState.AVOIDED: GpuState.AVOIDED, NodeState.LOST: GpuState.LOST}


@dataclass(frozen=True)
class NodeTile:
    """One named node, or `count` alike ones that the cluster's status has no names for."""

    name: str
    count: int
    gpus: dict[GpuState, int]
    note: str


@dataclass(frozen=True)
class GpuPool:
    """A cluster's GPUs of one type."""

    gpu_type: str
    model: str
    gpus: dict[GpuState, int]
    largest_pod: int | None
    nodes: list[NodeTile]


@dataclass(frozen=True)
class ClusterCard:
    name: str
    health: Cell
    # Its tone is the card's.
    message: Cell
    lock: str
    pools: list[GpuPool]


def cluster_card(
    cluster: Cluster | Unreadable, usage: GpuUsage, now: datetime, silent_since: datetime | None = None
) -> ClusterCard:
    """It says what the cluster's row in `fournos clusters` does."""
    row = cluster_row(cluster, usage, now, silent_since)
    health = row["HEALTH"]
    message, lock = ("" if row[key] == cell(None) else row[key].text for key in ("MESSAGE", "LOCK"))
    tone = Tone.WARNING if message and health.tone is Tone.GOOD else health.tone
    pools = [] if isinstance(cluster, Unreadable) else list(_pools(cluster, usage, now))
    return ClusterCard(cluster.meta.name, health, Cell(message, tone), lock, pools)


def total(parts: Iterable[dict[GpuState, int]]) -> dict[GpuState, int]:
    sums = Counter(dict.fromkeys(GpuState, 0))
    for part in parts:
        sums.update(part)
    return dict(sums)


def _pools(cluster: Cluster, usage: GpuUsage, now: datetime) -> Iterator[GpuPool]:
    status = cluster.status
    for offer in status.gpus:
        gpu_type, free = offer.short_name, usage.free(cluster, offer.short_name)
        groups = [group for group in status.node_groups or () if group.gpu_type == gpu_type]
        tiles = list(_limited_to(free, [tile for group in groups for tile in _tiles(group, status, now)]))
        gpus = total({state: count * tile.count for state, count in tile.gpus.items()} for tile in tiles)
        if not tiles:
            gpus[GpuState.USED] = usage.used(cluster.meta.name, gpu_type)
            gpus[GpuState.FREE] = max(0, offer.count - gpus[GpuState.USED])
        # The quota may allow fewer than the nodes have, or more if some are yet to boot.
        gpus[GpuState.CLOSED] += max(0, gpus[GpuState.FREE] - free)
        gpus[GpuState.FREE] = free
        if any(gpus.values()):
            # By name, so that a node keeps its place as it fills and empties.
            tiles.sort(key=lambda tile: (not tile.name, len(tile.name), tile.name))
            yield GpuPool(
                gpu_type, cell(offer.model, most=SHORT).text, gpus, usage.largest_pod(cluster, gpu_type), tiles
            )


def _limited_to(free: int, tiles: list[NodeTile]) -> Iterator[NodeTile]:
    """Closes the idle GPUs beyond those that a new job could have. The emptiest nodes keep theirs."""
    for tile in sorted(tiles, key=lambda tile: -tile.gpus.get(GpuState.FREE, 0)):
        if not (idle := tile.gpus.get(GpuState.FREE)):
            yield tile
            continue
        whole = min(tile.count, free // idle)
        part = free % idle if whole < tile.count else 0
        free -= whole * idle + part
        for count, left in ((whole, idle), (int(part > 0), part), (tile.count - whole - (part > 0), 0)):
            gpus = {**tile.gpus, GpuState.FREE: left} | ({GpuState.CLOSED: idle - left} if left < idle else {})
            note = tile.note + f"; a new job cannot have {idle - left} of its idle GPUs now" * (left < idle)
            if count:
                yield replace(tile, count=count, gpus=gpus, note=note)


def _tiles(group: NodeGroup, status: ClusterStatus, now: datetime) -> Iterator[NodeTile]:
    # A cluster that does not answer shows its nodes as they last were, which says nothing of now.
    is_cut_off = status.liveness.in_quarantine
    idle = GpuState.LOST if is_cut_off else _IDLE.get(group.state, GpuState.CLOSED)
    used = 0 if idle is GpuState.LOST else group.used
    gpus = {GpuState.USED: used, idle: group.gpus - used}
    for name in group.names:
        yield NodeTile(name, 1, gpus, "Its cluster is quarantined" if is_cut_off else _note(name, group, status, now))
    if rest := group.count - len(group.names):
        yield NodeTile("", rest, gpus, _note("", group, status, now))


def _note(name: str, group: NodeGroup, status: ClusterStatus, now: datetime) -> str:
    if group.state is NodeState.LOST:
        lost = next((node for node in status.lost_nodes if node.name == name), None)
        return f"Lost {span(now - lost.since)} ago" if lost else "Lost"
    avoided = next((node for node in status.avoided_nodes if node.name == name), None)
    if group.state is NodeState.AVOIDED and avoided:
        if not avoided.until:
            return f"Avoided. {avoided.message}"
        return f"Avoided for another {span(avoided.until - now)} ({avoided.reason})"
    state = "Reserved for a waiting job" if group.state is NodeState.RESERVED else group.state
    teams = [node.team for node in status.avoided_by_teams if node.name == name]
    suspect = f"; avoided by team {listing(teams)} after hardware errors" if teams else ""
    return f"{state}, {group.used} of {counted(group.gpus, 'GPU')} in use{suspect}"
