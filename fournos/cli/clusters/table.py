"""`fournos clusters`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack
from datetime import datetime
from typing import Any

from fournos.cli.flags import Format
from fournos.cli.listing import Listing
from fournos.cli.terminal import warn
from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.accounting.usage import GpuUsage
from fournos.core.workload import Workload
from fournos.sdk.connection import Hub
from fournos.views.cells import Row
from fournos.views.clusters import cluster_row
from hearth.api import CLUSTERS, Cluster
from hearth.kube.errors import Forbidden
from hearth.kube.informer import BaseInformer, Informer, NameInformer
from hearth.kueue import CLUSTER_QUEUES, WORKLOADS
from hearth.objects import Unreadable


async def clusters(hub: Hub, names: Sequence[str], output: Format | None, watch: bool) -> None:
    usage = None

    def row(cluster: Cluster | Unreadable, now: datetime) -> Row:
        return cluster_row(cluster, usage, now, hub.heartbeat.silent_since)

    table = Listing(hub, CLUSTERS, Cluster.of, row, names, output)
    found = await table.fetch()
    if output in (None, Format.WIDE) and (found or watch):
        usage = await _usage(hub)
    sources: list[BaseInformer[Any, Any]] = []
    async with AsyncExitStack() as stack:
        if usage and watch:
            usage = GpuUsage(hub.settings.gpu_resource_prefix)
            sources = await _sources(hub, usage)
            await stack.enter_async_context(hub.watch(*sources))
        await table.show(found, watch=watch, depends_on=sources)


async def _usage(hub: Hub) -> GpuUsage | None:
    if not (await hub.installation()).serves(hub.namespaces.jobs):
        return await hub.gpu_usage(())
    try:
        workloads = await hub.read(WORKLOADS, Workload.of)
        problem = None if workloads else await hub.queue_warning(hub.namespaces.jobs)
    except Forbidden:
        problem = f"you may not list Workloads in namespace {hub.namespaces.jobs}"
    if not problem:
        return await hub.gpu_usage(workloads.values())
    warn(f"GPU use is unknown: {problem}; see FOURNOS_WORKLOAD_NAMESPACE")
    return None


async def _sources(hub: Hub, usage: GpuUsage) -> list[BaseInformer[Any, Any]]:
    """The informers that keep `usage` current."""
    workloads = Informer(hub.client, WORKLOADS, Workload.of, hub.namespaces.jobs)
    workloads.on_change(usage.update)
    if not (found := await hub.installation()).cohort:
        return [workloads]
    usage.team = found.team_of(hub.namespaces.jobs)

    def queue_changed(_name: str, _old: TeamQueue | None, new: TeamQueue | None) -> None:
        if new:
            found.count(new, usage, [hub.namespaces.jobs])

    queues = NameInformer(hub.client, CLUSTER_QUEUES, TeamQueue.of)
    queues.on_change(queue_changed)
    return [workloads, queues] if found.serves(hub.namespaces.jobs) else [queues]
