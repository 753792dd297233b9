"""Writes each cluster's `status.room` and `status.nodeGroups`, so that people see what is free without reaching it."""

from fournos.api import Hardware, Run
from fournos.controller.caches import JobCaches
from fournos.controller.scheduling.scheduler_cache import SchedulerCache
from fournos.core.fleet import ClusterView
from fournos.core.pods import pod_specs
from fournos.core.scheduling.node_groups import node_groups
from hearth import api
from hearth.kube.informer import NameInformer

_PLAIN_POD = {"launcher": {"template": {"spec": {"containers": [{"name": "main"}]}}}}


class CapacityReporter:
    def __init__(self, clusters: NameInformer[api.Cluster], caches: JobCaches, scheduler_cache: SchedulerCache) -> None:
        self._clusters = clusters
        self._caches = caches
        self._scheduler_cache = scheduler_cache

    async def reconcile(self, name: str) -> None:
        cluster, capacity, view = (
            self._clusters.get(name),
            self._scheduler_cache.capacity(name),
            self._caches.fleet().cluster(name),
        )
        if cluster is None or capacity is None or view.inventory is None:
            return
        offers, shapes = [], {}
        for gpus in view.inventory.gpus:
            [(shape, _)] = pod_specs.shapes_of(
                Run.parse(_PLAIN_POD), name, view.pod_patch, Hardware(1, gpus.short_name), gpus
            )
            shapes[gpus.short_name] = shape
            free, pools = (
                capacity.free(shape, gpus.resource),
                [p for p in view.autoscaled if p.gpu_type == gpus.short_name],
            )
            # Nodes that are yet to boot are free as a whole.
            for pool in pools:
                free += [pool.gpus_per_node] * max(0, pool.max_nodes - len(free))
            total = int(min(sum(free), self._quota_left(view, gpus.short_name)))
            offers.append(api.FreeGpus(gpus.short_name, total, min(total, max(free, default=0))))
        groups = node_groups(capacity, shapes)
        if (tuple(offers), groups) != (cluster.status.room or (), cluster.status.node_groups or ()):
            status = {"room": [each.to_json() for each in offers], "nodeGroups": [each.to_json() for each in groups]}
            await self._clusters.patch(name, {"status": status}, subresource="status")

    def _quota_left(self, cluster: ClusterView, gpu_type: str) -> float:
        """It may have been set by hand, and the queues may be on hold."""
        caches = self._caches
        if all(caches.fleet(namespace).queue.problem for namespace in caches.jobs.by_namespace):
            return 0
        quota = cluster.ceiling.get(caches.fleet().queue.gpu_prefix + gpu_type, 0)
        return max(0, quota - caches.usage.used(cluster.name, gpu_type))
