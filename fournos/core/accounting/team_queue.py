"""What Kueue reports of a team's ClusterQueue. It is all that one team may know of another's jobs."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Self

from hearth.kueue import SLOT_RESOURCE, SLOTS, TEAM_LABEL
from hearth.objects import Json, dig, quantity
from hearth.teams import DEFAULT_TEAM


@dataclass(frozen=True, slots=True)
class TeamQueue:
    name: str
    team: str = DEFAULT_TEAM
    cohort: str | None = None
    # By cluster and resource.
    reserved: Mapping[tuple[str, str], int] = field(default_factory=dict)
    admitted: int = 0
    waiting: int = 0
    on_hold: bool = False

    @classmethod
    def of(cls, obj: Json) -> Self:
        status = obj.get("status") or {}
        reserved = {
            (flavor["name"], each["name"]): int(quantity(each.get("total", 0)))
            for flavor in status.get("flavorsReservation") or ()
            for each in flavor["resources"]
        }
        return cls(
            name=obj["metadata"]["name"],
            team=dig(obj, "metadata", "labels", TEAM_LABEL) or DEFAULT_TEAM,
            cohort=dig(obj, "spec", "cohortName"),
            reserved={key: count for key, count in reserved.items() if count},
            admitted=status.get("reservingWorkloads", 0),
            waiting=status.get("pendingWorkloads", 0),
            on_hold=dig(obj, "spec", "stopPolicy") not in (None, "None"),
        )

    def gpus(self, gpu_prefix: str) -> dict[tuple[str, str], int]:
        """By cluster and type."""
        return {
            (cluster, resource.removeprefix(gpu_prefix)): count
            for (cluster, resource), count in self.reserved.items()
            if resource.startswith(gpu_prefix)
        }

    def holds(self, cluster: str) -> bool:
        """A job takes one slot, unless it takes a whole cluster. So the slots beyond one a job tell which are taken."""
        slots = {name: count for (name, resource), count in self.reserved.items() if resource == SLOT_RESOURCE}
        beyond = sum(slots.values()) - self.admitted
        for name in sorted(slots, key=slots.__getitem__, reverse=True):
            if SLOTS <= slots[name] <= beyond + 1:
                if name == cluster:
                    return True
                beyond -= slots[name] - 1
        return False
