"""`fournos clusters`."""

from collections.abc import Sequence
from contextlib import AsyncExitStack

from fournos.cli.flags import Format
from fournos.cli.hub import Hub
from fournos.cli.listing import Listing
from fournos.cli.terminal import warn
from fournos.cli.watch import Watch
from fournos.core.workload import Workload
from fournos.views.clusters import cluster_row
from fournos.views.usage import GpuUsage
from hearth.api import CLUSTERS, Cluster
from hearth.kube.errors import Forbidden
from hearth.kube.informer import Informer
from hearth.kueue import WORKLOADS


async def clusters(hub: Hub, names: Sequence[str], output: Format | None, watch: bool) -> None:
    usage, workloads = None, None
    table = Listing(hub, CLUSTERS, Cluster.of, lambda cluster, now: cluster_row(cluster, usage, now), names, output)
    found = await table.fetch()
    if output in (None, Format.WIDE) and (found or watch):
        usage = await _usage(hub)
    async with AsyncExitStack() as stack:
        if usage and watch:
            usage = GpuUsage(hub.settings.gpu_resource_prefix)
            workloads = Informer(hub.client, WORKLOADS, Workload.of, hub.namespaces.jobs)
            workloads.on_change(usage.update)
            await stack.enter_async_context(Watch(workloads))
        await table.show(found, watch=watch, depends_on=workloads)


async def _usage(hub: Hub) -> GpuUsage | None:
    try:
        workloads = await hub.read(WORKLOADS, Workload.of)
        problem = None if workloads else await hub.queue_warning(hub.namespaces.jobs)
    except Forbidden:
        problem = f"you may not list Workloads in namespace {hub.namespaces.jobs}"
    if not problem:
        return GpuUsage(hub.settings.gpu_resource_prefix, workloads.values())
    warn(f"GPU use is unknown: {problem}; see FOURNOS_WORKLOAD_NAMESPACE")
    return None
