"""Checks of the queue that jobs wait in."""

from collections.abc import Iterable, Iterator, Mapping

from fournos.cli.doctor.finding import Finding, Level
from fournos.sdk.connection import Hub
from hearth.kube.errors import Forbidden
from hearth.kueue import (
    CLUSTER_LABEL,
    CLUSTER_QUEUES,
    FLAVORS,
    LOCAL_QUEUES,
    SLOT_RESOURCE,
    SLOTS,
    Flavor,
    LocalQueue,
    Queue,
    entries,
)
from hearth.objects import Json, Resource, dig, listing, quantity
from hearth.quota.holds import true_groups

LIMIT_RANGES = Resource("v1", "LimitRange", "limitranges")
_CREATE = "install the chart with queue.create=true, or create it"


async def check(hub: Hub) -> list[Finding]:
    name = hub.settings.kueue_local_queue_name
    local = (await hub.read(LOCAL_QUEUES, LocalQueue.of)).get(name)
    if local is None:
        return [Finding(Level.PROBLEM, f"no LocalQueue {name} {hub.looked_in(LOCAL_QUEUES)}", _CREATE)]
    queue = (await hub.read(CLUSTER_QUEUES, Queue.of, namespaced=False)).get(local.cluster_queue)
    if queue is None:
        return [Finding(Level.PROBLEM, f"LocalQueue {name} leads to no ClusterQueue {local.cluster_queue}", _CREATE)]
    flavors = await hub.read(FLAVORS, Flavor.of, namespaced=False)
    found = list(faults(queue, flavors, hub.settings.gpu_resource_prefix))
    if local.stopped:
        found.append(Finding(Level.PROBLEM, f"LocalQueue {name} is stopped", "set its spec.stopPolicy to None"))
    try:
        found += limit_range_faults(queue, await hub.client.list(LIMIT_RANGES, hub.namespaces.jobs))
    except Forbidden as error:
        found.append(Finding(Level.SKIPPED, f"LimitRanges are not checked: {error}", "run this as someone who may"))
    return found or [Finding(Level.OK, f"LocalQueue {name} leads to ClusterQueue {queue.meta.name}, which is sound")]


def limit_range_faults(queue: Queue, limit_ranges: Iterable[Json]) -> Iterator[Finding]:
    """Kueue gives a Workload the namespace's default requests, and admits none with a resource that is not covered."""
    covered = {resource for group in queue.groups for resource in group.covered}
    for each in limit_ranges:
        name, namespace = each["metadata"]["name"], each["metadata"]["namespace"]
        limits = dig(each, "spec", "limits") or ()
        # The API server has filled defaultRequest from default, max and min.
        defaults = [limit.get("defaultRequest", {}) for limit in limits if limit["type"] == "Container"]
        added = {resource for requests in defaults for resource, amount in requests.items() if quantity(amount)}
        if uncovered := added - covered:
            message = (
                f"LimitRange {name} adds {listing(uncovered)} to every Workload, which ClusterQueue {queue.meta.name} "
                "does not cover, so no job is admitted"
            )
            fix = (
                "add these to resources.excludeResourcePrefixes in Kueue's configuration, "
                f"or: kubectl delete limitrange {name} -n {namespace}"
            )
            yield Finding(Level.PROBLEM, message, fix)
        elif bounded := covered & {
            resource for limit in limits for end in ("min", "max") for resource in limit.get(end, ())
        }:
            message = f"LimitRange {name} bounds {listing(bounded)}, and a job outside its bounds is never admitted"
            yield Finding(Level.WARNING, message, f"kubectl edit limitrange {name} -n {namespace}")


def faults(queue: Queue, flavors: Mapping[str, Flavor], gpu_prefix: str) -> Iterator[Finding]:
    name, groups = queue.meta.name, true_groups(queue)[0]
    if queue.inactive:
        fix = f"create what it names, or clear spec.stopPolicy: kubectl edit clusterqueue {name}"
        yield Finding(Level.PROBLEM, f"ClusterQueue {name} is inactive: {queue.inactive}", fix)
    if queue.strict_fifo:
        patch = '{"spec":{"queueingStrategy":"BestEffortFIFO"}}'
        fix = f"kubectl patch clusterqueue {name} --type merge -p '{patch}'"
        yield Finding(
            Level.WARNING, "under StrictFIFO, one job that waits for a dead cluster blocks all the others", fix
        )
    ours = [
        group
        for group in groups
        if any(resource == SLOT_RESOURCE or resource.startswith(gpu_prefix) for resource in group.covered)
    ]
    if len(ours) > 1:
        message = "GPUs and slots are in several resource groups, so Kueue can admit one job to two clusters"
        yield Finding(Level.PROBLEM, message, f"merge them into one group: kubectl edit clusterqueue {name}")
    elif ours and SLOT_RESOURCE not in ours[0].covered:
        fix = f"add it to the GPUs' resource group, with a quota of {SLOTS} for each cluster"
        yield Finding(Level.PROBLEM, f"ClusterQueue {name} does not cover {SLOT_RESOURCE}, which every job needs", fix)
    for cluster, quotas in entries(ours):
        if cluster in flavors and flavors[cluster].node_label != cluster:
            fix = f"set spec.nodeLabels to {{{CLUSTER_LABEL}: {cluster}}}: kubectl edit resourceflavor {cluster}"
            yield Finding(Level.PROBLEM, f"ResourceFlavor {cluster} does not name its cluster, so pins go wrong", fix)
        if (slots := quotas.get(SLOT_RESOURCE)) and 0 < slots.nominal < SLOTS:
            message = f"{cluster} has {slots.nominal} slots, so it runs no more jobs than that at a time"
            yield Finding(Level.WARNING, message, f"set its quota of {SLOT_RESOURCE} to {SLOTS}")
