"""What a team is told of its volume claims on the clusters."""

from dataclasses import dataclass
from typing import Self

from hearth.objects import Json, Model, dig


@dataclass(frozen=True, slots=True)
class VolumeClaim(Model):
    name: str
    cluster: str
    status: str
    capacity: str | None = None
    access_modes: tuple[str, ...] = ()
    storage_class: str | None = None

    @classmethod
    def of(cls, claim: Json, cluster: str) -> Self:
        is_deleting = dig(claim, "metadata", "deletionTimestamp")
        return cls(
            name=claim["metadata"]["name"],
            cluster=cluster,
            status="Terminating" if is_deleting else dig(claim, "status", "phase") or "Pending",
            capacity=dig(claim, "status", "capacity", "storage"),
            access_modes=tuple(dig(claim, "spec", "accessModes") or ()),
            storage_class=dig(claim, "spec", "storageClassName"),
        )


@dataclass(frozen=True, slots=True)
class VolumeClaims(Model):
    items: tuple[VolumeClaim, ...] = ()
    # By cluster, what keeps its claims out of `items`, or some of them.
    problems: dict[str, str] | None = None
