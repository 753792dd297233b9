"""Keeps the leases of fenced pods, in tasks and on connections that no storm of other work shares."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import replace
from datetime import datetime, timedelta

import structlog
from prometheus_client import CollectorRegistry, Counter, Histogram

from fournos.api import JOBS, BackendName, Job, JobStatus
from fournos.backends.base import Backend, Request
from fournos.controller.caches import JobCaches
from fournos.core.failover import fence
from hearth.kube.client import Client
from hearth.kube.errors import Conflict, Forbidden, KubeError
from hearth.kube.tasks import Tasks
from hearth.objects import Key

log = structlog.get_logger()

ATTEMPTS_PER_CLUSTER = 16
RETRY = timedelta(seconds=1)


class LeaseRenewer:
    def __init__(
        self,
        hub: Client,
        caches: JobCaches,
        backends: Mapping[BackendName, Backend],
        on_refusal: Callable[[str, str], None],
        registry: CollectorRegistry,
        clock: Callable[[], datetime],
    ) -> None:
        """`on_refusal` is told of a cluster that does not let us renew."""
        self._hub = hub
        self._caches = caches
        self._backends = backends
        self._on_refusal = on_refusal
        self._clock = clock
        self._limits: dict[str, asyncio.Semaphore] = defaultdict(lambda: asyncio.Semaphore(ATTEMPTS_PER_CLUSTER))
        self._tasks = Tasks()
        # By job: the attempt's UID, and the task that renews its lease.
        self._renewing: dict[Key, tuple[str, asyncio.Future[None]]] = {}
        self._delay = Histogram(
            "fournos_lease_renewal_delay_seconds",
            "From when a fenced attempt's renewal was due until its cluster had stored it.",
            buckets=(0.1, 0.5, 1, 2, 5, 10, 30, 100),
            registry=registry,
        )
        self._failures = Counter("fournos_lease_renewal_failures", "Renewals that failed.", registry=registry)

    async def run(self) -> None:
        await self._tasks.run(lambda: self._caches.jobs.on_change(self._job_changed, replay=True))

    async def with_lease(self, request: Request) -> Request:
        """The only source of an expiry. The clock comes first: what is revoked after that reading, is waited for."""
        if request.fence is None:
            return request
        now = self._clock().replace(microsecond=0)
        job = await self._hub.find(JOBS, request.job.name, request.job.namespace) or {}
        attempt = fence.renewable(JobStatus.parse(job.get("status") or {}))
        if attempt is None or attempt.uid != request.attempt_uid:
            raise Conflict("the attempt's lease is revoked")
        return replace(request, lease_expires=now + timedelta(seconds=request.fence.lease_seconds))

    def _job_changed(self, key: Key, _: Job | None, job: Job | None) -> None:
        attempt = fence.renewable(job.status) if job else None
        if key in self._renewing and self._renewing[key][0] != (attempt and attempt.uid):
            self._renewing.pop(key)[1].cancel()
        if job and job.traits.backend and attempt and key not in self._renewing:
            backend = self._backends[job.traits.backend]
            request = Request.of(job, attempt, self._caches.fleet().cluster(attempt.cluster))
            self._renewing[key] = attempt.uid, self._tasks.start(lambda: self._keep_renewing(backend, request))

    async def _keep_renewing(self, backend: Backend, request: Request) -> None:
        while True:
            try:
                due = await self._renew_if_due(backend, request)
            except Exception as error:  # One bad job never stops the others.
                is_bug = not isinstance(error, KubeError)
                log.warning("renewal failed", job=str(request.job), error=str(error), exc_info=is_bug)
                self._failures.inc()
                if isinstance(error, Forbidden):
                    self._on_refusal(request.cluster, request.job.namespace)
                due = self._clock()
            now = self._clock()
            await asyncio.sleep((due - now if due > now else RETRY).total_seconds())

    async def _renew_if_due(self, backend: Backend, request: Request) -> datetime:
        """Returns when to look again."""
        assert request.fence
        seen, now = backend.observe(request), self._clock()
        if not (seen.reachable and self._caches.fleet().cluster(request.cluster).answers):
            return now
        times = {each: fence.renewal_time(each, request.fence, now) for each in seen.members if each.live}
        # A pod that is created from now on is due no sooner than this.
        at_latest = now + timedelta(seconds=request.fence.lease_seconds / fence.RENEWALS_PER_LEASE) - RETRY
        due = {each.name: time for each, time in times.items() if time <= now and fence.needs_lease(each, now)}
        if not due:
            return min([at_latest, *times.values()])  # Past, for a pod that waits for its node to be Ready again.
        async with self._limits[request.cluster]:
            await backend.renew(await self.with_lease(request), tuple(due))
        self._delay.observe((self._clock() - min(due.values())).total_seconds())
        return now
