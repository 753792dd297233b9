"""A sharing job takes one slot of a cluster, and an exclusive job all that the cluster has."""

from collections import Counter
from dataclasses import replace

from fournos.api import Phase
from fournos.core.snapshot import Snapshot
from fournos.core.workload import Demand
from hearth.kueue import SLOT_RESOURCE, SLOTS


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
