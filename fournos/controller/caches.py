"""The informers on the hub that describe jobs, and the views that are derived from them."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any

from fournos.api import JOBS, Job
from fournos.config.settings import FournosSettings
from fournos.controller.reservations import Reservations
from fournos.core.accounting.usage import GpuUsage
from fournos.core.fleet import Fleet, build_fleet
from fournos.core.scheduling.shares import Shares
from fournos.core.workload import Workload
from hearth.api import Cluster
from hearth.caches import FleetCaches
from hearth.health.suspects import SuspicionIndex
from hearth.kube.client import Client
from hearth.kube.errors import Unreachable
from hearth.kube.informer import BaseInformer, NameInformer
from hearth.kube.informer_group import InformerGroup
from hearth.kueue import LOCAL_QUEUES, PRIORITY_CLASSES, WORKLOADS, LocalQueue
from hearth.objects import Key
from hearth.teams import Team

READ_TIMEOUT_SECONDS = 5


class JobCaches:
    def __init__(self, hub: Client, fleet: FleetCaches, settings: FournosSettings) -> None:
        namespaces = [team.namespace for team in settings.all_teams]
        self.jobs = InformerGroup(hub, JOBS, Job.of, namespaces)
        self.workloads = InformerGroup(hub, WORKLOADS, Workload.of, namespaces)
        self.local_queues = InformerGroup(hub, LOCAL_QUEUES, LocalQueue.of, namespaces)
        self.priorities: NameInformer[int] = NameInformer(hub, PRIORITY_CLASSES, lambda obj: obj["value"])
        # The runs that a schedule is still creating.
        self.starting_runs: set[Key] = set()
        self.fleet_read_at: datetime | None = None
        self._reading = asyncio.Lock()
        self._sources = fleet
        self._settings = settings
        self._fleets, self._outdated = dict.fromkeys(namespaces, Fleet()), True
        self._fleet_handlers: dict[str, list[Callable[[Fleet, Fleet], None]]] = {each: [] for each in namespaces}
        self._reservations = Reservations(settings.all_teams)
        self._read_handlers: list[Callable[[], Awaitable[None]]] = []
        self.usage = GpuUsage(settings.gpu_resource_prefix)
        self._free_quota: Mapping[tuple[str, str], float] | None = None
        self._suspicions = SuspicionIndex(settings.team_of)
        self.jobs.on_change(self._track_suspicions)
        self.jobs.on_change(self._track_starting_run)
        self.workloads.on_change(self._count_usage)
        self.workloads.on_change(self._reservations.update)
        self._fleet_informers: list[BaseInformer[Any, Any]] = [
            fleet.clusters,
            fleet.flavors,
            fleet.cluster_queues,
            fleet.cohorts,
            self.priorities,
        ]
        for informer in (*self._fleet_informers, *self.local_queues.by_namespace.values()):
            informer.on_change(self._outdate)

    @property
    def informers(self) -> list[BaseInformer[Any, Any]]:
        """Those that the daemon cannot do without."""
        return [*self._sources.informers, *self.informers_in(self._settings.workload_namespace), self.priorities]

    @property
    def team_informers(self) -> list[BaseInformer[Any, Any]]:
        """Each of these may fail, and then holds up only its team."""
        return [informer for team in self._settings.teams for informer in self.informers_in(team.namespace)]

    def informers_in(self, namespace: str) -> list[BaseInformer[Any, Any]]:
        return [group.by_namespace[namespace] for group in (self.jobs, self.workloads, self.local_queues)]

    def knows(self, job: Key) -> bool:
        """False if the job or its Workload cannot be read, or is in no namespace that we have listed."""
        groups = (self.jobs, self.workloads)
        return all(group.is_listed(job.namespace) and job not in group.unreadable for group in groups)

    @property
    def cluster_queue_name(self) -> str | None:
        queue = self.local_queues.get(Key(self._settings.workload_namespace, self._settings.kueue_local_queue_name))
        return queue.cluster_queue if queue else None

    def on_fleet_change(self, handler: Callable[[Fleet, Fleet], None], namespace: str | None = None) -> None:
        self._fleet_handlers[namespace or self._settings.workload_namespace].append(handler)

    def on_read_fleet(self, refresh: Callable[[], Awaitable[None]]) -> None:
        """`read_fleet` also waits for this."""
        self._read_handlers.append(refresh)

    def fleet(self, namespace: str | None = None) -> Fleet:
        """As that team sees it; by default, without any team's limits. Built once for any number of changes."""
        if self._outdated:
            before, self._outdated, self._free_quota = self._fleets, False, None
            clusters = self._clusters_with_suspects()
            self._fleets = {team.namespace: self._build_fleet(team, clusters) for team in self._settings.all_teams}
            for each, new in self._fleets.items():
                for handler in self._fleet_handlers[each] if before[each] != new else ():
                    handler(before[each], new)
        return self._fleets[namespace or self._settings.workload_namespace]

    @property
    def free_quota(self) -> Mapping[tuple[str, str], float]:
        fleet = self.fleet()
        if self._free_quota is None:
            self._free_quota = self.usage.free_quota(fleet)
        return self._free_quota

    def shares(self) -> Shares:
        return self._reservations.shares(self.fleet())

    async def read_fleet(self) -> None:
        """List it again. Jobs that ask at the same time share one read."""
        asked = datetime.now(UTC)
        try:
            async with asyncio.timeout(READ_TIMEOUT_SECONDS), self._reading:
                if self.fleet_read_at is None or self.fleet_read_at < asked:
                    local_queues = self.local_queues.by_namespace[self._settings.workload_namespace]
                    lists = (informer.relist() for informer in (*self._fleet_informers, local_queues))
                    await asyncio.gather(*lists, *(refresh() for refresh in self._read_handlers))
                    self.fleet_read_at = datetime.now(UTC)
        except TimeoutError:
            raise Unreachable("the hub did not list its clusters and queues in time") from None

    def _count_usage(self, key: Key, old: Workload | None, new: Workload | None) -> None:
        self.usage.update(key, old, new)
        if any(each and each.flavor for each in (old, new)):
            self._free_quota = None

    def _track_starting_run(self, key: Key, old: Job | None, new: Job | None) -> None:
        if old and old.status.starting_run:
            self.starting_runs.discard(Key(key.namespace, old.status.starting_run))
        if new and new.status.starting_run:
            self.starting_runs.add(Key(key.namespace, new.status.starting_run))

    def _track_suspicions(self, key: Key, _: Job | None, new: Job | None) -> None:
        if self._suspicions.update(key, new):
            self._outdate()

    def _clusters_with_suspects(self) -> dict[str, Cluster]:
        """Ahead of Hearth's write, or a job that is admitted in the same second would meet the bad node too."""
        now = datetime.now(UTC)
        return {
            name: replace(cluster, status=self._suspicions.apply(cluster, cluster.status, now))
            for name, cluster in self._sources.clusters.items()
        }

    def _outdate(self, *_: object) -> None:
        if not self._outdated:
            self._outdated = True
            asyncio.get_running_loop().call_soon(self.fleet)

    def _build_fleet(self, team: Team, clusters: Mapping[str, Cluster]) -> Fleet:
        name = self._settings.kueue_local_queue_name
        return build_fleet(
            queue_name=name,
            local_queue=self.local_queues.get(Key(team.namespace, name)),
            queues=self._sources.cluster_queues,
            flavors=self._sources.flavors,
            clusters=clusters,
            priorities=self.priorities,
            gpu_prefix=self._settings.gpu_resource_prefix,
            cohorts=self._sources.cohorts,
            team=team,
        )
