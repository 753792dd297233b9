"""The loops of one cluster: its probes and its GPU discovery. They share nothing with any other cluster's."""

import asyncio
import random
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime

from hearth.api import Cluster, Health, duration
from hearth.controller.credential_store import CredentialStore, SecretMissing
from hearth.controller.metrics import HearthMetrics
from hearth.controller.probe import probe
from hearth.core.health import Cause, Liveness, Probe, Thresholds, after_probe
from hearth.core.inventory import NodeGpus, read_node, take_inventory
from hearth.kube.client import Client
from hearth.kube.errors import KubeconfigError, KubeError
from hearth.kube.resources import NODES
from hearth.settings import HearthSettings

# Real nodes are large. Small pages keep each turn of the event loop short.
NODES_PER_PAGE = 100
DISCOVERY_RETRY_SECONDS = 15


class Prober:
    def __init__(
        self,
        cluster: Cluster,
        credential_store: CredentialStore,
        settings: HearthSettings,
        metrics: HearthMetrics,
        on_change: Callable[[], None],
    ) -> None:
        self.cluster = cluster
        self.liveness = Liveness.resumed(cluster.status)
        self.inventory = cluster.status.hardware
        # Whether the last discovery worked, and what to say about it.
        self.discovery: tuple[bool, str] | None = None
        self._credential_store = credential_store
        self._settings = settings
        self._metrics = metrics
        self._on_change = on_change
        self._discover_now = asyncio.Event()

    def follow(self, cluster: Cluster) -> None:
        if cluster.spec.gpu_discovery_interval != self.cluster.spec.gpu_discovery_interval:
            self._discover_now.set()
        self.cluster = cluster

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            group.create_task(self._keep_probing())
            group.create_task(self._keep_discovering())

    async def _keep_probing(self) -> None:
        clock = asyncio.get_running_loop().time
        limits = Thresholds(self._settings.failure_threshold, self._settings.recovery_threshold)
        # All clusters get their first probe at once. A short first pause spreads the later ones over the interval.
        pause = random.uniform(0, self._settings.probe_interval_sec)
        while True:
            started = clock()
            result = await self._probe()
            self._metrics.probe_duration.labels(self.cluster.meta.name).observe(clock() - started)
            if result:
                old = self.liveness
                self.liveness = after_probe(old, result, self.cluster.status, limits, datetime.now(UTC))
                if not result.cause and old.last != result:
                    self._discover_now.set()
                if (old.state, old.last) != (self.liveness.state, result):
                    self._on_change()
            await asyncio.sleep(started + pause - clock())
            pause = self._settings.probe_interval_sec

    async def _probe(self) -> Probe | None:
        try:
            credentials = self._credential_store.credentials(self.cluster.meta.name)
        except KubeconfigError as error:
            cause = Cause.KUBECONFIG_MISSING if isinstance(error, SecretMissing) else Cause.KUBECONFIG_INVALID
            return Probe(cause, str(error))
        return await probe(credentials, self._settings.probe_timeout_sec)

    async def _keep_discovering(self) -> None:
        pause: float | None = None
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._discover_now.wait()
            self._discover_now.clear()
            pause = max(1, duration(self.cluster.spec.gpu_discovery_interval).total_seconds())
            if self.liveness.state in (Health.HEALTHY, Health.RECOVERING):
                self.discovery = await self._discover()
                pause = pause if self.discovery[0] else min(pause, DISCOVERY_RETRY_SECONDS)
                self._on_change()

    async def _discover(self) -> tuple[bool, str]:
        nodes: list[NodeGpus] = []
        try:
            credentials = self._credential_store.credentials(self.cluster.meta.name)
            async with Client(credentials, attempts=2) as client:
                async for page in client.pages(NODES, size=NODES_PER_PAGE):
                    nodes += [gpus for node in page["items"] for gpus in read_node(node)]
        except KubeError as error:
            return False, f"Cannot list the nodes, so the last inventory stands: {error}"
        except Exception as error:  # Whatever one server sends must not stop the others.
            return False, f"The list of nodes cannot be read ({type(error).__name__}), so the last inventory stands"
        self.inventory = take_inventory(nodes, self.inventory)
        unnamed = sum(node.usable for node in nodes if not node.product)
        return True, f"{unnamed} GPUs are left out because their nodes have no product label" if unnamed else ""
