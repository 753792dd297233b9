"""Fournos as a whole: its parts, and which change wakes which job."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from datetime import UTC, datetime
from functools import partial
from typing import Any

from prometheus_client import CollectorRegistry

from fournos.api import Attempt, BackendName, Job
from fournos.backends.base import Backend, Listener
from fournos.config.settings import FournosSettings
from fournos.controller.accounting.accountant import Accountant
from fournos.controller.accounting.gpu_seconds import GpuSeconds
from fournos.controller.accounting.team_reporter import TeamReporter
from fournos.controller.caches import JobCaches
from fournos.controller.jobs.dispatcher import Dispatcher
from fournos.controller.jobs.garbage_collector import GarbageCollector
from fournos.controller.jobs.job_index import JobIndex
from fournos.controller.jobs.lease_renewer import LeaseRenewer
from fournos.controller.jobs.reconciler import JobReconciler
from fournos.controller.jobs.recovery_gate import RecoveryGate
from fournos.controller.jobs.sweep_ends import SweepEnds
from fournos.controller.jobs.sweep_turns import SweepTurns
from fournos.controller.jobs.writer import Writer
from fournos.controller.metrics import FournosMetrics
from fournos.controller.scheduling.capacity_reporter import CapacityReporter
from fournos.controller.scheduling.scheduler_cache import SchedulerCache
from fournos.core.fleet import Fleet
from fournos.core.observation import Observation
from fournos.core.scheduling.capacity import Rank
from fournos.core.workload import Workload
from hearth.caches import FleetCaches
from hearth.kube.client import Client
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kube.events import Recorder
from hearth.kube.informer_group import InformerGroup
from hearth.kube.workqueue import SortKey
from hearth.objects import Event, Key
from hearth.targets.node_cache import NodeCache

WORKERS = 16
# Changes come in bursts, and each of these waits for the rest of one.
PLANNING_PAUSE_SECONDS = 0.1
SETTLING_SECONDS = 1


class Fournos(Listener):
    def __init__(
        self,
        fleet: FleetCaches,
        caches: JobCaches,
        node_cache: NodeCache,
        lease_reader: Client,
        make_backends: Callable[[Listener], Mapping[BackendName, Backend]],
        check_launch: Callable[[str, str], None],
        before_removal: Callable[[str], Awaitable[None]],
        settings: FournosSettings,
        recorder: Recorder,
        registry: CollectorRegistry,
        controller_metrics: ControllerMetrics,
        with_progress: Callable[[Observation], Observation] = lambda seen: seen,
    ) -> None:
        self._fleet, self._caches, self._settings, self._recorder = fleet, caches, settings, recorder
        self._check_launch = check_launch
        backends, clock = make_backends(self), partial(datetime.now, UTC)
        self.backends = list(backends.values())
        self._indexes, self._node_cache = {team.namespace: JobIndex() for team in settings.all_teams}, node_cache
        self._scheduler_cache = SchedulerCache(
            caches, node_cache, self.backends, settings.timeouts.reserve, clock, self._wake, self._replan
        )
        self._leases = LeaseRenewer(lease_reader, caches, backends, check_launch, registry, clock)
        self._dispatcher = Dispatcher(
            self._wake, check_launch, self._leases.with_lease, before_removal, with_progress, clock
        )
        writer, metrics = Writer(caches, settings.kueue_local_queue_name), FournosMetrics(registry, caches)
        counter = GpuSeconds(registry, settings.all_teams, caches.fleet, clock)
        self._accountant = Accountant(
            caches, fleet.clusters.namespace, settings.team_of, counter, clock, self._wake, controller_metrics
        )
        self._sweep_turns = SweepTurns(caches.jobs, self._wake, controller_metrics)
        self._sweep_ends = SweepEnds(caches.jobs, self._wake)
        self._reconciler = JobReconciler(
            caches,
            backends,
            self._dispatcher,
            self._scheduler_cache,
            writer,
            recorder,
            metrics,
            settings.timeouts,
            clock,
            self._accountant.awaits_booking,
            self._sweep_turns.is_called,
            self._sweep_ends.ended_at,
        )
        self._recovery_gate = RecoveryGate(fleet.clusters, caches.jobs, self.backends)
        self._is_recovering = False
        self._team_reporter = TeamReporter(fleet, caches, settings, registry)
        collector = GarbageCollector(caches, self.backends, settings.gc_interval_sec)
        self._jobs = Controller("jobs", self._reconcile, controller_metrics, workers=WORKERS)
        self._recoveries = Controller("sweeps", self._recovery_gate.reconcile, controller_metrics, max_backoff=2)
        self._nominations = Controller("invitations", self._plan, controller_metrics)
        self._node_changes = Controller("nodes", self._after_node_changes, controller_metrics)
        self._capacity_reports = Controller(
            "room", CapacityReporter(fleet.clusters, caches, self._scheduler_cache).reconcile, controller_metrics
        )
        self._orphans = Controller("orphans", collector.reconcile, controller_metrics)

    async def run(self) -> None:
        caches = self._caches
        self._accountant.start()
        await self._reconciler.protect_inherited()
        async with asyncio.TaskGroup() as group:
            group.create_task(self._dispatcher.run())
            for backend in self.backends:
                group.create_task(backend.run())
            group.create_task(self._leases.run())
            caches.jobs.on_change(lambda key, *_: self._wake(key))
            caches.jobs.on_change(self._wake_started_run)
            caches.jobs.on_change(self._free_failed_pods)
            caches.workloads.on_change(self._workload_changed)
            for informer in (caches.jobs, caches.workloads):
                informer.on_change(partial(self._report_unreadable, informer), replay=True)
            caches.on_fleet_change(self._fleet_changed)
            for namespace, index in self._indexes.items():
                caches.on_fleet_change(partial(self._wake_concerned, index), namespace)
            for team in self._settings.teams:
                for each in caches.informers_in(team.namespace):
                    each.on_state(partial(self._wake_team, team.namespace))
            self._team_reporter.start()
            self._sweep_turns.start()
            self._sweep_ends.start()
            self._node_cache.on_change(self._node_changed)
            self._node_cache.on_use_change(self.use_changed)
            self._scheduler_cache.on_use_change(self._report_capacity)
            self._fleet.clusters.on_change(self._check_recoveries, replay=True)
            self._wake_in_turn({*caches.jobs, *caches.workloads})
            self._orphans.queue.add_after("orphans", self._settings.gc_interval_sec)
            for controller in (
                self._jobs,
                self._recoveries,
                self._nominations,
                self._node_changes,
                self._capacity_reports,
                self._orphans,
                self._accountant.controller,
                self._sweep_turns.controller,
            ):
                group.create_task(controller.run())

    def job_changed(self, job: Key) -> None:
        self._wake(job)
        if self._is_recovering:
            self._recoveries.queue.add("fleet")

    def use_changed(self, cluster: str) -> None:
        self._scheduler_cache.use_changed(cluster)

    def cluster_changed(self, cluster: str) -> None:
        self.use_changed(cluster)
        self._wake_in_turn(job for backend in self.backends for job in backend.jobs_on(cluster) or ())
        self._wake_around(cluster)
        self._check_recoveries()

    def access_refused(self, cluster: str, namespace: str) -> None:
        self._check_launch(cluster, namespace)

    def is_undecided(self, job: Key, attempt_uid: str) -> bool:
        attempt = _undecided(self._caches.jobs.get(job))
        return attempt is not None and attempt.uid == attempt_uid

    def all_changed(self) -> None:
        self._wake_in_turn(
            key for key, job in self._caches.jobs.items() if job.status.open_attempt or not job.status.phase
        )

    async def _reconcile(self, key: Key) -> float | None:
        if key.namespace not in self._indexes:
            return None  # Pods of a job in a namespace that is not ours, or no longer is, are not ours to remove.
        # Indexed before each pass and from the same fleet, so that no later change can slip by.
        self._indexes[key.namespace].update(key, self._caches.jobs.get(key), self._caches.fleet(key.namespace))
        return await self._reconciler.reconcile(key)

    def _report_capacity(self, cluster: str) -> None:
        self._capacity_reports.queue.add_after(cluster, SETTLING_SECONDS)

    def _replan(self) -> None:
        self._nominations.queue.add_after("fleet", PLANNING_PAUSE_SECONDS)

    async def _plan(self, _: str) -> float | None:
        return self._scheduler_cache.plan()

    def _fleet_changed(self, old: Fleet, new: Fleet) -> None:
        for name in {*old.clusters, *new.clusters}:
            if old.cluster(name) != new.cluster(name):
                self._scheduler_cache.nodes_changed(name)
                self.use_changed(name)

    def _wake_concerned(self, index: JobIndex, old: Fleet, new: Fleet) -> None:
        self._wake_in_turn(index.of_change(old, new))
        for cluster in new.clusters if old.queue.problem != new.queue.problem else ():
            self._report_capacity(cluster)

    def _wake_team(self, namespace: str) -> None:
        """Its jobs were left alone while they could not be listed."""
        clusters = self._caches.fleet().clusters
        on_targets = (job for each in self.backends for name in clusters for job in each.jobs_on(name) or ())
        keys = {*self._caches.jobs, *self._caches.workloads, *on_targets}
        self._wake_in_turn(key for key in keys if key.namespace == namespace)

    def _node_changed(self, cluster: str, _: str | None) -> None:
        self._scheduler_cache.nodes_changed(cluster)
        # After Hearth's own pause, so that a lost node's jobs hear of it once, with the new quota.
        self._node_changes.queue.add_after(cluster, 2 * SETTLING_SECONDS)

    async def _after_node_changes(self, cluster: str) -> None:
        self.use_changed(cluster)
        self._wake_around(cluster)

    def _wake(self, key: Key) -> None:
        self._jobs.queue.add(key)

    def _wake_in_turn(self, keys: Iterable[Key]) -> None:
        """Behind the jobs that have news of their own, such as a new one; the most urgent and oldest first."""
        for key in keys:
            self._jobs.queue.add(key, self._rank(key))

    def _rank(self, key: Key) -> SortKey:
        job = self._caches.jobs.get(key)
        return Rank.of(job, self._caches.priorities.get(job.spec.priority, 0)) if job else (0,)

    def _wake_around(self, cluster: str) -> None:
        fleet = self._caches.fleet()
        for index in self._indexes.values():
            self._wake_in_turn(index.of_cluster(fleet.cluster(cluster), fleet.queue.gpu_prefix))

    def _free_failed_pods(self, _: Key, old: Job | None, new: Job | None) -> None:
        if (attempt := _undecided(old)) and not _undecided(new):
            self.use_changed(attempt.cluster)

    def _wake_started_run(self, key: Key, old: Job | None, _: Job | None) -> None:
        if old and old.status.starting_run:
            self._wake(Key(key.namespace, old.status.starting_run))

    def _workload_changed(self, key: Key, old: Workload | None, new: Workload | None) -> None:
        self._wake(key)
        if (old and old.flavor) != (new and new.flavor):
            if new and new.flavor:
                self._scheduler_cache.quota_reserved(key, new.flavor)
            self._replan()
            for cluster in filter(None, (each.flavor for each in (old, new) if each)):
                self._report_capacity(cluster)
            if self._settings.uses_cohort:
                self._scheduler_cache.shares_changed()
                self._wake_in_turn(self._scheduler_cache.reserving_jobs)  # Their team may have reached its limit.
        held = [workload.held_cluster if workload else None for workload in (old, new)]
        for cluster in filter(None, held) if held[0] != held[1] else ():
            self._wake_around(cluster)

    def _check_recoveries(self, *_: object) -> None:
        self._is_recovering = bool(self._recovery_gate.due())
        if self._is_recovering:
            self._recoveries.queue.add("fleet")

    def _report_unreadable(self, informer: InformerGroup[Any], key: Key, *_: object) -> None:
        if unreadable := informer.unreadable.get(key):
            message = f"Fournos cannot read it, and leaves all of the job as it is: {unreadable.reason}"
            self._recorder.emit(informer.resource, unreadable.meta, Event("Unreadable", message, warning=True))


def _undecided(job: Job | None) -> Attempt | None:
    attempt = job.status.open_attempt if job else None
    return attempt if attempt and not attempt.ending else None
