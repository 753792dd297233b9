"""The informers on the hub that describe jobs, and the views that are derived from them."""

import asyncio
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from typing import Any

from fournos.api import JOBS, Job
from fournos.controller.settings import FournosSettings
from fournos.core.fleet import Fleet, build_fleet
from fournos.core.workload import Workload
from fournos.views.usage import FreeQuota, GpuUsage
from hearth.controller.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.errors import Unreachable
from hearth.kube.informer import BaseInformer, Informer, NameInformer
from hearth.kueue import LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOADS, LocalQueue
from hearth.objects import Key

READ_TIMEOUT_SECONDS = 5


class JobCaches:
    def __init__(self, hub: Client, fleet: FleetCaches, settings: FournosSettings) -> None:
        namespace = settings.workload_namespace
        self.jobs = Informer(hub, JOBS, Job.of, namespace)
        self.workloads = Informer(hub, WORKLOADS, Workload.of, namespace)
        self.local_queues = Informer(hub, LOCAL_QUEUES, LocalQueue.of, namespace)
        self.priorities: NameInformer[int] = NameInformer(hub, PRIORITY_CLASSES, lambda obj: obj["value"])
        # For each cluster that is taken whole, the Workload that has it.
        self.holders: dict[str, Key] = {}
        self.fleet_read_at: datetime | None = None
        self._reading = asyncio.Lock()
        self._sources = fleet
        self._settings = settings
        self._fleet, self._outdated = Fleet(), True
        self._fleet_handlers: list[Callable[[Fleet, Fleet], None]] = []
        self._read_handlers: list[Callable[[], Awaitable[None]]] = []
        self.usage = GpuUsage(settings.gpu_resource_prefix)
        self.free_quota = FreeQuota(self.usage, self.fleet)
        self.workloads.on_change(self.usage.update)
        self.workloads.on_change(self._track_holder)
        self._fleet_informers: list[BaseInformer[Any, Any]] = [
            fleet.clusters,
            fleet.flavors,
            fleet.cluster_queues,
            self.local_queues,
            self.priorities,
        ]
        for informer in self._fleet_informers:
            informer.on_change(self._outdate)

    @property
    def informers(self) -> list[BaseInformer[Any, Any]]:
        return [*self._sources.informers, self.jobs, self.workloads, self.local_queues, self.priorities]

    @property
    def cluster_queue_name(self) -> str | None:
        queue = self.local_queues.get(Key(self._settings.workload_namespace, self._settings.kueue_local_queue_name))
        return queue.cluster_queue if queue else None

    def on_fleet_change(self, handler: Callable[[Fleet, Fleet], None]) -> None:
        self._fleet_handlers.append(handler)

    def on_read_fleet(self, refresh: Callable[[], Awaitable[None]]) -> None:
        """`read_fleet` also waits for this."""
        self._read_handlers.append(refresh)

    def fleet(self) -> Fleet:
        """Built once for any number of changes, and of jobs that ask."""
        if self._outdated:
            old, self._fleet, self._outdated = self._fleet, self._build_fleet(), False
            for handler in self._fleet_handlers if old != self._fleet else ():
                handler(old, self._fleet)
        return self._fleet

    async def read_fleet(self) -> None:
        """List it again. Jobs that ask at the same time share one read."""
        asked = datetime.now(UTC)
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS), self._reading:
                if self.fleet_read_at is None or self.fleet_read_at < asked:
                    lists = (informer.relist() for informer in self._fleet_informers)
                    await asyncio.gather(*lists, *(refresh() for refresh in self._read_handlers))
                    self.fleet_read_at = datetime.now(UTC)
        except TimeoutError:
            raise Unreachable("the hub did not list its clusters and queues in time") from None

    def _outdate(self, *_: object) -> None:
        if not self._outdated:
            self._outdated = True
            asyncio.get_running_loop().call_soon(self.fleet)

    def _build_fleet(self) -> Fleet:
        name = self._settings.kueue_local_queue_name
        return build_fleet(
            queue_name=name,
            local_queue=self.local_queues.get(Key(self._settings.workload_namespace, name)),
            queues=self._sources.cluster_queues,
            flavors=self._sources.flavors,
            clusters=self._sources.clusters,
            priorities=self.priorities,
            gpu_prefix=self._settings.gpu_resource_prefix,
        )

    def _track_holder(self, key: Key, old: Workload | None, new: Workload | None) -> None:
        if old and self.holders.get(old.flavor) == key:
            del self.holders[old.flavor]
        if new and new.holds_cluster:
            self.holders[new.flavor] = key
