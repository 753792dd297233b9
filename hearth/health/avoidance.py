"""Which nodes every job keeps off, and for how long.

A job goes on reporting its faults for as long as it exists. So each node has a record of what was counted already,
and a fault that is older than FAULT_WINDOW counts no more, which lets the record go in the end.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime, timedelta

from hearth.api import AvoidedNode, ClusterStatus, NodeIncident, NodeRecord
from hearth.inventory.nodes import Node

REJECTED = "NodeRejected"
HARDWARE_FAILED = "HardwareFailed"
FAULT_WINDOW = timedelta(hours=1)
FIRST_AVOIDANCE = timedelta(minutes=10)
LONGEST_AVOIDANCE = timedelta(hours=24)
# A node that has behaved for this long starts afresh.
MEMORY = timedelta(hours=24)
MAX_RECORDS = 200

# A fault, and the UID of the job that it struck.
Report = tuple[NodeIncident, str]


def report(status: ClusterStatus, reports: Iterable[Report], forgiven: Collection[str], now: datetime) -> ClusterStatus:
    """The status with the avoidances that are over ended, and these faults counted."""
    now = now.replace(microsecond=0)
    recent = sorted((each for each in reports if now - each[0].at <= FAULT_WINDOW), key=lambda each: each[0].at)
    avoided = {node.name: node for node in status.avoided_nodes}
    records = {each.name: each for each in status.node_records if each.name in avoided or now - each.at < MEMORY}

    for name in [name for name, node in avoided.items() if node.until and (node.until <= now or name in forgiven)]:
        del avoided[name]
        # Whatever happened until now belongs to the incident that has just ended.
        counted = max([now, *(fault.at for fault, _ in recent if fault.node == name)])
        times = records[name].times_avoided if name in records and name not in forgiven else 0
        records[name] = NodeRecord(name, counted, times, counted_until=counted)

    for fault, job in recent:
        if fault.node in avoided or not (fault.node in records or _make_room(records, avoided, now)):
            continue
        record = records.get(fault.node) or NodeRecord(fault.node, fault.at)
        if record.counted_until and fault.at <= record.counted_until:
            continue
        if fault.cause == REJECTED or (record.lost_job not in (None, job) and fault.at - record.at <= FAULT_WINDOW):
            records[fault.node] = NodeRecord(fault.node, now, record.times_avoided + 1)
            avoided[fault.node] = _avoid(fault, record.times_avoided, now)
        else:
            records[fault.node] = replace(record, at=max(record.at, fault.at), lost_job=job)

    return replace(status, avoided_nodes=tuple(avoided.values()), node_records=tuple(records.values()))


def report_verdicts(status: ClusterStatus, nodes: Iterable[Node], now: datetime) -> ClusterStatus:
    """The status with just those nodes avoided for their own verdict that have one now."""
    timed = {node.name: node for node in status.avoided_nodes if node.until}
    since = {node.name: node.since for node in status.avoided_nodes if not node.until}
    broken = (
        AvoidedNode(node.name, HARDWARE_FAILED, None, since.get(node.name, now.replace(microsecond=0)), message)
        for node in nodes
        if node.verdict and node.name not in timed and (message := node.verdict[0].upper() + node.verdict[1:])
    )
    return replace(status, avoided_nodes=(*timed.values(), *sorted(broken, key=lambda node: node.name)[:MAX_RECORDS]))


def _avoid(fault: NodeIncident, times_before: int, now: datetime) -> AvoidedNode:
    length = min(FIRST_AVOIDANCE * 2 ** min(times_before, 20), LONGEST_AVOIDANCE)
    rejected = fault.cause == REJECTED
    message = "Its kubelet rejected a pod" if rejected else "It was lost or shut down under two jobs within an hour"
    return AvoidedNode(fault.node, fault.cause, now + length, now, message)


def _make_room(records: dict[str, NodeRecord], avoided: Collection[str], now: datetime) -> bool:
    """Only a record whose faults are too old to be counted again may go."""
    if len(records) >= MAX_RECORDS:
        spare = [each for each in records.values() if each.name not in avoided and now - each.at > FAULT_WINDOW]
        if not spare:
            return False
        del records[min(spare, key=lambda each: each.at).name]
    return True
