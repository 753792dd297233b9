"""The informers on the hub that describe jobs, and the views that are derived from them."""

import asyncio
from collections.abc import Callable
from typing import Any

from fournos.api import JOBS, Job
from fournos.core.fleet import Fleet, build_fleet
from fournos.core.workload import Workload
from fournos.daemon.settings import FournosSettings
from hearth.controller.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.informer import NameInformer
from hearth.kueue import LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOADS, LocalQueue


class JobCaches:
    def __init__(self, hub: Client, fleet: FleetCaches, settings: FournosSettings) -> None:
        namespace = settings.workload_namespace
        self.jobs = NameInformer(hub, JOBS, Job.of, namespace)
        self.workloads = NameInformer(hub, WORKLOADS, Workload.of, namespace)
        self.local_queues = NameInformer(hub, LOCAL_QUEUES, LocalQueue.of, namespace)
        self.priorities: NameInformer[int] = NameInformer(hub, PRIORITY_CLASSES, lambda obj: obj["value"])
        # For each cluster that is taken whole, the Workload that has it.
        self.holders: dict[str, str] = {}
        self._sources = fleet
        self._settings = settings
        self.gpu_prefix = settings.gpu_resource_prefix
        self._fleet, self._outdated = Fleet(), True
        self._fleet_handlers: list[Callable[[Fleet, Fleet], None]] = []
        self.workloads.on_change(self._track_holder)
        for informer in (fleet.clusters, fleet.flavors, fleet.cluster_queues, self.local_queues, self.priorities):
            informer.on_change(self._outdate)

    @property
    def informers(self) -> list[NameInformer[Any]]:
        return [self.jobs, self.workloads, self.local_queues, self.priorities]

    def on_fleet_change(self, handler: Callable[[Fleet, Fleet], None]) -> None:
        self._fleet_handlers.append(handler)

    def fleet(self) -> Fleet:
        """Surveyed once for any number of changes, and of jobs that ask."""
        if self._outdated:
            old, self._fleet, self._outdated = self._fleet, self._build_fleet(), False
            for handler in self._fleet_handlers if old != self._fleet else ():
                handler(old, self._fleet)
        return self._fleet

    def _outdate(self, *_: object) -> None:
        if not self._outdated:
            self._outdated = True
            asyncio.get_running_loop().call_soon(self.fleet)

    def _build_fleet(self) -> Fleet:
        name = self._settings.kueue_local_queue_name
        return build_fleet(
            queue_name=name,
            local_queue=self.local_queues.get(name),
            queues=self._sources.cluster_queues,
            flavors=self._sources.flavors,
            clusters=self._sources.clusters,
            priorities=self.priorities,
            gpu_prefix=self._settings.gpu_resource_prefix,
        )

    def _track_holder(self, name: str, old: Workload | None, new: Workload | None) -> None:
        if old and self.holders.get(old.flavor) == name:
            del self.holders[old.flavor]
        if new and new.holds_cluster:
            self.holders[new.flavor] = name
