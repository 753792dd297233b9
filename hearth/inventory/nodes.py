"""The little that we keep of a target's nodes. A heartbeat changes none of it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from hearth.api import BrokenCondition
from hearth.inventory import verdicts
from hearth.objects import Json, dig, quantity

HOSTNAME_LABEL = "kubernetes.io/hostname"
# The kubelet withholds the bad GPU for good. Were the verdict to last too, every later bug would be blamed on the node.
GPU_FALL_VERDICT = timedelta(minutes=10)
# An administrator sets the first and a cloud's controller the second, once the machine is off.
_OFF_TAINTS = ("node.kubernetes.io/out-of-service", "node.cloudprovider.kubernetes.io/shutdown")
# What Karpenter, AWS's termination handler and GKE put on a node whose machine is about to be taken away.
_NOTICE_TAINTS = (
    "karpenter.sh/disrupted",
    "aws-node-termination-handler/spot-itn",
    "cloud.google.com/impending-node-termination",
)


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
    ready_since: datetime | None = None
    created: datetime | None = None
    boot_id: str = ""
    has_provider_id: bool = False
    # Why its health agent, or a fall in its allocatable GPUs, says that it is broken.
    verdict: str | None = None
    # Set for a verdict that rests on a fall. It ends when the node is first read after that.
    verdict_until: datetime | None = None

    @property
    def is_off(self) -> bool:
        return not self.ready and any(taint.key in _OFF_TAINTS for taint in self.taints)

    @property
    def has_termination_notice(self) -> bool:
        return any(taint.key in _NOTICE_TAINTS for taint in self.taints)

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

    def __init__(
        self,
        broken_conditions: Iterable[BrokenCondition] = (),
        last_seen: Callable[[str], Node | None] = lambda _: None,
        clock: Callable[[], datetime] = lambda: datetime.now(UTC),
    ) -> None:
        self._broken_conditions, self._last_seen, self._clock = verdicts.with_known(broken_conditions), last_seen, clock
        self._labels: Callable[[tuple[tuple[str, str], ...]], dict[str, str]] = lru_cache(256)(dict)
        self._allocatable = lru_cache(256)(_numbers)

    def __call__(self, obj: Json) -> Node:
        meta, labels = obj["metadata"], dict(obj["metadata"].get("labels") or {})
        hostname = labels.pop(HOSTNAME_LABEL, None)
        shared = self._labels(tuple(labels.items()))
        condition: Json = next((c for c in dig(obj, "status", "conditions") or () if c["type"] == "Ready"), {})
        ready = condition.get("status") == "True"
        since = datetime.fromisoformat(condition.get("lastTransitionTime") or meta["creationTimestamp"])
        allocatable = self._allocatable(tuple((dig(obj, "status", "allocatable") or {}).items()))
        verdict, verdict_until = self._verdict(obj, allocatable)
        return Node(
            name=meta["name"],
            uid=meta["uid"],
            ready=ready,
            not_ready_since=None if ready else since,
            ready_since=since if ready else None,
            created=datetime.fromisoformat(meta["creationTimestamp"]),
            # Its start tells two boots apart, and a job stores one for each of its pods.
            boot_id=(dig(obj, "status", "nodeInfo", "bootID") or "")[:13],
            has_provider_id=bool(dig(obj, "spec", "providerID")),
            unschedulable=bool(dig(obj, "spec", "unschedulable")),
            taints=tuple(Taint(t["key"], t.get("value", ""), t["effect"]) for t in dig(obj, "spec", "taints") or ()),
            labels=shared if hostname is None else Labels(shared, hostname),
            allocatable=allocatable,
            verdict=verdict,
            verdict_until=verdict_until,
        )

    def _verdict(self, obj: Json, allocatable: Mapping[str, float]) -> tuple[str | None, datetime | None]:
        if verdict := verdicts.of_conditions(dig(obj, "status", "conditions") or (), self._broken_conditions):
            return verdict, None
        old = self._last_seen(obj["metadata"]["name"])
        if old is None or old.uid != obj["metadata"]["uid"]:
            return None, None
        if fall := verdicts.of_gpus(old.allocatable, allocatable, dig(obj, "status", "capacity") or {}):
            return fall, self._clock() + GPU_FALL_VERDICT
        if old.verdict_until and self._clock() < old.verdict_until and old.allocatable == allocatable:
            return old.verdict, old.verdict_until
        return None, None


def _numbers(quantities: tuple[tuple[str, str], ...]) -> dict[str, float]:
    return {resource: float(quantity(amount)) for resource, amount in quantities}
