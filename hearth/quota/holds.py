"""Holding a flavor's quota back, and getting exactly the old numbers out again.

A queue stores the numbers in force, and one annotation a flavor with the true numbers that they stand in for.
"""

from collections.abc import Collection
from dataclasses import replace
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel

from hearth.kueue import SAVED_QUOTA_PREFIX, ZERO, Quantity, Queue, Quota, ResourceGroup, entries
from hearth.objects import Json, shorten


class Saved(BaseModel):
    version: Literal[1] = 1
    resources: dict[str, dict[str, Annotated[str | int, AfterValidator(lambda text: Quantity(text).spelling)]]]


def annotation_key(flavor: str) -> str:
    return SAVED_QUOTA_PREFIX + shorten(flavor)


def true_groups(queue: Queue, skip: Collection[str] = ()) -> tuple[list[ResourceGroup], set[str]]:
    """A copy of the queue's groups with nothing held back, and the flavors whose saved numbers are unreadable."""
    groups, unreadable = [group.copy() for group in queue.groups], set()
    for flavor, quotas in entries(groups):
        if flavor not in skip and (text := queue.saved.get(annotation_key(flavor))):
            try:
                saved = Saved.model_validate_json(text).resources
            except (ValueError, ArithmeticError):
                unreadable.add(flavor)
            else:
                quotas |= {name: _restored(quotas[name], saved[name]) for name in saved if name in quotas}
    return groups, unreadable


def hold(quotas: dict[str, Quota], resources: Collection[str], can_borrow: bool) -> str | None:
    """Zero these of a flavor's true quotas, in place. Returns the annotation that undoes it, if one is needed."""
    saved = {}
    for name, quota in quotas.items():
        if name in resources:
            saved[name] = quota.to_json()
            # A flavor with no quota would still borrow from its cohort.
            borrowing = ZERO if can_borrow else quota.borrowing and ZERO
            quotas[name] = Quota(ZERO, quota.lending and ZERO, borrowing)
        elif quota.lending and quota.lending > quota.nominal:
            # Kueue refuses a lending limit above the quota, so it is capped for as long as GPUs are missing.
            saved[name] = {"lendingLimit": quota.lending.spelling}
            quotas[name] = replace(quota, lending=quota.nominal)
    return Saved(resources=saved).model_dump_json() if saved else None


def _restored(live: Quota, saved: Json) -> Quota:
    """Zeros and caps are ours to replace. Anything else was written since, and stands."""
    before = Quota.of({"nominalQuota": 0} | saved)
    lending = live.lending if before.lending is None else before.lending
    if "nominalQuota" not in saved:
        return replace(live, lending=lending) if live.lending == live.nominal else live
    return Quota(
        live.nominal or before.nominal,
        lending if live.lending == 0 else live.lending,
        before.borrowing if live.borrowing == 0 else live.borrowing,
    )
