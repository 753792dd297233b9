"""Moves a fleet for which the usual number of slots is too few to a number that no cluster runs out of.

A Workload that asks for the old number must never meet the new quota, or it would share its cluster. So `status.slots`
first announces the new number, which makes waiting exclusive jobs ask for it, and only then has Hearth write the quota.

Other fleets stay as they are. Quota that is written by hand cannot be moved along, and an exclusive job can only wait
for clusters that have the same number.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from fournos.controller.caches import JobCaches
from fournos.core.workload import Workload
from hearth.api import Cluster, Slots
from hearth.caches import FleetCaches
from hearth.kube.controller import Controller, ControllerMetrics
from hearth.kueue import SLOTS

MIGRATED_SLOTS = 100_000
# A pass reads every Workload, so a burst of changes gets one.
GATHER_SECONDS = 0.2


class SlotMigration:
    def __init__(
        self,
        fleet: FleetCaches,
        caches: JobCaches,
        managed_queue: str,
        metrics: ControllerMetrics,
        *,
        uses_cohort: bool,
    ) -> None:
        self._clusters = fleet.clusters
        self._caches = caches
        self._managed_queue = managed_queue
        self._uses_cohort = uses_cohort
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
        for name, wanted in plan(clusters.values(), workloads, uses_cohort=self._uses_cohort).items():
            if wanted != clusters[name].status.slots:
                patch = {"status": {"slots": wanted.to_json() if wanted else None}}
                await self._clusters.patch(name, patch, version=clusters[name].meta.version, subresource="status")


def plan(
    clusters: Collection[Cluster], workloads: Collection[Workload], *, uses_cohort: bool = False
) -> dict[str, Slots | None]:
    """Each cluster's next `status.slots`. All that we manage move together, so that an exclusive job may use any.

    A Cohort does not wait to run out. Kueue takes a team's largest share of any resource, and where slots are scarcer
    than GPUs, that of a team with small jobs would be its slots.
    """
    sharing = Counter(workload.flavor for workload in workloads if workload.demand.slots == 1 and not workload.finished)
    is_due = any(
        cluster.status.slots or ((uses_cohort or sharing[cluster.meta.name] >= SLOTS) and _gpu_count(cluster) > SLOTS)
        for cluster in clusters
        if cluster.spec.manage_quota
    )
    return {
        cluster.meta.name: _next(cluster, workloads) if is_due and cluster.spec.manage_quota else None
        for cluster in clusters
    }


def _next(cluster: Cluster, workloads: Collection[Workload]) -> Slots:
    slots = cluster.status.slots
    if slots is None:
        return Slots(quota=SLOTS, announced=MIGRATED_SLOTS)
    if slots.quota == slots.announced or any(_would_share(each, cluster.meta.name, slots) for each in workloads):
        return slots
    return replace(slots, quota=slots.announced)


def _would_share(workload: Workload, cluster: str, slots: Slots) -> bool:
    if workload.finished or not 1 < workload.demand.slots < slots.announced:
        return False
    if workload.flavor:
        return workload.flavor == cluster
    return workload.demand.allows(cluster) and not workload.meta.deleting


def _gpu_count(cluster: Cluster) -> int:
    return cluster.status.hardware.total_gpus if cluster.status.hardware else 0
