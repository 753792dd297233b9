"""Proof that an attempt's programs have stopped. It is what a StatefulSet accepts before it replaces a pod.

The kubelet's word is proof, and so is a machine that is off or has booted again. A pod that is absent, or was rejected,
has stopped once its node has stayed Ready for long enough to have killed it.
"""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import NamedTuple

from fournos.api import Cause, Fence, PodHost, Role
from fournos.core import startup
from fournos.core.failover import node_loss
from fournos.core.observation import Failure, Member, State
from fournos.core.snapshot import Snapshot
from hearth.inventory.nodes import Node

# Where a pod ran that was never seen on a node.
ANY_NODE = "*"


class Unconfirmed(NamedTuple):
    """A pod that its kubelet has not reported as stopped."""

    node: str
    boot_id: str | None = None
    # It is in the API, and has not finished.
    is_live: bool = False


def hosts(s: Snapshot) -> tuple[PodHost, ...] | None:
    """Where the gang's pods run, once all do. Stored, because a pod that is deleted by force no longer tells."""
    seen = s.observation
    if not (s.attempt.started_at and seen.reachable and len(seen.members) > s.traits.workers):
        return None
    known = seen.nodes or {}
    members = sorted(seen.members, key=_position)
    return tuple(
        PodHost(each.node, known[each.node].boot_id or None if each.node in known else None) for each in members
    )


def unconfirmed(s: Snapshot, fence: Fence) -> list[Unconfirmed]:
    """Of every pod that may have been created."""
    seen = s.observation
    members = {_position(each): each for each in seen.members}
    found = []
    for position in sorted({*range(max(s.job.workers_of(s.attempt) + 1, len(fence.hosts or ()))), *members}):
        role, member = Role.WORKER if position else Role.LAUNCHER, members.get(position)
        host = fence.hosts[position] if fence.hosts and position < len(fence.hosts) else PodHost(ANY_NODE)
        if member and not member.stopped:
            is_live = member.live or (member.terminating and member.node_down_since is not None)
            found.append(Unconfirmed(member.node or host.node, host.boot_id, is_live))
        elif not member and role in fence.requested and not _was_never_created(s, fence, role):
            found.append(Unconfirmed(host.node, host.boot_id))
    return found


def nodes_in_doubt(s: Snapshot, fence: Fence) -> dict[str, datetime | None]:
    """The nodes where a program may still run, each with the time at which that ends by itself, if it does."""
    pods = [each for each in unconfirmed(s, fence) if not _why_off(s, each)]
    if fence.unconfirmed_nodes and ANY_NODE not in fence.unconfirmed_nodes:
        # What was proven when the attempt was closed stays so, whatever has been forgotten since.
        named = [each for each in pods if each.node in fence.unconfirmed_nodes]
        is_forgotten = any(each.node == ANY_NODE for each in pods)
        others = map(Unconfirmed, fence.unconfirmed_nodes if is_forgotten else ())
        pods = named + [each for each in others if not _why_off(s, each)]
    live = {each.node for each in pods if each.is_live}
    times = {each.node: None if each.node in live else _killed_by(s, fence, each.node) for each in pods}
    if _was_only_rejected(s):
        times = {node: time for node, time in times.items() if node in live or node == ANY_NODE}
    return {node: time for node, time in times.items() if time is None or s.now < time}


def lost_cloud_nodes(s: Snapshot, fence: Fence) -> tuple[str, ...] | None:
    """Stored, because the deletion of such a Node is proof also if no daemon sees it happen."""
    known, stored = s.observation.nodes, fence.lost_cloud_nodes or ()
    if known is None:
        return fence.lost_cloud_nodes
    names = {*stored, *(each.node for each in unconfirmed(s, fence))}
    lost = (name for name in names if (node := known.get(name)) and node.has_provider_id and not node.ready)
    return tuple(sorted({*lost, *(name for name in stored if name not in known)})) or None


def machine_lost(s: Snapshot) -> Failure | None:
    """A machine that is off or has booted again will not bring its pod back, so nobody waits for it."""
    stored = (s.attempt.fence and s.attempt.fence.hosts) or ()
    for member in (each for each in s.observation.members if each.node and each.state is not State.SUCCEEDED):
        boot_id = stored[_position(member)].boot_id if _position(member) < len(stored) else None
        if state := _why_off(s, Unconfirmed(member.node, boot_id)):
            return replace(node_loss.loss_of(member, state), confirm_after=s.attempt.launched_at)
    return None


def _position(member: Member) -> int:
    return member.index + 1 if member.role is Role.WORKER else 0


def _was_never_created(s: Snapshot, fence: Fence, role: Role) -> bool:
    """Only the daemon that was to create a pod can know that it never did."""
    seen = s.observation
    return (
        seen.reachable and not seen.unanswered and fence.requested_by == s.daemon_id and role not in s.attempt.created
    )


def _was_only_rejected(s: Snapshot) -> bool:
    """A kubelet that restarts may reject a pod that runs. Here none was seen to begin, from its creation on."""
    attempt, seen = s.attempt, s.observation
    was_watched = attempt.fence is not None and attempt.fence.requested_by == s.daemon_id
    unreported = [each for each in seen.members if not each.stopped]
    are_rejected = all(each.failure and each.failure.cause is Cause.NODE_REJECTED for each in unreported)
    return was_watched and bool(unreported) and are_rejected and not startup.has_begun(s)


def _why_off(s: Snapshot, pod: Unconfirmed) -> str | None:
    seen = s.observation
    if (node := (seen.nodes or {}).get(pod.node)) is None:
        was_lost = seen.nodes is not None and s.attempt.fence and pod.node in (s.attempt.fence.lost_cloud_nodes or ())
        return "has been deleted" if was_lost or pod.node in seen.terminated_nodes else None
    # A kubelet that is back speaks for its pods itself, and might even start one.
    if pod.boot_id and node.boot_id not in ("", pod.boot_id) and not (pod.is_live and node.ready):
        return "has booted again"
    return "is off" if node.is_off else None


def _killed_by(s: Snapshot, fence: Fence, name: str) -> datetime | None:
    """A kubelet that is Ready hears of a deletion. The margin outlasts the time that Kubernetes takes to miss one."""
    seen, cluster = s.observation, s.fleet.cluster(s.attempt.cluster)
    if not (cluster.answers and seen.reachable and seen.nodes is not None and fence.deleted_at):
        return None
    if name == ANY_NODE:
        candidates = [each for each in seen.nodes.values() if _could_have_run(s, each, fence.deleted_at)]
    elif name in seen.nodes:
        candidates = [seen.nodes[name]]
    else:
        return None
    if not all(each.ready for each in candidates):
        return None
    back = [each.ready_since + s.timeouts.clock_skew for each in candidates if each.ready_since]
    # While its control plane is down, a cluster misses no node.
    recovered_at = cluster.recovered_at or fence.deleted_at
    return (
        max(fence.deleted_at, recovered_at, *back) + timedelta(seconds=fence.grace_seconds) + s.timeouts.kubelet_margin
    )


def _could_have_run(s: Snapshot, node: Node, deleted_at: datetime) -> bool:
    skew, down_since = s.timeouts.clock_skew, node.not_ready_since
    was_down_before = down_since and s.attempt.launched_at and down_since + skew < s.attempt.launched_at
    return not (node.is_off or was_down_before or (node.created and node.created > deleted_at + skew))
