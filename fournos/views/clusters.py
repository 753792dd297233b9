"""A cluster as a row."""

from datetime import datetime

from fournos.core.accounting.usage import GpuUsage
from fournos.views.cells import SHORT, Cell, Row, Tone, cell, counted, span
from fournos.views.liveness import old_reading
from hearth.api import GPU_DISCOVERED, HEALTHY, OFFBOARDING, Cluster, ClusterSpec, ClusterStatus, Health
from hearth.objects import Unreadable

_MOST_NODES = 5


def health_cell(health: Health) -> Cell:
    return cell(health, {Health.HEALTHY: Tone.GOOD, Health.QUARANTINED: Tone.BAD}.get(health, Tone.WARNING))


def health_message(cluster: Cluster) -> str | None:
    """Why it takes no work, if it takes none."""
    if cluster.meta.deleting:
        return cluster.status.condition(OFFBOARDING).message or "Being removed"
    return None if cluster.status.health is Health.HEALTHY else cluster.status.condition(HEALTHY).message


def node_notes(status: ClusterStatus, now: datetime) -> list[str]:
    """The nodes whose GPUs are out of the quota, and those that one team keeps off."""
    lost = [f"{node.name} ({span(now - node.since)} ago)" for node in status.lost_nodes]
    avoided = [
        f"{node.name} ({node.reason}, {span(node.until - now)} left)" if node.until else f"{node.name} ({node.message})"
        for node in status.avoided_nodes
        if node.is_avoided(now)
    ]
    suspect = [
        f"{node.name} (by {node.team}, {span(node.avoided_until - now)} left)"
        for node in status.suspect_nodes
        if node.avoided_until and now < node.avoided_until
    ]
    return [
        f"{counted(count, 'node')} {state}: {', '.join(nodes[:_MOST_NODES])}{', ...' * (count > _MOST_NODES)}"
        for state, nodes, count in (
            ("lost", lost, status.lost_node_count),
            ("avoided", avoided, len(avoided)),
            ("avoided by a team after hardware errors", suspect, len(suspect)),
        )
        if nodes
    ]


def cluster_row(
    cluster: Cluster | Unreadable, usage: GpuUsage | None, now: datetime, silent_since: datetime | None = None
) -> Row:
    """`usage` is None for someone who may not see it. `silent_since` is set while no daemon probes the cluster."""
    if isinstance(cluster, Unreadable):
        blank = cluster_row(Cluster(cluster.meta, ClusterSpec(), ClusterStatus()), None, now)
        return {**blank, "HEALTH": cell("Unreadable", Tone.BAD), "MESSAGE": cell(cluster.reason)}
    name, status = cluster.meta.name, cluster.status
    total = {gpus.short_name: gpus.count for gpus in status.gpus}
    used = free = largest = "?"
    if usage:
        used = ",".join(str(usage.used(name, gpu_type)) for gpu_type in total) or str(usage.total_used(name))
        free = ",".join(str(usage.free(cluster, gpu_type)) for gpu_type in total)
        sizes = (usage.largest_pod(cluster, gpu_type) for gpu_type in total)
        largest = ",".join("?" if size is None else str(size) for size in sizes)
    health, notes = status.health, [health_message(cluster), _old_inventory(status, now), *node_notes(status, now)]
    if silent_since:
        notes.insert(0, f"It was {health} {span(now - silent_since)} ago, when the daemon last ran")
        health, free, largest = Health.UNKNOWN, "?", "?"
    return {
        "NAME": cell(name),
        "HEALTH": health_cell(health),
        "GPUS": cell(",".join(f"{count}x{gpu_type}" for gpu_type, count in total.items())),
        "USED": cell(used),
        "FREE": cell(free),
        "LARGEST-POD": cell(largest),
        "LOCK": cell(_lock(cluster, usage, now), most=SHORT),
        "MESSAGE": cell("; ".join(filter(None, notes))),
    }


def _old_inventory(status: ClusterStatus, now: datetime) -> str | None:
    found = status.condition(GPU_DISCOVERED)
    if found.status != "False" or status.liveness.in_quarantine or not status.hardware:
        return None
    return old_reading("Its GPU figures", found.last_transition_time or now, found.message, now)


def _lock(cluster: Cluster, usage: GpuUsage | None, now: datetime) -> str | None:
    status = cluster.status
    if status.locked:
        left = f" ({span(status.lock_expires_at - now)} left)" if status.lock_expires_at else ""
        return f"{status.lock_owner or cluster.spec.owner}{left}"
    if cluster.lock_waits:
        return f"{cluster.spec.owner} (waiting)"
    holder, team = (usage.holder(cluster.meta.name), usage.holding_team(cluster.meta.name)) if usage else (None, None)
    return f"job/{holder}" if holder else team and f"team/{team}"
