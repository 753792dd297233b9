"""Pods on nodes that have stopped answering, or soon will. Their status is frozen, so the node speaks for them."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime

from fournos.api import Cause
from fournos.core.observation import Failure, Member, Observation, State
from hearth.inventory.nodes import Node

# A node that has been deleted will not come back, so there is nothing to wait for.
DELETED = datetime(1970, 1, 1, tzinfo=UTC)


def with_node(member: Member, nodes: Mapping[str, Node] | None) -> Member:
    """A deleted pod on a dead node is written off: should the kubelet return, it kills it. That is no proof yet."""
    node = nodes.get(member.node) if nodes else None
    if nodes is None or not member.node or (node and node.ready):
        return member
    since = (node.not_ready_since if node else None) or DELETED
    return replace(member, node_down_since=since, live=member.live and not member.terminating)


def stranded(seen: Observation) -> Member | None:
    """The member with unfinished work whose node has been down the longest."""
    down = [each for each in seen.members if each.node_down_since and each.state is not State.SUCCEEDED]
    return min(down, key=lambda each: each.node_down_since or DELETED, default=None)


def loss_of(member: Member, state: str = "") -> Failure:
    state = state or ("has been deleted" if member.node_down_since == DELETED else "is not Ready")
    message = f"The {member.role} {member.name} was lost: its node {member.node} {state}"
    return Failure(Cause.NODE_LOST, message, member.node, node_at_fault=True, pod=member.name)


def termination_notice(seen: Observation) -> Failure | None:
    """Karpenter does not evict our pods, not even for a spot notice. Stopping them lets the program save in time."""
    for member in seen.members if seen.nodes else ():
        if member.live and (node := (seen.nodes or {}).get(member.node)) and node.has_termination_notice:
            message = f"The node {node.name} of the {member.role} {member.name} is about to be taken away"
            return Failure(Cause.NODE_SHUTDOWN, message, node.name)
    return None
