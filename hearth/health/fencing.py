"""Whether a cluster can take fenced jobs: we may renew their leases there, and its clock agrees with ours."""

from dataclasses import dataclass, replace
from datetime import datetime
from typing import Self

from hearth.api import CAN_FENCE, ClusterStatus
from hearth.health.liveness import ClockReading
from hearth.objects import with_condition

_FORBIDDEN, _REFUSED = "RenewalForbidden", "GuardRefused"


@dataclass(frozen=True, slots=True)
class Fenceability:
    may_renew: bool = True
    tells_time: bool = True
    # How far its clock is ahead of ours, or behind if negative. 0 while that is within the allowance.
    clock_offset: int = 0
    takes_guard: bool = True

    @classmethod
    def resumed(cls, status: ClusterStatus) -> Self:
        reason = status.condition(CAN_FENCE).reason
        return cls(reason != _FORBIDDEN, reason != "ClockUnknown", status.clock_offset_seconds or 0, reason != _REFUSED)


def after_reading(old: Fenceability, clock: ClockReading | None, allowance: float) -> Fenceability:
    """A reading is a range. One that straddles the allowance, as that of a slow answer may, changes no verdict."""
    offset = old.clock_offset
    if clock and (clock.least > allowance or clock.most < -allowance):
        is_as_noted = offset and clock.least - 1 <= offset <= clock.most + 1
        offset = offset if is_as_noted else round((clock.least + clock.most) / 2)
    elif clock and (max(-clock.least, clock.most) <= allowance or not clock.least - 1 <= offset <= clock.most + 1):
        offset = 0
    return replace(old, tells_time=clock is not None, clock_offset=offset)


def report(status: ClusterStatus, found: Fenceability, now: datetime) -> ClusterStatus:
    """A cluster that has always been fine gets no condition."""
    conditions = status.conditions
    if obstacle := _obstacle(found):
        conditions = with_condition(conditions, CAN_FENCE, False, *obstacle, now)
    elif status.cannot_fence:
        conditions = with_condition(conditions, CAN_FENCE, True, "CanFence", "", now)
    return replace(status, conditions=conditions, clock_offset_seconds=found.clock_offset or None)


def _obstacle(found: Fenceability) -> tuple[str, str] | None:
    if not found.may_renew:
        fix = "apply the current deploy/target-access.yaml there"
        return _FORBIDDEN, f"its role may not patch pods, which renews their leases; {fix}"
    if not found.takes_guard:
        fix = "use Pod Security baseline there, or on OpenShift apply deploy/openshift-guard.yaml"
        return _REFUSED, f"it refuses the guard, which runs as root with the capability KILL; {fix}"
    if not found.tells_time:
        return (
            "ClockUnknown",
            "its replies carry no Date header, so its clock cannot be checked; have its proxy pass that on",
        )
    if offset := found.clock_offset:
        how = f"{abs(offset)} s {'ahead of' if offset > 0 else 'behind'} the hub's"
        return "ClockSkew", f"its clock is {how}, more than FOURNOS_CLOCK_SKEW_SEC allows; set the clocks right"
    return None
