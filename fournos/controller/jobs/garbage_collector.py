"""Removes labelled objects on the hub whose job is gone and that no owner reference would take along."""

from collections.abc import Collection

from fournos.api import JOBS, is_labelled_ours
from fournos.backends.base import Backend
from fournos.controller.caches import JobCaches
from hearth.kueue import WORKLOADS


class GarbageCollector:
    def __init__(self, caches: JobCaches, backends: Collection[Backend], interval: float) -> None:
        self._caches = caches
        self._backends = backends
        self._interval = interval

    async def reconcile(self, _: str) -> float:
        jobs, hub = self._caches.jobs, self._caches.jobs.client
        candidates = [(WORKLOADS, workload.meta, key) for key, workload in self._caches.workloads.items()]
        candidates += [each for backend in self._backends for each in backend.hub_objects()]
        for resource, meta, job in candidates:
            if not jobs.is_listed(job.namespace) or jobs.by_namespace[job.namespace].error:
                continue
            is_orphan = is_labelled_ours(meta) and not meta.deleting and not jobs.exists(job)
            if is_orphan and await hub.find(JOBS, job.name, job.namespace) is None:
                await hub.delete(resource, meta.name, meta.namespace, uid=meta.uid)
        return self._interval
