"""What a ClusterQueue or Cohort should hold, given what we want for each cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from hearth.kueue import SLOT_RESOURCE, SLOTS, Quantity, Queue, Quota, ResourceGroup, entries
from hearth.objects import Json
from hearth.quota.holds import annotation_key, hold, true_groups

# Kueue's limits for one resource group.
MAX_FLAVORS = 64
MAX_RESOURCES = 64
MAX_PAIRS = 512


@dataclass(frozen=True, slots=True)
class DesiredQuota:
    """What we want for one flavor. The default changes nothing, and gives back whatever was held."""

    quarantined: bool = False
    lock_waits: bool = False
    listed: bool = False
    managed: bool = False
    gpus: Mapping[str, int] | None = None
    slots: int = SLOTS
    leaving: bool = False
    untouched: bool = False

    @property
    def holds_only(self) -> "DesiredQuota":
        return DesiredQuota(self.quarantined, self.lock_waits, untouched=self.untouched)


@dataclass(frozen=True, slots=True)
class Plan:
    groups: list[ResourceGroup]
    saved: dict[str, str]
    refusals: dict[str, str] = field(default_factory=dict)

    def patch_for(self, queue: Queue) -> Json | None:
        """The merge patch that takes the queue there, or None when it is there already."""
        if (self.groups, self.saved) == (queue.groups, queue.saved):
            return None
        annotations, groups = dict.fromkeys(queue.saved) | self.saved, [group.to_json() for group in self.groups]
        return {"metadata": {"annotations": annotations}, "spec": {"resourceGroups": groups}}


def plan(queue: Queue, fleet: Mapping[str, DesiredQuota], gpu_prefix: str) -> Plan:
    groups, unreadable = true_groups(queue, skip={name for name, desired in fleet.items() if desired.untouched})
    with_slots = {name for name, quotas in entries(groups) if SLOT_RESOURCE in quotas}
    refusals: dict[str, str] = {}
    for name, desired in fleet.items():
        if desired.leaving:
            groups = _without(groups, name, fleet, gpu_prefix)
        elif desired.listed and (refusal := _add(groups, name, desired, gpu_prefix, is_new=name not in with_slots)):
            refusals[name] = refusal

    saved: dict[str, str] = {}
    for name, quotas in entries(groups):
        desired, key = fleet.get(name, DesiredQuota()), annotation_key(name)
        held = {r for r in quotas if desired.quarantined or (desired.lock_waits and r.startswith(gpu_prefix))}
        if desired.untouched:
            saved |= {key: queue.saved[key]} if key in queue.saved else {}
        elif name in unreadable and not any(quota.nominal for quota in quotas.values()):
            # It may be the only copy of the numbers, until the entry has some again.
            saved[key] = queue.saved[key]
            refusals[name] = f"the annotation {key} is unreadable; write the flavor's quota again"
        elif text := hold(quotas, held, queue.can_borrow):
            saved[key] = text
    return Plan(groups, saved, refusals)


def _add(groups: list[ResourceGroup], name: str, desired: DesiredQuota, gpu_prefix: str, *, is_new: bool) -> str | None:
    """List the flavor with its slots and GPUs, in place, as far as Kueue's limits allow. Returns what they did not."""
    home = next((group for group in groups if name in group.flavors), None)
    group = next((group for group in groups if SLOT_RESOURCE in group.covered), home)
    group = group or next((group for group in groups if any(r.startswith(gpu_prefix) for r in group.covered)), None)
    if group is None:
        groups.append(group := ResourceGroup())
    if home and home is not group:
        return f"the flavor is listed in a resource group without {SLOT_RESOURCE}; move it to the group that has it"

    if refusal := _cover(groups, group, SLOT_RESOURCE):
        return refusal
    if not home and not _fits(len(group.flavors) + 1, len(group.covered)):
        return f"there is no room for another cluster: {_limits(group)}"
    quotas = group.flavors.setdefault(name, dict.fromkeys(group.covered, Quota()))

    numbers = {SLOT_RESOURCE: desired.slots} if desired.managed or is_new else {}
    refusals = []
    if desired.managed and desired.gpus is not None:
        gpus = {gpu_prefix + gpu_type: count for gpu_type, count in desired.gpus.items()}
        refusals = [text for resource in gpus if gpus[resource] and (text := _cover(groups, group, resource))]
        numbers = {r: gpus.get(r, 0) for r in group.covered if r.startswith(gpu_prefix)} | numbers
    for resource, number in numbers.items():
        if quotas[resource].nominal != number:
            quotas[resource] = replace(quotas[resource], nominal=Quantity(str(number)))
    return "; ".join(refusals) or None


def _cover(groups: list[ResourceGroup], group: ResourceGroup, resource: str) -> str | None:
    """Add a resource to the group, or say why not."""
    if resource in group.covered:
        return None
    if any(resource in other.covered for other in groups):
        return f"{resource} is in another resource group than {SLOT_RESOURCE}; they must share one"
    if not _fits(len(group.flavors), len(group.covered) + 1):
        return f"there is no room for {resource}: {_limits(group)}"
    group.covered.append(resource)
    for quotas in group.flavors.values():
        quotas[resource] = Quota()
    return None


def _without(
    groups: list[ResourceGroup], name: str, fleet: Mapping[str, DesiredQuota], gpu_prefix: str
) -> list[ResourceGroup]:
    """Drop the flavor's entry, and with it the GPU types that only it had: they count against Kueue's limits."""
    desired = fleet[name]
    elsewhere = {gpu_type for other in fleet.values() if not other.leaving for gpu_type in other.gpus or ()}
    its_own = {gpu_prefix + each for each in desired.gpus or () if desired.managed and each not in elsewhere}
    for group in groups:
        if group.flavors.pop(name, None) is None:
            continue
        used = {r for _, quotas in entries([group]) for r, q in quotas.items() if q.nominal or q.lending or q.borrowing}
        # The zeros of a flavor that we know nothing of may stand in for saved numbers.
        unknown = any(other.untouched and other.gpus is None for key, other in fleet.items() if key in group.flavors)
        if not unknown and (kept := [r for r in group.covered if r in used or r not in its_own]):
            group.covered = kept
            group.flavors = {flavor: {r: quotas[r] for r in kept} for flavor, quotas in group.flavors.items()}
    return [group for group in groups if group.flavors]


def _fits(flavors: int, resources: int) -> bool:
    return flavors <= MAX_FLAVORS and resources <= MAX_RESOURCES and flavors * resources <= MAX_PAIRS


def _limits(group: ResourceGroup) -> str:
    return (
        f"Kueue allows {MAX_FLAVORS} flavors and {MAX_PAIRS} flavor-resource pairs in a resource group, "
        f"and this one has {len(group.flavors)} flavors of {len(group.covered)} resources"
    )
