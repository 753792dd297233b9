"""A simulated kubelet: it writes the status of every pod on one server, and runs nothing."""

import asyncio
import math
import time
from contextlib import suppress
from datetime import UTC, datetime

from prometheus_client import CollectorRegistry

from fournos.sandbox.pod_script import MANUAL, Script, finished, running
from hearth.kube.client import Client
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.errors import NotFound
from hearth.kube.informer import Informer
from hearth.kube.resources import PODS
from hearth.objects import Json, Key, dig, timestamp


class SimulatedKubelet:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: Informer[Json] = Informer(client, PODS, dict)
        self._controller = Controller("kubelet", self._sync, ControllerMetrics(CollectorRegistry()), workers=8)
        # By pod UID. A pod's own startTime is in whole seconds, too coarse for short runs.
        self._started: dict[str, float] = {}
        self._pods.on_change(self._changed)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._pods.run())
            group.create_task(self._controller.run())

    def _changed(self, key: Key, old: Json | None, new: Json | None) -> None:
        if new:
            self._controller.queue.add(key)
        elif old:
            self._started.pop(old["metadata"]["uid"], None)

    async def _sync(self, key: Key) -> float | None:
        pod = self._pods.get(key)
        if pod is None or dig(pod, "metadata", "annotations", MANUAL) == "true":
            return None
        meta, phase = pod["metadata"], pod["status"]["phase"]
        now = timestamp(datetime.now(UTC))
        if "deletionTimestamp" in meta:
            # The API server leaves a pod that names a node for that node's kubelet to remove.
            if meta.get("deletionGracePeriodSeconds"):
                await self._client.delete(PODS, meta["name"], meta["namespace"], uid=meta["uid"], grace_seconds=0)
        elif phase == "Pending":
            await self._write(pod, running(pod, now))
        elif phase == "Running":
            script = Script.of(pod)
            remaining = self._started.setdefault(meta["uid"], time.monotonic()) + script.seconds - time.monotonic()
            if remaining > 0:
                return None if math.isinf(remaining) else remaining
            await self._write(pod, finished(pod, script, now))
        return None

    async def _write(self, pod: Json, status: Json) -> None:
        meta = pod["metadata"]
        patch = {"metadata": {"resourceVersion": meta["resourceVersion"]}, "status": status}
        with suppress(NotFound):
            self._pods.remember(
                await self._client.patch(PODS, meta["name"], meta["namespace"], patch, subresource="status")
            )
