"""Removes the uploads that no job names and nobody holds, and then their copies on the targets."""

import asyncio
from collections import Counter
from collections.abc import Collection
from datetime import UTC, datetime

from fournos.api import JOBS, Job, uploads
from fournos.backends.base import Backend
from fournos.controller.uploads.record import Record
from fournos.controller.uploads.store import UploadStore
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.informer_group import InformerGroup
from hearth.objects import Key

# Jobs are deleted in bursts, and one pass serves a whole burst.
SETTLING_SECONDS = 2


class UploadCollector:
    """Both of its queues are keyed by a team's namespace."""

    def __init__(
        self,
        store: UploadStore,
        jobs: InformerGroup[Job],
        backends: Collection[Backend],
        interval: float,
        metrics: ControllerMetrics,
    ) -> None:
        self._store, self._jobs, self._backends, self._interval = store, jobs, backends, interval
        self._users = Counter[Key]()
        self._on_hub = Controller("uploads", self._collect, metrics)
        # Apart, so that a slow target does not keep a Secret on the hub.
        self._on_targets = Controller("workdir-copies", self._collect_copies, metrics)

    async def run(self) -> None:
        self._jobs.on_change(self._job_changed, replay=True)
        self._store.records.on_change(self._record_changed, replay=True)
        for namespace in self._jobs.by_namespace:
            self._on_targets.queue.add_after(namespace, self._interval)
        await asyncio.gather(self._on_hub.run(), self._on_targets.run())

    def _job_changed(self, key: Key, old: Job | None, new: Job | None) -> None:
        if old and new and (old.meta.uid, old.meta.generation) == (new.meta.uid, new.meta.generation):
            return
        before, after = (uploads.named_in(each.spec.run) if each else set() for each in (old, new))
        self._users.update(Key(key.namespace, name) for name in after - before)
        if dropped := before - after:
            self._users -= Counter(Key(key.namespace, name) for name in dropped)
            self._on_hub.queue.add_after(key.namespace, SETTLING_SECONDS)

    def _record_changed(self, key: Key, _: Record | None, new: Record | None) -> None:
        (self._on_hub if new else self._on_targets).queue.add_after(key.namespace, SETTLING_SECONDS)

    async def _collect(self, namespace: str) -> float | None:
        now, records = datetime.now(UTC), self._store.records.by_namespace[namespace]
        unused = [each for key, each in records.items() if each.removing or not self._users[key]]
        due = [each for each in unused if each.removing or each.held_until <= now]
        # The records were read first. Whoever creates a job after this list has changed its record with a hold.
        named = await self._named_now(namespace) if due else set()
        for each in due:
            if each.removing or each.meta.name not in named:
                await self._store.remove(each)
        waits = ((each.held_until - now).total_seconds() for each in unused)
        return min((wait if wait > 0 else self._interval for wait in waits), default=None)

    async def _named_now(self, namespace: str) -> set[str]:
        """A cache may lack a new job, and has none that it cannot read."""
        named: set[str] = set()
        async for page in self._jobs.client.pages(JOBS, namespace, size=100):
            named.update(*(uploads.named_in(job["spec"].get("run")) for job in page["items"]))
        return named

    async def _collect_copies(self, namespace: str) -> float:
        records = self._store.records
        if records.is_listed(namespace):
            for backend in self._backends:
                await backend.remove_workdirs(namespace, lambda name: records.exists(Key(namespace, name)))
        return self._interval
