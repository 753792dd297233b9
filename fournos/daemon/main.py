"""The composition root: one process, one TaskGroup, the lease and the HTTP endpoints."""

import asyncio
import gc
import signal
import socket
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AsyncExitStack, suppress
from datetime import UTC, datetime
from functools import partial
from typing import Any

import structlog
from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector, disable_created_metrics

from fournos.api import HUB_LABEL
from fournos.apiserver.reviews import Reviews
from fournos.apiserver.sessions import Sessions
from fournos.apiserver.volume_claims import ClaimLister
from fournos.config import preflight
from fournos.config.environment import LEASE, Settings, StartupError
from fournos.controller.caches import JobCaches
from fournos.controller.manager import Fournos
from fournos.controller.scheduling.slot_migration import SlotMigration
from fournos.controller.uploads.collector import UploadCollector
from fournos.controller.uploads.store import UploadStore
from fournos.daemon import logging
from fournos.daemon.backends import make_backends, read_resolve_template
from fournos.daemon.endpoints import serving, serving_logs
from fournos.logs.archive import store
from fournos.logs.archive.archiver import LogArchiver
from fournos.logs.archive.container_follower import MOST_FOLLOWED
from fournos.logs.log_clients import LogClients
from fournos.logs.progress_watcher import ProgressWatcher
from fournos.logs.tail_keeper import TailKeeper
from fournos.notifications.addresses import Addresses
from fournos.notifications.notifier import Notifier
from fournos.notifications.outbox import Outbox
from hearth.caches import FleetCaches
from hearth.kube import errors, kubeconfig
from hearth.kube.client import Client
from hearth.kube.controller import ControllerMetrics
from hearth.kube.events import Recorder
from hearth.kube.informer import BaseInformer
from hearth.kube.leader import Election, LeadershipLost, renew_unelected
from hearth.kube.resources import LEASES, NAMESPACES
from hearth.manager import Hearth
from hearth.targets.credential_store import CredentialStore
from hearth.targets.node_cache import NodeCache
from hearth.targets.registry import TargetRegistry

log = structlog.get_logger()

# Jobs, Workloads, LocalQueues, PipelineRuns and resolve Jobs; pods and ConfigMaps.
HUB_WATCHES_PER_TEAM, TARGET_WATCHES_PER_TEAM = 5, 2
_ERROR_KINDS = (
    errors.Unreachable,
    errors.ServerError,
    errors.Throttled,
    errors.Unauthorized,
    errors.Forbidden,
    errors.Conflict,
    errors.Refused,
)


def main() -> int:
    """Run until SIGTERM or SIGINT. Raises StartupError; a loop that dies ends the process, to be restarted."""
    settings = Settings.from_environment()
    logging.configure(settings.fournos.log_level, settings.fournos.log_format)
    disable_created_metrics()  # type: ignore[no-untyped-call]
    collect_garbage_rarely()
    try:
        asyncio.run(_until_signalled(Daemon(settings)))
    except ExceptionGroup as group:
        lost = group.subgroup(LeadershipLost)
        log.error("stopping: the lease is lost" if lost else "stopping: a loop has died", exc_info=not lost)
        return 1
    log.info("stopped")
    return 0


def collect_garbage_rarely() -> None:
    """A full collection holds up every probe for 0.1 s. At Python's defaults, 64 clusters cause one every 20 s."""
    gc.freeze()  # The imported modules need not be walked.
    gc.set_threshold(10_000)  # A probe's objects then die before they count as old.


async def _until_signalled(daemon: "Daemon") -> None:
    # Name lookups run in threads that no deadline frees. Those of dead clusters must not use up the pool.
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(max_workers=512))
    task = asyncio.create_task(daemon.run())
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    with suppress(asyncio.CancelledError):
        await task


async def _synced(informers: list[BaseInformer[Any, Any]]) -> None:
    for informer in informers:
        await informer.synced.wait()


class Daemon:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._resolve_template = read_resolve_template(settings)
        self._archive = store.connect(settings.fournos.logs_archive)
        self._registry = CollectorRegistry()
        self._informers: list[BaseInformer[Any, Any]] = []
        self._failure = ""
        ProcessCollector(registry=self._registry)
        self._leader = Gauge("fournos_leader", "1 on the replica that writes.", registry=self._registry)
        self._api_errors = Counter(
            "fournos_api_errors", "Failed requests to API servers.", ["server", "kind"], registry=self._registry
        )

    async def run(self) -> None:
        own = self._settings.fournos
        try:
            credentials = kubeconfig.from_environment()
        except errors.KubeconfigError as error:
            raise StartupError(str(error)) from None
        async with (
            serving(own.http_host, own.http_port, self._registry, lambda: self._failure, self._unsynced),
            Client(
                credentials, watches=HUB_WATCHES_PER_TEAM * len(own.teams), on_error=self._error_counter("hub")
            ) as hub,
            # Its own connections, so that a storm of writes cannot delay a renewal.
            Client(credentials, attempts=1, timeout=3) as lease_client,
            # The same for the reads that come before each renewal of a fenced pod's lease.
            Client(credentials, attempts=2, timeout=5, on_error=self._error_counter("hub")) as lease_reader,
            AsyncExitStack() as stack,
        ):
            await self._serve(hub, lease_client, lease_reader, stack)

    async def _serve(self, hub: Client, lease_client: Client, lease_reader: Client, stack: AsyncExitStack) -> None:
        settings, registry = self._settings, self._registry
        fleet = FleetCaches(hub, settings.hearth.namespace, settings.fournos.secrets_namespace)
        caches = JobCaches(hub, fleet, settings.fournos)
        informers, team_informers = caches.informers, caches.team_informers
        hub_id = await self._check_hub(hub, informers)

        credential_store = CredentialStore(fleet, settings.fournos, settings.hearth.allow_exec_plugins)
        targets = await stack.enter_async_context(TargetRegistry(fleet, credential_store))
        log_clients = await stack.enter_async_context(LogClients(hub.credentials, targets, settings.fournos))
        tail_keeper = TailKeeper(caches.jobs, log_clients, settings.fournos)
        # Its streams last as long as their pods, and must leave the users' connections to them.
        archive_clients = await stack.enter_async_context(
            LogClients(hub.credentials, targets, settings.fournos, MOST_FOLLOWED)
        )
        archiver = LogArchiver(caches.jobs, archive_clients, self._archive, settings.fournos.logs_sample_sec, registry)

        async def before_removal(attempt_uid: str) -> None:
            await asyncio.gather(tail_keeper.before_removal(attempt_uid), archiver.before_removal(attempt_uid))

        node_cache = NodeCache(
            targets, partial(Client, attempts=2), f"{HUB_LABEL}!={hub_id}", settings.hearth.broken_node_conditions
        )
        addresses = Addresses(settings.fournos.notifications_dir)
        uploads = UploadStore(log_clients.hub, settings.fournos)
        if port := settings.fournos.logs_port:
            reviews = Reviews(fleet, caches, node_cache, log_clients, addresses, settings.fournos)
            sessions = Sessions(caches.jobs, log_clients, targets)
            await stack.enter_async_context(
                serving_logs(
                    settings.fournos.http_host,
                    port,
                    caches.jobs,
                    log_clients,
                    reviews,
                    sessions,
                    uploads,
                    ClaimLister(fleet.clusters, log_clients, settings.fournos),
                    self._archive,
                )
            )
        recorder, controllers = Recorder(hub), ControllerMetrics(registry)
        watches = TARGET_WATCHES_PER_TEAM * len(settings.fournos.teams)
        connect = partial(Client, attempts=2, watches=watches, on_error=self._error_counter("target"))
        hearth = Hearth(
            fleet,
            caches.jobs,
            targets,
            node_cache,
            settings.fournos,
            settings.hearth,
            recorder,
            registry,
            controllers,
        )
        caches.on_read_fleet(hearth.discover_now)
        backends = partial(
            make_backends,
            settings,
            hub_id,
            fleet,
            credential_store,
            targets,
            node_cache,
            connect,
            self._resolve_template,
        )
        clock = partial(datetime.now, UTC)
        outbox = Outbox(
            hub, settings.hearth.namespace, settings.fournos.all_teams, addresses, clock, registry, controllers
        )
        notifier = Notifier(caches.jobs, settings.fournos.team_of, outbox, recorder, clock, controllers)
        progress = ProgressWatcher(
            caches.jobs,
            log_clients,
            settings.fournos.timeouts.stalled,
            lambda job: fournos.job_changed(job),
            clock,
        )
        fournos: Fournos = Fournos(
            fleet,
            caches,
            node_cache,
            lease_reader,
            backends,
            hearth.check_launch,
            before_removal,
            settings.fournos,
            recorder,
            registry,
            controllers,
            progress.with_progress,
        )
        collector = UploadCollector(
            uploads, caches.jobs, fournos.backends, settings.fournos.gc_interval_sec, controllers
        )
        queue_name = settings.hearth.kueue_cluster_queue_name
        slots = SlotMigration(fleet, caches, queue_name, controllers, uses_cohort=settings.fournos.uses_cohort)
        log_readers = (tail_keeper, archiver, progress)

        async def lead(was_standby: bool = False) -> None:
            # A standby's watches may be behind, and not equally so. It must not undo what its predecessor did last.
            for informer in (*informers, *team_informers) if was_standby else ():
                informer.restart()
            await _synced(informers)
            for informer in team_informers:
                await informer.settled()
            self._leader.set(1)
            try:
                async with asyncio.TaskGroup() as loops:
                    for loop in (recorder, node_cache, hearth, *log_readers, fournos, slots, collector, notifier):
                        loops.create_task(loop.run())
            finally:
                self._leader.set(0)
                self._failure = "the loops have stopped"

        self._informers = informers
        async with asyncio.TaskGroup() as group:
            for informer in (*informers, *team_informers):
                group.create_task(informer.run())
            await _synced(informers)
            log.info("ready", hub=hub_id, jobs=len(caches.jobs), clusters=len(fleet.clusters))
            if settings.fournos.leader_election:
                identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
                await Election(lease_client, LEASE, settings.hearth.namespace, identity).lead(lead)
            else:
                group.create_task(renew_unelected(lease_client, LEASE, settings.hearth.namespace))
                await lead()

    async def _check_hub(self, hub: Client, informers: list[BaseInformer[Any, Any]]) -> str:
        """Returns the id that marks this hub's objects on the targets."""
        own = self._settings.fournos
        try:
            if problem := await preflight.kueue_problem(hub) or await preflight.crd_problem(hub):
                raise StartupError(problem)
            for informer in informers:
                await hub.request("GET", informer.resource.path(informer.namespace), query={"limit": 1})
            if own.leader_election:
                await hub.find(LEASES, LEASE, self._settings.hearth.namespace)
            return own.hub_id or str((await hub.get(NAMESPACES, own.workload_namespace))["metadata"]["uid"])
        except errors.NotFound as error:
            raise StartupError(f"{error}; create it or set FOURNOS_WORKLOAD_NAMESPACE") from None
        except errors.KubeError as error:
            raise StartupError(f"cannot use the hub: {error}") from None

    def _unsynced(self) -> str:
        behind = [each.resource.kind for each in self._informers if each.error or not each.synced.is_set()]
        return "starting" if not self._informers else f"not synced: {', '.join(behind)}" if behind else ""

    def _error_counter(self, server: str) -> Callable[[errors.KubeError], None]:
        counters = {kind: self._api_errors.labels(server, kind.__name__) for kind in _ERROR_KINDS}

        def count(error: errors.KubeError) -> None:
            if kind := next((kind for kind in counters if isinstance(error, kind)), None):
                counters[kind].inc()

        return count
