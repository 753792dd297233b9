"""Writes each FournosCluster's `status.slots`, from which Hearth takes the quota."""

from fournos.controller.caches import JobCaches
from fournos.core.queueing import slots
from hearth.caches import FleetCaches
from hearth.kube.controller import Controller, ControllerMetrics

# A pass reads every Workload, so a burst of changes gets one.
GATHER_SECONDS = 0.2


class SlotReconciler:
    def __init__(
        self,
        fleet: FleetCaches,
        caches: JobCaches,
        managed_queue: str,
        metrics: ControllerMetrics,
        *,
        has_teams: bool,
    ) -> None:
        self._has_teams = has_teams
        self._clusters = fleet.clusters
        self._caches = caches
        self._managed_queue = managed_queue
        self._controller = Controller("slots", self._reconcile, metrics, max_backoff=2)

    async def run(self) -> None:
        for informer in (self._clusters, self._caches.workloads):
            informer.on_change(lambda *_: self._controller.queue.add_after("fleet", GATHER_SECONDS), replay=True)
        await self._controller.run()

    async def _reconcile(self, _: str) -> None:
        # Jobs in any other ClusterQueue use quota that Hearth does not write.
        if self._caches.cluster_queue_name != self._managed_queue:
            return
        clusters = dict(self._clusters)
        workloads = list(self._caches.workloads.values())
        for name, wanted in slots.growth(clusters.values(), workloads, has_teams=self._has_teams).items():
            if wanted != clusters[name].status.slots:
                patch = {"status": {"slots": wanted.to_json() if wanted else None}}
                await self._clusters.patch(name, patch, version=clusters[name].meta.version, subresource="status")
