"""A sharing job takes one of a cluster's slots, and an exclusive job all. A fleet that runs out of them gets more.

A Workload that asks for the old number must never meet the new quota, or it would share its cluster. So the new
number is first announced, which makes waiting exclusive jobs ask for it, and only then written into the quota.
"""

from collections import Counter
from collections.abc import Collection
from dataclasses import replace

from fournos.api import Phase
from fournos.core.snapshot import Snapshot
from fournos.core.workload import Demand, Workload
from hearth.api import Cluster, Slots
from hearth.kueue import MANY_SLOTS, SLOT_RESOURCE, SLOTS


def sized(s: Snapshot, demand: Demand) -> Demand:
    """An exclusive job's demand for all the slots. It can ask for one number, so it keeps off clusters with another."""
    if not s.traits.takes_cluster:
        return demand
    slots = _slots_to_ask_for(s, demand)
    others = () if demand.pin else (name for name, each in s.fleet.clusters.items() if each.slots != slots)
    avoid = tuple(sorted({*demand.avoid, *others}))
    return replace(demand, requests={**demand.requests, SLOT_RESOURCE: slots}, avoid=avoid)


def _slots_to_ask_for(s: Snapshot, demand: Demand) -> int:
    workload = s.own_workload
    if workload and workload.flavor:
        # A held lock would have to let go of its cluster to ask for another number.
        is_held = s.traits.locks and s.status.phase is Phase.ADMITTED
        return workload.demand.slots if is_held else s.fleet.cluster(workload.flavor).slots
    if demand.pin:
        return s.fleet.cluster(demand.pin).slots
    usable = [
        each for each in s.fleet.clusters.values() if demand.allows(each.name) and each.could_ever_hold(demand.requests)
    ]
    usable = [each for each in usable if not each.out_of_service] or usable
    usable = [each for each in usable if each.name not in s.holders] or usable
    votes = Counter(each.slots for each in usable)
    return max(sorted(votes), key=votes.__getitem__, default=SLOTS)


def growth(
    clusters: Collection[Cluster], workloads: Collection[Workload], *, has_teams: bool = False
) -> dict[str, Slots | None]:
    """Each cluster's next `status.slots`. All that we manage grow together, so that an exclusive job may use any.

    Teams do not wait to run out. Kueue takes a team's largest share of any resource, and where slots are scarcer than
    GPUs, that of a team with small jobs would be its slots.
    """
    sharing = Counter(workload.flavor for workload in workloads if workload.demand.slots == 1 and not workload.finished)
    grows = any(
        cluster.status.slots or ((has_teams or sharing[cluster.meta.name] >= SLOTS) and _gpu_count(cluster) > SLOTS)
        for cluster in clusters
        if cluster.spec.manage_quota
    )
    return {
        cluster.meta.name: _next(cluster, workloads) if grows and cluster.spec.manage_quota else None
        for cluster in clusters
    }


def _next(cluster: Cluster, workloads: Collection[Workload]) -> Slots:
    slots = cluster.status.slots
    if slots is None:
        return Slots(quota=SLOTS, announced=MANY_SLOTS)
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
