"""Moving the fleet's quota between the ClusterQueue and the teams' Cohort, so that it never counts twice.

The write that takes the numbers from one also packs them into an annotation there. The next gives them to the other,
and the last drops the annotation. Each step follows from what is stored, so a crash between two loses nothing.
"""

import json
from dataclasses import dataclass, replace

from hearth.kueue import (
    CLUSTER_QUEUES,
    COHORTS,
    PARCEL_ANNOTATION,
    Queue,
    Quota,
    QuotaInTransit,
    ResourceGroup,
    entries,
)
from hearth.objects import Json, Resource
from hearth.quota.desired import Plan


@dataclass(frozen=True, slots=True)
class Write:
    resource: Resource
    patch: Json


def next_write(queue: Queue, cohort: Queue, *, shared: bool) -> Write | None:
    """The next step towards quota in the Cohort if it is `shared`, or else in the queue. A move is always finished."""
    joined = queue.cohort == cohort.meta.name
    if cohort.parcel and joined:
        patch = _replacing(queue, cohort.parcel)
        patch["spec"]["cohortName"] = None
        return Write(CLUSTER_QUEUES, patch)
    if cohort.parcel:
        return Write(COHORTS, _UNPACKED)
    if queue.parcel:
        filled = settled(queue, cohort)
        delivery = Plan(filled.groups, dict(filled.saved)).patch_for(cohort)
        return Write(COHORTS, delivery) if delivery else Write(CLUSTER_QUEUES, _UNPACKED)
    if (shared and not joined) or (joined and has_quota(queue)):
        # What a member of the Cohort has saved is its limits, and those stay with it.
        kept, packed = (queue.saved, {}) if joined else ({}, queue.saved)
        patch = _replacing(
            queue, QuotaInTransit(_emptied(queue.groups), kept), pack=QuotaInTransit(queue.groups, packed)
        )
        patch["spec"]["cohortName"] = cohort.meta.name
        return Write(CLUSTER_QUEUES, patch)
    if joined and not shared:
        return Write(
            COHORTS, _replacing(cohort, QuotaInTransit([], {}), pack=QuotaInTransit(cohort.groups, cohort.saved))
        )
    return None


def settled(queue: Queue | None, cohort: Queue) -> Queue:
    """The Cohort with the quota that is on its way to or from it. `queue` is the one that it is named after."""
    parcel = cohort.parcel or (queue.parcel if queue else None)
    if parcel is None:
        return cohort
    return replace(cohort, groups=_merged(cohort.groups, parcel.groups), saved={**cohort.saved, **parcel.saved})


def has_quota(queue: Queue) -> bool:
    return any(quota.nominal for _, quotas in entries(queue.groups) for quota in quotas.values())


_UNPACKED: Json = {"metadata": {"annotations": {PARCEL_ANNOTATION: None}}}


def _replacing(queue: Queue, content: QuotaInTransit, pack: QuotaInTransit | None = None) -> Json:
    annotations = dict.fromkeys(queue.saved) | dict(content.saved)
    if pack:
        annotations[PARCEL_ANNOTATION] = json.dumps(pack.to_json())
    groups = [group.to_json() for group in content.groups]
    return {"metadata": {"annotations": annotations}, "spec": {"resourceGroups": groups}}


def _emptied(groups: list[ResourceGroup]) -> list[ResourceGroup]:
    groups = [group.copy() for group in groups]
    for _, quotas in entries(groups):
        quotas |= {resource: Quota(borrowing=quota.borrowing) for resource, quota in quotas.items()}
    return groups


def _merged(groups: list[ResourceGroup], arriving: list[ResourceGroup]) -> list[ResourceGroup]:
    """Numbers that arrive replace those that are there. A zero replaces nothing."""
    groups = [group.copy() for group in groups]
    for new in arriving:
        home = next((group for group in groups if set(group.covered) & set(new.covered)), None)
        if home is None:
            groups.append(home := ResourceGroup(source=new.source))
        home.covered += [resource for resource in new.covered if resource not in home.covered]
        for flavor in {**home.flavors, **new.flavors}:
            numbers = {r: Quota(quota.nominal) for r, quota in new.flavors.get(flavor, {}).items() if quota.nominal}
            home.flavors[flavor] = dict.fromkeys(home.covered, Quota()) | home.flavors.get(flavor, {}) | numbers
    return groups
