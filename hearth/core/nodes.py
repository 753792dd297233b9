"""The little that we keep of a target's nodes. A heartbeat changes none of it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache

from hearth.objects import Json, dig, quantity

HOSTNAME_LABEL = "kubernetes.io/hostname"


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str = ""
    effect: str = "NoSchedule"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    uid: str = ""
    ready: bool = True
    # By the target's clock. None while the node is Ready.
    not_ready_since: datetime | None = None
    unschedulable: bool = False
    taints: tuple[Taint, ...] = ()
    labels: Mapping[str, str] = field(default_factory=dict)
    # In cores, bytes and pieces.
    allocatable: Mapping[str, float] = field(default_factory=dict)

    @property
    def pool_labels(self) -> Mapping[str, str]:
        """Quicker than `labels`, for questions that are not about the host name."""
        return self.labels.shared if type(self.labels) is Labels else self.labels


@dataclass(frozen=True, slots=True)
class Labels(Mapping[str, str]):
    """The nodes of a pool often have a hundred labels, and differ only in their host name."""

    shared: Mapping[str, str]
    hostname: str

    def __getitem__(self, key: str) -> str:
        return self.hostname if key == HOSTNAME_LABEL else self.shared[key]

    def __iter__(self) -> Iterator[str]:
        return iter((HOSTNAME_LABEL, *self.shared))

    def __len__(self) -> int:
        return len(self.shared) + 1


class NodeParser:
    """Reads one cluster's nodes, so that equal labels and equal sizes are held once."""

    def __init__(self) -> None:
        self._labels: Callable[[tuple[tuple[str, str], ...]], dict[str, str]] = lru_cache(256)(dict)
        self._allocatable = lru_cache(256)(_numbers)

    def __call__(self, obj: Json) -> Node:
        meta, labels = obj["metadata"], dict(obj["metadata"].get("labels") or {})
        hostname = labels.pop(HOSTNAME_LABEL, None)
        shared = self._labels(tuple(labels.items()))
        condition: Json = next((c for c in dig(obj, "status", "conditions") or () if c["type"] == "Ready"), {})
        ready = condition.get("status") == "True"
        since = condition.get("lastTransitionTime") or meta["creationTimestamp"]
        return Node(
            name=meta["name"],
            uid=meta["uid"],
            ready=ready,
            not_ready_since=None if ready else datetime.fromisoformat(since),
            unschedulable=bool(dig(obj, "spec", "unschedulable")),
            taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in dig(obj, "spec", "taints") or ()),
            labels=shared if hostname is None else Labels(shared, hostname),
            allocatable=self._allocatable(tuple((dig(obj, "status", "allocatable") or {}).items())),
        )


def _numbers(quantities: tuple[tuple[str, str], ...]) -> dict[str, float]:
    return {resource: float(quantity(amount)) for resource, amount in quantities}
