"""Fournos as a whole: its parts, and which change wakes which job."""

import asyncio
from collections.abc import Callable, Iterable

from prometheus_client import CollectorRegistry

from fournos.api import Job
from fournos.backends.native.backend import NativeBackend
from fournos.backends.native.targets import Targets
from fournos.backends.tekton.backend import TektonBackend
from fournos.backends.tekton.resolver import Resolver
from fournos.backends.tekton.runs import Runs
from fournos.backends.tekton.secrets import SecretCopies
from fournos.controller.caches import JobCaches
from fournos.controller.dispatcher import Dispatcher
from fournos.controller.garbage_collector import Collector
from fournos.controller.job_index import JobIndex
from fournos.controller.metrics import FournosMetrics
from fournos.controller.reconciler import Backends, JobReconciler
from fournos.controller.sweeper import Sweeper
from fournos.controller.writer import Writer
from fournos.core.decide import is_current
from fournos.core.workload import Workload
from fournos.daemon.settings import Settings
from hearth.controller.caches import FleetCaches
from hearth.controller.credential_store import CredentialStore
from hearth.controller.probe import probe
from hearth.kube.client import Client
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.credentials import Credentials
from hearth.kube.errors import Unreachable
from hearth.kube.events import Recorder
from hearth.kube.workqueue import Rank

WORKERS = 16


class Fournos:
    def __init__(
        self,
        fleet: FleetCaches,
        caches: JobCaches,
        credential_store: CredentialStore,
        connect: Callable[[Credentials], Client],
        hub_id: str,
        settings: Settings,
        recorder: Recorder,
        registry: CollectorRegistry,
        controller_metrics: ControllerMetrics,
    ) -> None:
        own, hub = settings.fournos, caches.jobs.client
        self._fleet, self._caches, self._credential_store, self._settings = fleet, caches, credential_store, settings
        self._audience = JobIndex()
        self._targets = Targets(fleet, credential_store, connect, own.target_namespace, hub_id, self._target_changed)
        runs = Runs(hub, own.workload_namespace, self._wake, self._pipelines_changed)
        copies = SecretCopies(hub, credential_store, own.secrets_namespace, own.workload_namespace, settings.tekton)
        self._backends = Backends(
            pods=NativeBackend(self._targets, own.target_cluster_domain),
            pipelines=TektonBackend(runs, copies, self._reach, settings.tekton),
            resolver=Resolver(runs, copies, settings.resolve_template, settings.tekton),
        )
        self._dispatcher = Dispatcher(self._wake)
        writer, metrics = Writer(caches, own.kueue_local_queue_name), FournosMetrics(registry, caches)
        self._reconciler = JobReconciler(caches, self._backends, self._dispatcher, writer, recorder, metrics)
        self._sweeper = Sweeper(fleet.clusters, self._targets, lambda job, uid: is_current(caches.jobs.get(job), uid))
        self._jobs = Controller("jobs", self._reconcile, controller_metrics, workers=WORKERS)
        self._sweeps = Controller("sweeps", self._sweeper.reconcile, controller_metrics, workers=2, max_backoff=2)
        self._orphans = Controller(
            "orphans", Collector(caches, runs, own.gc_interval_sec).reconcile, controller_metrics
        )

    async def run(self) -> None:
        caches = self._caches
        await self._reconciler.protect_inherited()
        async with asyncio.TaskGroup() as group:
            for part in (self._dispatcher, self._backends.pods, self._backends.pipelines):
                group.create_task(part.run())
            caches.jobs.on_change(lambda name, *_: self._wake(name))
            caches.workloads.on_change(self._workload_changed)
            caches.on_fleet_change(lambda old, new: self._wake_in_turn(self._audience.of_change(old, new)))
            self._fleet.clusters.on_change(lambda name, *_: self._sweeps.queue.add(name), replay=True)
            self._wake_in_turn({*caches.jobs, *caches.workloads})
            self._orphans.queue.add_after("orphans", self._settings.fournos.gc_interval_sec)
            for controller in (self._jobs, self._sweeps, self._orphans):
                group.create_task(controller.run())

    async def _reconcile(self, name: str) -> float | None:
        # Filed before each pass and from the same fleet, so that no later change can slip by.
        self._audience.file(name, self._caches.jobs.get(name), self._caches.fleet())
        return await self._reconciler.reconcile(name)

    def _wake(self, name: str) -> None:
        self._jobs.queue.add(name)

    def _wake_in_turn(self, names: Iterable[str]) -> None:
        """Behind the jobs that have news of their own, such as a new one; the most urgent and oldest first."""
        for name in names:
            self._jobs.queue.add(name, self._rank(self._caches.jobs.get(name)))

    def _rank(self, job: Job | None) -> Rank:
        if job is None:
            return (0,)
        priority = self._caches.priorities.get(job.spec.priority, 0)
        return (-priority, job.meta.created.timestamp())

    def _workload_changed(self, name: str, old: Workload | None, new: Workload | None) -> None:
        self._wake(name)
        held = [workload.flavor if workload and workload.holds_cluster else None for workload in (old, new)]
        for cluster in filter(None, held) if held[0] != held[1] else ():
            self._wake_around(cluster)

    def _wake_around(self, cluster: str) -> None:
        fleet = self._caches.fleet()
        self._wake_in_turn(self._audience.of_site(fleet.cluster(cluster), fleet.queue.gpu_prefix))

    def _target_changed(self, cluster: str, job_name: str | None) -> None:
        if job_name is not None:
            self._wake(job_name)
        else:
            target = self._targets.find(cluster)
            self._wake_in_turn(target.job_names if target else ())
            self._wake_around(cluster)
        if self._sweeper.is_due(cluster):
            self._sweeps.queue.add(cluster)

    def _pipelines_changed(self) -> None:
        self._wake_in_turn(name for name, job in self._caches.jobs.items() if job.kind.resolves)

    async def _reach(self, cluster: str) -> None:
        """A pipeline creates nothing on its cluster, so a probe shows that it has not just died."""
        if cluster in self._fleet.clusters:
            result = await probe(self._credential_store.credentials(cluster), self._settings.hearth.probe_timeout_sec)
            if result and result.cause:
                raise Unreachable(result.message)
