"""What the hub's watches reported, and when. Every time that the demo prints comes from here."""

import asyncio
import time
from collections.abc import Callable
from typing import Generic, TypeVar

from fournos.api import JOBS, Job
from fournos.core.accounting.usage import GpuUsage
from fournos.core.fleet import QueueConfig
from fournos.core.workload import Workload
from fournos.sandbox.names import NAMESPACE
from hearth.api import CLUSTERS, Cluster
from hearth.kube.client import Client
from hearth.kube.informer import NameInformer
from hearth.kueue import CLUSTER_QUEUES, WORKLOADS, Queue, entries

T = TypeVar("T")


class History(Generic[T]):
    """Every state of the objects of one kind, so that a brief one is not missed."""

    def __init__(self, informer: NameInformer[T]) -> None:
        self.now = informer
        self._history: list[tuple[float, str, T]] = []
        self._grew = asyncio.Event()
        informer.on_change(self._note)

    async def when(self, name: str, holds: Callable[[T], object], after: float = 0) -> float:
        """The time of the first event since `after` that showed the object as wanted."""
        while True:
            for at, key, value in self._history:
                if key == name and at >= after and holds(value):
                    return at
            self._grew.clear()
            await self._grew.wait()

    def _note(self, name: str, _old: T | None, new: T | None) -> None:
        if new is not None:
            self._history.append((time.monotonic(), name, new))
            self._grew.set()


class Recording:
    def __init__(self, hub: Client) -> None:
        self.jobs = History(NameInformer(hub, JOBS, Job.of, NAMESPACE))
        self.clusters = History(NameInformer(hub, CLUSTERS, Cluster.of, NAMESPACE))
        self.queues = History(NameInformer(hub, CLUSTER_QUEUES, Queue.of))
        self.workloads = NameInformer(hub, WORKLOADS, Workload.of, NAMESPACE)
        self.usage = GpuUsage(QueueConfig().gpu_prefix)
        self.workloads.on_change(self.usage.update)

    async def run(self) -> None:
        await asyncio.gather(self.jobs.now.run(), self.clusters.now.run(), self.queues.now.run(), self.workloads.run())


def gpu_quota(queue: Queue | None, cluster: str) -> int:
    """How many GPUs Kueue may hand out on the cluster right now."""
    quotas = dict(entries(queue.groups if queue else [])).get(cluster, {})
    return sum(int(quota.nominal) for resource, quota in quotas.items() if "/gpu-" in resource)
