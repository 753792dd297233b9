"""Pods on nodes that have stopped answering. Their status is frozen, so the node has to speak for them."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from datetime import UTC, datetime

from fournos.api import Cause
from fournos.core.observation import Failure, Member, Observation, State
from hearth.core.nodes import Node

# A node that has been deleted will not come back, so there is nothing to wait for.
DELETED = datetime(1970, 1, 1, tzinfo=UTC)


def with_node(member: Member, nodes: Mapping[str, Node] | None, now: datetime) -> Member:
    """A pod on a dead node is written off when its grace period has passed. Should the kubelet return, it kills it."""
    node = nodes.get(member.node) if nodes else None
    if nodes is None or not member.node or (node and node.ready):
        return member
    written_off = member.grace_ends is not None and now >= member.grace_ends
    since = (node.not_ready_since if node else None) or DELETED
    return replace(member, node_down_since=since, live=member.live and not written_off)


def next_write_off(attempts: Iterable[Observation], now: datetime) -> datetime | None:
    """Nothing happens on the cluster at that moment, so no watch would tell."""
    ends = (each.grace_ends for attempt in attempts for each in attempt.members if each.live and each.node_down_since)
    return min((end for end in ends if end and end > now), default=None)


def stranded(seen: Observation) -> Member | None:
    """The member with unfinished work whose node has been down the longest."""
    down = [each for each in seen.members if each.node_down_since and each.state is not State.SUCCEEDED]
    return min(down, key=lambda each: each.node_down_since or DELETED, default=None)


def loss_of(member: Member) -> Failure:
    state = "has been deleted" if member.node_down_since == DELETED else "is not Ready"
    message = f"The {member.role} {member.name} was lost: its node {member.node} {state}"
    return Failure(Cause.NODE_LOST, message, member.node, node_at_fault=True)
