"""What a ClusterQueue or Cohort should hold, given what we want for each cluster."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from hearth.core.holds import FIELDS, NOMINAL, annotation_key, hold, true_groups
from hearth.kueue import SLOT_RESOURCE, SLOTS, Queue, entries
from hearth.objects import Json, quantity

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
    leaving: bool = False
    untouched: bool = False

    @property
    def holds_only(self) -> "DesiredQuota":
        return DesiredQuota(self.quarantined, self.lock_waits, untouched=self.untouched)


@dataclass(frozen=True, slots=True)
class Plan:
    groups: list[Json]
    saved: dict[str, str]
    refusals: dict[str, str] = field(default_factory=dict)

    def patch_for(self, queue: Queue) -> Json | None:
        """The merge patch that takes the queue there, or None when it is there already."""
        if _numbers(self.groups) == _numbers(queue.groups) and self.saved == queue.saved:
            return None
        annotations = dict.fromkeys(queue.saved) | self.saved
        return {"metadata": {"annotations": annotations}, "spec": {"resourceGroups": self.groups}}


def plan(queue: Queue, desired: Mapping[str, DesiredQuota], gpu_prefix: str) -> Plan:
    untouched = {name for name, wish in desired.items() if wish.untouched}
    groups, unreadable = true_groups(queue, untouched)
    refusals: dict[str, str] = {}
    with_slots = {entry["name"] for entry in entries(g for g in groups if SLOT_RESOURCE in g["coveredResources"])}
    for name, wish in desired.items():
        if wish.leaving:
            groups = _without(groups, name, wish, desired, gpu_prefix)
        elif wish.listed and (refusal := _enrol(groups, name, wish, gpu_prefix, is_new=name not in with_slots)):
            refusals[name] = refusal

    saved: dict[str, str] = {}
    for entry in entries(groups):
        name, key = entry["name"], annotation_key(entry["name"])
        wish = desired.get(name, DesiredQuota())
        held = {
            quota["name"]
            for quota in entry["resources"]
            if wish.quarantined or (wish.lock_waits and quota["name"].startswith(gpu_prefix))
        }
        if wish.untouched:
            saved |= {key: queue.saved[key]} if key in queue.saved else {}
        elif name in unreadable and not any(quantity(quota[NOMINAL]) for quota in entry["resources"]):
            # It may be the only copy of the numbers, until the entry has some again.
            saved[key] = queue.saved[key]
            refusals[name] = f"the annotation {key} is unreadable; write the flavor's quota again"
        elif text := hold(entry, held, queue.can_borrow):
            saved[key] = text
    return Plan(groups, saved, refusals)


def _enrol(groups: list[Json], name: str, wish: DesiredQuota, gpu_prefix: str, *, is_new: bool) -> str | None:
    """List the flavor with its slots and GPUs, in place, as far as Kueue's limits allow. Returns what they did not."""
    listing = next((group for group in groups if _entry(group, name)), None)
    group = next((group for group in groups if SLOT_RESOURCE in group["coveredResources"]), listing)
    if group is None:
        group = next((g for g in groups if any(r.startswith(gpu_prefix) for r in g["coveredResources"])), None)
    if group is None:
        groups.append(group := {"coveredResources": [], "flavors": []})
    if listing not in (None, group):
        return f"the flavor is listed in a resource group without {SLOT_RESOURCE}; move it to the group that has it"

    if refusal := _cover(groups, group, SLOT_RESOURCE):
        return refusal
    entry = _entry(group, name)
    if entry is None:
        if not _fits(len(group["flavors"]) + 1, len(group["coveredResources"])):
            return f"there is no room for another cluster: {_limits(group)}"
        entry = {"name": name, "resources": [{"name": r, NOMINAL: "0"} for r in group["coveredResources"]]}
        group["flavors"].append(entry)

    numbers = {SLOT_RESOURCE: SLOTS} if wish.managed or is_new else {}
    refusals = []
    if wish.managed and wish.gpus is not None:
        gpus = {gpu_prefix + gpu_type: count for gpu_type, count in wish.gpus.items()}
        refusals = [text for resource in gpus if gpus[resource] and (text := _cover(groups, group, resource))]
        numbers |= {
            r: gpus.get(r, 0) for r in group["coveredResources"] if r.startswith(gpu_prefix) and r != SLOT_RESOURCE
        }
    for quota in entry["resources"]:
        if quota["name"] in numbers and quantity(quota[NOMINAL]) != numbers[quota["name"]]:
            quota[NOMINAL] = str(numbers[quota["name"]])
    return "; ".join(refusals) or None


def _cover(groups: list[Json], group: Json, resource: str) -> str | None:
    """Add a resource to the group. Kueue wants it in every flavor there, in the same order."""
    if resource in group["coveredResources"]:
        return None
    if any(resource in other["coveredResources"] for other in groups):
        return f"{resource} is in another resource group than {SLOT_RESOURCE}; they must share one"
    if not _fits(len(group["flavors"]), len(group["coveredResources"]) + 1):
        return f"there is no room for {resource}: {_limits(group)}"
    group["coveredResources"].append(resource)
    for entry in group["flavors"]:
        entry["resources"].append({"name": resource, NOMINAL: "0"})
    return None


def _without(
    groups: list[Json], name: str, wish: DesiredQuota, desired: Mapping[str, DesiredQuota], gpu_prefix: str
) -> list[Json]:
    """Drop the flavor's entry, and with it the GPU types that only it had: they count against Kueue's limits."""
    elsewhere = {gpu_type for other in desired.values() if not other.leaving for gpu_type in other.gpus or ()}
    its_own = {gpu_prefix + gpu_type for gpu_type in wish.gpus or () if wish.managed and gpu_type not in elsewhere}
    for group in groups:
        if entry := _entry(group, name):
            group["flavors"].remove(entry)
            quotas = [quota for other in group["flavors"] for quota in other["resources"]]
            unused = its_own - {quota["name"] for quota in quotas if any(quantity(quota.get(f, 0)) for f in FIELDS)}
            if unused.issuperset(group["coveredResources"]):
                continue
            group["coveredResources"] = [resource for resource in group["coveredResources"] if resource not in unused]
            for other in group["flavors"]:
                other["resources"] = [quota for quota in other["resources"] if quota["name"] not in unused]
    return [group for group in groups if group["flavors"]]


def _entry(group: Json, name: str) -> Json | None:
    return next((entry for entry in group["flavors"] if entry["name"] == name), None)


def _fits(flavors: int, resources: int) -> bool:
    return flavors <= MAX_FLAVORS and resources <= MAX_RESOURCES and flavors * resources <= MAX_PAIRS


def _limits(group: Json) -> str:
    return (
        f"Kueue allows {MAX_FLAVORS} flavors and {MAX_PAIRS} flavor-resource pairs in a resource group, "
        f"and this one has {len(group['flavors'])} flavors of {len(group['coveredResources'])} resources"
    )


def _numbers(groups: list[Json]) -> list[object]:
    """The groups in a form that compares equal however the API server spells the quantities."""
    return [
        (index, entry["name"], quota["name"], [quantity(quota[f]) if f in quota else None for f in FIELDS])
        for index, group in enumerate(groups)
        for entry in group["flavors"]
        for quota in entry["resources"]
    ]
