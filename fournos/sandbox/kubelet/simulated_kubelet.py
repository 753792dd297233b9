"""The simulated kubelets of one cluster: they write the status of the pods on its nodes, and run nothing."""

import asyncio
import math
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from typing import Self

from prometheus_client import CollectorRegistry

from fournos.api import ATTEMPT_LABEL
from fournos.sandbox.faults import NodeFault, broken_images, node_fault
from fournos.sandbox.kubelet import pod_needs, pod_status
from fournos.sandbox.kubelet.node_lifecycle import show_fault
from fournos.sandbox.kubelet.pod_worker import Crash, PodWorker, stamp
from fournos.sandbox.pod_script import crash_line, hangs, is_manual
from hearth.kube.client import Client
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.errors import AlreadyExists, Forbidden, NotFound
from hearth.kube.informer import Informer, NameInformer
from hearth.kube.resources import CONFIG_MAPS, EVENTS, NODES, PODS, SECRETS
from hearth.objects import Json, Key, dig

_RETRY_SECONDS = 1
_REJECTIONS = {
    NodeFault.SHUTDOWN: ("NodeShutdown", "Pod was rejected as the node is shutting down."),
    NodeFault.REJECT: (
        "UnexpectedAdmissionError",
        "Allocate failed due to no healthy devices present; "
        "cannot allocate unhealthy devices nvidia.com/gpu, which is unexpected",
    ),
}
_ERRORS: dict[NodeFault | None, str] = {
    NodeFault.GPU_FAULT: "RuntimeError: CUDA error: uncorrectable ECC error encountered",
    NodeFault.DEVICE_ERROR: "RuntimeError: CUDA error: unspecified launch failure",
}
_ECHO = "RuntimeError: [gloo/transport/tcp/pair.cc:534] Connection closed by peer [10.0.0.2]:29500"
_CRASH_AFTER_SECONDS = 1
_ECHO_AFTER_SECONDS = 0.2


def _gang(pod: Json) -> str:
    return str(dig(pod, "metadata", "labels", ATTEMPT_LABEL) or pod["metadata"]["uid"])


@dataclass(frozen=True)
class _Node:
    name: str
    fault: NodeFault | None

    @classmethod
    def of(cls, node: Json) -> Self:
        return cls(node["metadata"]["name"], node_fault(node))


class SimulatedKubelets:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._workers: dict[str, PodWorker] = {}  # By pod UID.
        self._pods: Informer[Json] = Informer(client, PODS, dict)
        self._nodes = NameInformer(client, NODES, _Node.of)
        self._pods_by_node = self._pods.grouped(lambda pod: pod["spec"].get("nodeName", ""), lambda _: None)
        self._pods_by_gang = self._pods.grouped(_gang, lambda _: None)
        self._crashed_at: dict[str, float] = {}  # By gang.
        self._hung: dict[str, set[str]] = {}  # By gang, the UIDs of its pods that hang.
        metrics = ControllerMetrics(CollectorRegistry())
        self._pod_controller = Controller("kubelet", self._sync_pod, metrics, workers=8)
        self._node_controller = Controller("node-lifecycle", self._sync_node, metrics)
        self._pods.on_change(self._pod_changed)
        self._nodes.on_change(self._node_changed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for part in (self._pods, self._nodes, self._pod_controller, self._node_controller):
                group.create_task(part.run())

    def worker_of(self, key: Key) -> PodWorker | None:
        return self._workers.get(self._pods[key]["metadata"]["uid"]) if key in self._pods else None

    def is_dead(self, node: str) -> bool:
        return node not in self._nodes or self._nodes[node].fault is NodeFault.KILL

    def _pod_changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if new:
            self._pod_controller.queue.add(key)
        elif old:
            self._workers.pop(old["metadata"]["uid"], None)
            if not self._pods_by_gang.get(_gang(old)):
                self._crashed_at.pop(_gang(old), None)
                self._hung.pop(_gang(old), None)

    def _node_changed(self, name: str, old: _Node | None, new: _Node | None) -> None:
        # Only a change of fault is written to a node, so conditions and taints that were set by hand stay.
        if new and (old or new.fault):
            self._node_controller.queue.add(name)
        elif new:
            self._wake_pods(new)

    def _wake_pods(self, node: _Node) -> None:
        for key in self._pods_by_node.get(node.name, ()):
            self._pod_controller.queue.add(key)

    async def _sync_node(self, name: str) -> None:
        if node := self._nodes.get(name):
            with suppress(NotFound):
                await show_fault(self._client, node.name, node.fault)
            self._wake_pods(node)

    async def _sync_pod(self, key: Key) -> float | None:
        pod = self._pods.get(key)
        if pod is None or is_manual(pod) or not (node := self._nodes.get(pod["spec"].get("nodeName", ""))):
            return None
        meta, now = pod["metadata"], time.time()
        if node.fault is NodeFault.KILL:
            await self._write(pod, pod_status.unreachable(pod, stamp(now)))
        elif pod["status"]["phase"] in pod_status.ENDED:
            if meta.get("deletionGracePeriodSeconds"):
                await self._client.delete(PODS, meta["name"], meta["namespace"], uid=meta["uid"], grace_seconds=0)
        elif node.fault in _REJECTIONS and meta["uid"] not in self._workers:
            reason, message = _REJECTIONS[node.fault]
            await self._warn(pod, reason, message)
            await self._write(pod, pod_status.rejected(reason, message, stamp(now)))
        else:
            return await self._run_containers(pod, node, now)
        return None

    async def _run_containers(self, pod: Json, node: _Node, now: float) -> float | None:
        """Returns the seconds until something is due."""
        worker = self._workers.setdefault(pod["metadata"]["uid"], PodWorker(pod, now))
        worker.pod = pod
        worker.node_shut_down |= node.fault is NodeFault.SHUTDOWN
        worker.advance(now)
        errors = worker.start(await self._available(pod), now) if worker.is_starting else []
        self._pass_on_faults(worker, node, now)
        for error in errors:
            await self._warn(pod, error.event_reason, error.message)
        await self._write(pod, pod_status.reported(worker, stamp(now)))
        due = min(worker.next_exit - time.time(), _RETRY_SECONDS if errors else math.inf)
        return None if math.isinf(due) else max(due, 0)

    def _pass_on_faults(self, worker: PodWorker, node: _Node, now: float) -> None:
        """A crash or a hang in one pod reaches the whole gang."""
        pod, gang = worker.pod, _gang(worker.pod)
        hung = self._hung.setdefault(gang, set())
        before = (bool(hung), gang in self._crashed_at)
        (hung.add if node.fault is NodeFault.HANG or hangs(pod) else hung.discard)(pod["metadata"]["uid"])
        worker.set_hung(bool(hung), now)
        if worker.has_begun and not worker.crash:
            if line := _ERRORS.get(node.fault) or crash_line(pod):
                worker.crash = Crash(max(now, max(worker.started_at.values()) + _CRASH_AFTER_SECONDS), line)
                self._crashed_at.setdefault(gang, worker.crash.at)
            elif gang in self._crashed_at:
                worker.crash = Crash(max(now, self._crashed_at[gang]) + _ECHO_AFTER_SECONDS, _ECHO)
        if before != (bool(hung), gang in self._crashed_at):
            for key in self._pods_by_gang.get(gang, ()):
                self._pod_controller.queue.add(key)

    async def _available(self, pod: Json) -> pod_needs.Available:
        """Read live: a cache could miss a Secret that was made just before its pod."""
        keys = {}
        for source in pod_needs.sources(pod):
            resource = SECRETS if source.kind == "Secret" else CONFIG_MAPS
            if found := await self._client.find(resource, source.name, pod["metadata"]["namespace"]):
                keys[source] = {*found.get("data", ()), *found.get("binaryData", ())}
        return pod_needs.Available(keys, await broken_images(self._client))

    async def _write(self, pod: Json, status: Json) -> None:
        if pod["status"] | status == pod["status"]:
            return
        meta = pod["metadata"]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        with suppress(NotFound):
            self._pods.remember(
                await self._client.patch(PODS, meta["name"], meta["namespace"], patch, subresource="status")
            )

    async def _warn(self, pod: Json, reason: str, message: str) -> None:
        meta, now = pod["metadata"], stamp(time.time())
        subject = {field: meta[field] for field in ("name", "namespace", "uid")}
        event = {
            # The same warning gets the same name, and so is stored once.
            "metadata": {"name": str(uuid.uuid5(uuid.UUID(meta["uid"]), message)), "namespace": meta["namespace"]},
            "involvedObject": {"apiVersion": "v1", "kind": "Pod"} | subject,
            "source": {"component": "kubelet", "host": pod["spec"]["nodeName"]},
            "type": "Warning",
            "reason": reason,
            "message": message,
            "count": 1,
            "firstTimestamp": now,
            "lastTimestamp": now,
        }
        with suppress(AlreadyExists, Forbidden):  # A Terminating namespace takes no Events.
            await self._client.create(EVENTS, event)
