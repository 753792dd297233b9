"""A live copy of all that the user may see on the hub. Every tab of the browser is served from it."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from typing import Any

from fournos.api import JOBS, Job
from fournos.core.accounting.ledger import Ledger
from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.accounting.usage import GpuUsage
from fournos.core.workload import Workload
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.sdk.installation import Installation
from fournos.sdk.usage import read_usage
from fournos.views.job_list import Entry
from fournos.web.errors import in_words
from fournos.web.recent import Recent
from hearth.api import CLUSTERS, Cluster
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden
from hearth.kube.informer import BaseInformer, Informer, NameInformer
from hearth.kueue import CLUSTER_QUEUES, LOCAL_QUEUES, WORKLOADS
from hearth.objects import Key, Resource, listing
from hearth.teams import Team


class Mirror:
    def __init__(self, hub: Hub, watcher: Client, installation: Installation, visible: Sequence[Team]) -> None:
        self.hub, self.installation = hub, installation
        # By namespace, the teams whose jobs the user may see.
        self.teams = {team.namespace: team for team in visible}
        self.jobs = {namespace: Informer(watcher, JOBS, Job.of, namespace) for namespace in self.teams}
        self.workloads = {namespace: Informer(watcher, WORKLOADS, Workload.of, namespace) for namespace in self.teams}
        self.clusters = NameInformer(watcher, CLUSTERS, Cluster.of, hub.namespaces.clusters)
        self.queues = NameInformer(watcher, CLUSTER_QUEUES, TeamQueue.of)
        self.entries: dict[Key, Entry] = {}
        self.usage = GpuUsage(hub.settings.gpu_resource_prefix)
        self.usage.team = visible[0] if len(visible) == 1 else installation.teams[0]
        self.fleets = {each: Recent("The clusters' quotas", hub.in_namespace(each).fleet) for each in self.teams}
        self.gpu_hours = Recent("The GPU-hours", self._read_gpu_hours)
        # The names of the teams' ClusterQueues.
        self.queue_names: set[str] = set()
        # What the user should know about every view.
        self.notes: list[str] = []
        for namespace in self.teams:
            self.jobs[namespace].on_change(self._index)
            self.workloads[namespace].on_change(self._index)
            self.workloads[namespace].on_change(self.usage.update)
        self.queues.on_change(self._count_queue)

    @property
    def informers(self) -> list[BaseInformer[Any, Any]]:
        return [*self.jobs.values(), *self.workloads.values(), self.clusters, self.queues]

    @property
    def problem(self) -> str | None:
        """Why the copy may be behind."""
        error = next((each.error for each in self.informers if each.error and each.synced.is_set()), None)
        return in_words(error) if error else None

    def _index(self, key: Key, *_: object) -> None:
        jobs, workload = self.jobs[key.namespace], self.workloads[key.namespace].get(key)
        if job := jobs.get(key) or jobs.unreadable.get(key):
            self.entries[key] = Entry.of(job, workload.priority.value if workload and workload.priority else 0)
        else:
            self.entries.pop(key, None)

    def _count_queue(self, _name: str, old: TeamQueue | None, new: TeamQueue | None) -> None:
        if queue := new or (old and replace(old, reserved={}, admitted=0, waiting=0)):
            self.installation.count(queue, self.usage, self.teams)

    async def _read_gpu_hours(self) -> tuple[dict[str, Ledger], list[str]]:
        warnings: list[str] = []
        jobs = {namespace: informer.values() for namespace, informer in self.jobs.items()}
        return await read_usage(replace(self.hub, warn=warnings.append), datetime.now(UTC), jobs), warnings


@asynccontextmanager
async def mirror(hub: Hub) -> AsyncIterator[Mirror]:
    """Once everything has been listed. From then on no error ends it: `problem` tells of them."""
    # The page tells of a lost hub and of unreadable objects. The terminal would, once for each watch and each read.
    hub = replace(hub, warn=lambda _: None)
    installation, may_list = await hub.installation(), partial(_may_list, hub)
    teams = installation.teams
    if not (visible := [team for team in teams if await may_list(JOBS, team.namespace)]):
        raise CommandError(
            f"you may not list jobs in: {listing(team.namespace for team in teams)}; see -n and --context"
        )
    async with Client(hub.client.credentials, attempts=2, watches=2 * len(visible) + 2) as watcher:
        copy = Mirror(hub, watcher, installation, visible)
        watched = []
        for informer in copy.informers:
            if await may_list(informer.resource, informer.namespace):
                watched.append(informer)
            else:
                where = f" in namespace {informer.namespace}" if informer.namespace else ""
                copy.notes.append(f"Some figures are missing: you may not list {informer.resource.kind}s{where}.")
        await _find_queues(copy)
        async with hub.watch(*watched):
            yield copy


async def _find_queues(copy: Mirror) -> None:
    hub = copy.hub
    if copy.installation.cohort:
        copy.queue_names = await hub.team_queues()
    elif problem := await hub.queue_warning(hub.namespaces.jobs):
        copy.notes.append(f"The {problem}; see -n and FOURNOS_WORKLOAD_NAMESPACE.")
    elif await _may_list(hub, LOCAL_QUEUES, hub.namespaces.jobs):
        copy.queue_names = await hub.team_queues()


async def _may_list(hub: Hub, resource: Resource, namespace: str | None) -> bool:
    try:
        await hub.client.request("GET", resource.path(namespace), query={"limit": 1})
    except Forbidden:
        return False
    return True
