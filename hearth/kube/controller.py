"""Workers that take a key from a queue, reconcile it, and schedule the next look."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Generic

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram

from hearth.kube.errors import Conflict, KubeError
from hearth.kube.workqueue import K, WorkQueue

log = structlog.get_logger()


class ControllerMetrics:
    def __init__(self, registry: CollectorRegistry) -> None:
        labels = ["controller"]
        self.depth = Gauge("fournos_workqueue_depth", "Keys that wait for a worker.", labels, registry=registry)
        self.duration = Histogram(
            "fournos_reconcile_duration_seconds", "Time of one reconcile.", labels, registry=registry
        )
        self.errors = Counter(
            "fournos_reconcile_errors", "Reconciles that failed and will be tried again.", labels, registry=registry
        )


class Controller(Generic[K]):
    def __init__(
        self,
        name: str,
        reconcile: Callable[[K], Awaitable[float | None]],
        metrics: ControllerMetrics,
        *,
        workers: int = 1,
        max_backoff: float = 15,
    ) -> None:
        """`reconcile` returns the seconds until the key is due again, if it is."""
        self.queue = WorkQueue[K](max_backoff=max_backoff)
        self._name = name
        self._reconcile = reconcile
        self._workers = workers
        self._duration = metrics.duration.labels(name)
        self._errors = metrics.errors.labels(name)
        metrics.depth.labels(name).set_function(lambda: len(self.queue))

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for _ in range(self._workers):
                group.create_task(self._work())

    async def _work(self) -> None:
        while True:
            key = await self.queue.get()
            with self._duration.time():
                await self._handle(key)
            self.queue.done(key)
            await asyncio.sleep(0)  # A run of passes that write nothing must not starve the probes.

    async def _handle(self, key: K) -> None:
        try:
            delay = await self._reconcile(key)
        except Conflict as error:
            log.debug("deciding again", controller=self._name, key=str(key), error=str(error))
            self.queue.retry(key)
        except Exception as error:  # One bad object never stops the others.
            is_bug = not isinstance(error, KubeError)
            log.warning("reconcile failed", controller=self._name, key=str(key), error=str(error), exc_info=is_bug)
            self._errors.inc()
            self.queue.retry(key)
        else:
            self.queue.succeeded(key)
            if delay is not None:
                self.queue.add_after(key, delay)
