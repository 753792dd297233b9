"""Shows a simulated node's fault in its conditions and taints, as its kubelet and the node controller would."""

from datetime import UTC, datetime

from fournos.sandbox.faults import NodeFault
from fournos.sandbox.kubelet.pod_status import with_conditions
from fournos.sandbox.nodes import READY
from hearth.kube.client import Client
from hearth.kube.resources import NODES
from hearth.objects import timestamp

_CONDITIONS = {
    NodeFault.KILL: {
        "status": "Unknown",
        "reason": "NodeStatusUnknown",
        "message": "Kubelet stopped posting node status.",
    },
    NodeFault.SHUTDOWN: {"status": "False", "reason": "KubeletNotReady", "message": "node is shutting down"},
}
_TAINTS = {NodeFault.KILL: "node.kubernetes.io/unreachable", NodeFault.SHUTDOWN: "node.kubernetes.io/not-ready"}


async def show_fault(client: Client, name: str, fault: NodeFault | None) -> None:
    """Raises Conflict if someone else writes to the node meanwhile."""
    node, now = await client.get(NODES, name), timestamp(datetime.now(UTC))
    taints = [taint for taint in node["spec"].get("taints", ()) if taint["key"] not in _TAINTS.values()]
    ready = READY
    if fault is not None and fault in _TAINTS:
        key, ready = _TAINTS[fault], READY | _CONDITIONS[fault]
        taints += [{"key": key, "effect": "NoSchedule"}, {"key": key, "effect": "NoExecute", "timeAdded": now}]
    status = {"conditions": with_conditions(node, [ready], now)}
    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
    node = await client.patch(NODES, name, None, {"metadata": version, "status": status}, subresource="status")
    version = {"resourceVersion": node["metadata"]["resourceVersion"]}
    await client.patch(NODES, name, None, {"metadata": version, "spec": {"taints": taints}})
