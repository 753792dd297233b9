"""Hearth as a whole: which change wakes which controller."""

import asyncio
from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any, Generic

from prometheus_client import CollectorRegistry

from hearth.api import Cluster, NodeIncident
from hearth.caches import FleetCaches
from hearth.clusters import locks
from hearth.clusters.reconciler import ClusterReconciler, J
from hearth.clusters.secret_reconciler import SecretReconciler
from hearth.health.metrics import HearthMetrics
from hearth.health.prober import Prober
from hearth.health.suspects import SuspicionIndex
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.events import Recorder
from hearth.kube.informer import NameInformer
from hearth.kube.informer_group import InformerGroup
from hearth.kube.tasks import Tasks
from hearth.objects import Event, Key
from hearth.quota.reconciler import QuotaReconciler
from hearth.quota.team_queues import TeamDemand, claim_of
from hearth.settings import HearthSettings, SharedSettings
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry

# Nodes tend to change together, and every change of quota makes Kueue rewrite all waiting Workloads.
NODE_CHANGE_SECONDS = 1
DISCOVERY_SECONDS = 3


class Hearth(Generic[J]):
    def __init__(
        self,
        caches: FleetCaches,
        jobs: InformerGroup[J],
        targets: TargetRegistry,
        node_cache: NodeCache,
        shared: SharedSettings,
        settings: HearthSettings,
        recorder: Recorder,
        registry: CollectorRegistry,
        controller_metrics: ControllerMetrics,
    ) -> None:
        self._caches = caches
        self._jobs = jobs
        self._recorder = recorder
        self._targets = targets
        self._node_cache = node_cache
        # By job UID, for the few jobs that have any.
        self._node_faults: dict[str, tuple[NodeIncident, ...]] = {}
        self._suspicions = SuspicionIndex(shared.team_of)
        self._fenced_jobs: set[Key] = set()
        self._shared = shared
        self._settings = settings
        self._metrics = HearthMetrics(registry, caches.clusters, [team.name for team in shared.all_teams])
        self._probers: dict[str, Prober] = {}
        self._probing: dict[str, asyncio.Future[None]] = {}
        self._tasks = Tasks()
        self._discovery: asyncio.Future[None] | None = None
        self._status_stored = asyncio.Event()

        # How many jobs make each claim, the oldest claim first.
        self._claims = Counter[TeamDemand]()
        quota_reconciler = QuotaReconciler(
            caches, settings.kueue_cluster_queue_name, shared, self._claims, lambda name: self._clusters.queue.add(name)
        )
        self._reconciler = ClusterReconciler(
            caches,
            jobs,
            node_cache,
            self._node_faults,
            self._suspicions,
            self._probers,
            quota_reconciler,
            recorder,
            self._metrics,
        )
        self._secrets = Controller("secrets", SecretReconciler(caches, shared, recorder).reconcile, controller_metrics)
        self._quota = Controller("quota", quota_reconciler.reconcile, controller_metrics)
        self._clusters: Controller[str] = Controller(
            "clusters", self._reconciler.reconcile, controller_metrics, workers=8, max_backoff=2
        )

    async def run(self) -> None:
        await self._tasks.run(self._start)

    def check_launch(self, cluster: str, job_namespace: str) -> None:
        """Have our own dry run decide whether the cluster can take work: at most once a probe interval."""
        if prober := self._probers.get(cluster):
            prober.check_launch()
            if team := self._shared.team_of(job_namespace):
                prober.teams.check(team.name)

    async def discover_now(self) -> None:
        """List every reachable cluster's nodes afresh, and return when their inventories are stored.

        Callers at the same time share one pass. A slow cluster is not waited for beyond DISCOVERY_SECONDS.
        """
        if self._discovery is None or self._discovery.done():
            self._discovery = self._tasks.start(self._discover_all)
        await asyncio.wait([self._discovery], timeout=DISCOVERY_SECONDS)

    async def _discover_all(self) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(DISCOVERY_SECONDS):
                await asyncio.gather(*map(self._discover, self._probers))

    async def _discover(self, name: str) -> None:
        await self._node_cache.relist(name)
        while not self._reconciler.is_counted(name):
            self._clusters.queue.add(name)
            self._status_stored.clear()
            await self._status_stored.wait()

    def _start(self) -> None:
        caches = self._caches
        caches.clusters.on_change(self._cluster_changed, replay=True)
        caches.secrets.on_change(lambda name, *_: self._secrets.queue.add(name), replay=True)
        caches.flavors.on_change(lambda name, *_: self._clusters.queue.add(name))
        self._jobs.on_change(self._job_changed, replay=True)
        if self._shared.uses_cohort:
            self._jobs.on_change(self._count_claims, replay=True)
        self._node_cache.on_change(self._node_changed)
        for informer in (caches.flavors, caches.cluster_queues, caches.cohorts):
            informer.on_change(lambda *_: self._quota.queue.add("fleet"), replay=True)
        for cache in caches.informers:
            cache.on_change(partial(self._report_unreadable, cache), replay=True)
        for controller in (self._secrets, self._quota, self._clusters):
            self._tasks.start(controller.run)

    def _cluster_changed(self, name: str, old: Cluster | None, new: Cluster | None) -> None:
        if old and new and old.without_room == new.without_room:
            return
        self._status_stored.set()
        self._quota.queue.add("fleet")
        if (old and old.status.cluster_id) != (new and new.status.cluster_id):
            for other in self._caches.clusters:  # It may have become a duplicate, or ceased to be one.
                self._clusters.queue.add(other)
        if old and (new is None or new.meta.uid != old.meta.uid):
            self._probing.pop(name).cancel()
            del self._probers[name]
            self._metrics.remove(name)
        if new is None or (old and new.meta.uid != old.meta.uid):
            self._secrets.queue.add(self._shared.kubeconfig_secret(name))
        if old and (new is None or new.spec.kubeconfig_secret != old.spec.kubeconfig_secret):
            self._secrets.queue.add(old.spec.kubeconfig_secret)
        if new and name not in self._probers:
            self._metrics.add(name)
            prober = Prober(
                new,
                self._targets,
                self._node_cache,
                self._settings,
                self._shared,
                lambda: bool(self._fenced_jobs),
                self._metrics,
                lambda: self._clusters.queue.add(name),
            )
            self._probers[name], self._probing[name] = prober, self._tasks.start(prober.run)
        if new:
            self._probers[name].cluster = new
            self._clusters.queue.add(name)

    def _node_changed(self, cluster: str, node: str | None) -> None:
        self._clusters.queue.add_after(cluster, NODE_CHANGE_SECONDS if node else 0)

    def _report_unreadable(self, cache: NameInformer[Any], name: str, *_: object) -> None:
        # Flavors and queues have no namespace for an Event. The condition QuotaSynced names them.
        if (unreadable := cache.unreadable.get(name)) and unreadable.meta.namespace:
            message = f"It cannot be read, and is left as it is until that is corrected: {unreadable.reason}"
            self._recorder.emit(cache.resource, unreadable.meta, Event("Unreadable", message, warning=True))

    def _track_fenced(self, key: Key, job: J | None) -> None:
        """A missing right is asked for again only while there is a job that needs it."""
        if not (job and job.summary.fenced):
            self._fenced_jobs.discard(key)
        elif key not in self._fenced_jobs:
            self._fenced_jobs.add(key)
            for prober in self._probers.values():
                prober.recheck_missing_right()

    def _count_claims(self, key: Key, old: J | None, new: J | None) -> None:
        before, after = (claim_of(key.namespace, job.summary) if job else None for job in (old, new))
        if before == after:
            return
        known = set(self._claims)
        self._claims += Counter(filter(None, [after]))
        self._claims -= Counter(filter(None, [before]))
        if self._claims.keys() != known:
            self._quota.queue.add("fleet")

    def _job_changed(self, key: Key, old: J | None, new: J | None) -> None:
        self._track_fenced(key, new)
        for name in self._suspicions.update(key, new):
            self._clusters.queue.add(name)
        known = self._node_faults.pop(old.meta.uid, ()) if old else ()
        if new and (faults := new.summary.node_faults):
            self._node_faults[new.meta.uid] = faults
            for fault in set(faults) - set(known):
                self._clusters.queue.add(fault.cluster)
        for job in filter(None, (old, new)):
            for cluster in (job.summary.locks, key.name.removeprefix(locks.JOB_PREFIX)):
                if cluster in self._probers:
                    self._clusters.queue.add(cluster)
            if (host := self._caches.clusters.get(job.summary.runs_on or "")) and host.meta.deleting:
                self._clusters.queue.add(host.meta.name)
