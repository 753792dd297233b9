"""The FournosCluster resource."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Literal, Protocol, Self

from pydantic import ConfigDict, Field
from pydantic.alias_generators import to_camel

from hearth.objects import Condition, Doc, Json, Meta, Model, Resource, dig, find_condition

CLUSTERS = Resource("fournos.dev/v1", "FournosCluster", "fournosclusters")

OWNER_ANNOTATION = "fournos.dev/owner"
KUBECONFIG_LABEL = "fournos.dev/cluster-kubeconfig"
KUBECONFIG_KEY = "kubeconfig"
LOCK_LABEL = "fournos.dev/cluster-lock"
# The nodes whose avoidance shall end now, separated by commas. Hearth removes it when that is done.
FORGIVE_ANNOTATION = "fournos.dev/forgive"
FINALIZER = "fournos.dev/offboard"
# Left on objects by the openshift-psap operators, which are no longer there to remove it.
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"

HEALTHY = "Healthy"
KUBECONFIG_VALID = "KubeconfigValid"
GPU_DISCOVERED = "GPUDiscovered"
NODES_WATCHED = "NodesWatched"
PODS_WATCHED = "PodsWatched"
CAN_LAUNCH = "CanLaunch"
CAN_FENCE = "CanFence"
QUOTA_SYNCED = "QuotaSynced"
LOCKED = "Locked"
SWEPT = "Swept"
OFFBOARDING = "Offboarding"


class Health(StrEnum):
    UNKNOWN = "Unknown"
    HEALTHY = "Healthy"
    SUSPECT = "Suspect"
    QUARANTINED = "Quarantined"
    RECOVERING = "Recovering"

    @property
    def in_quarantine(self) -> bool:
        return self in (Health.QUARANTINED, Health.RECOVERING)


class KubeconfigStatus(StrEnum):
    VALID = "Valid"
    MISSING = "Missing"
    INVALID = "Invalid"
    UNREACHABLE = "Unreachable"


def duration(text: str) -> timedelta:
    return timedelta(seconds=int(text[:-1]) * {"s": 1, "m": 60, "h": 3600, "d": 86400}[text[-1]])


Duration = Annotated[str, Doc("A number and one of the units s, m, h and d.", pattern="^[0-9]{1,6}[smhd]$")]


Selectors = Annotated[tuple[dict[str, str], ...], Doc("The label sets of their nodes. An empty value means absent.")]
LabelValue = Annotated[str, Doc("", maxLength=63, pattern="^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$")]


@dataclass(frozen=True, slots=True)
class GpuSize(Model):
    """The GPUs of one type that have the same memory."""

    memory_gb: Annotated[int, Field(alias="memoryGB"), Doc("As the card is sold.")]
    count: int = 0
    node_count: int = 0
    peak: int = 0
    selectors: Selectors = ()
    per_node: int = 0


@dataclass(frozen=True, slots=True)
class Gpus(Model):
    """All the GPUs of one type in one cluster."""

    short_name: Annotated[str, Doc("The gpuType that jobs ask for.")] = ""
    vendor: str = "nvidia"
    model: str = ""
    count: int = 0
    node_count: int = 0
    peak: Annotated[int, Doc("The highest count seen.")] = 0
    selectors: Selectors = ()
    per_node: Annotated[int, Doc("The most on one node.")] = 0
    least_memory_gb: Annotated[
        int | None, Field(alias="leastMemoryGB"), Doc("What each of them has at least. Unset if any is unknown.")
    ] = None
    sizes: Annotated[tuple[GpuSize, ...], Doc("Those whose memory is known, the smallest first.")] = ()

    @property
    def resource(self) -> str:
        return f"{self.vendor}.com/gpu"

    def at_least(self, gb: int) -> "Gpus":
        """Only the cards that are known to have this much memory. Without any, there is no selector and no peak."""
        if gb <= (self.least_memory_gb or 0):
            return self
        sizes = tuple(size for size in self.sizes if size.memory_gb >= gb)
        return replace(
            self,
            count=sum(size.count for size in sizes),
            node_count=sum(size.node_count for size in sizes),
            peak=min(self.peak, sum(size.peak for size in sizes)),
            selectors=tuple(selector for size in sizes for selector in size.selectors),
            per_node=max((size.per_node for size in sizes), default=0),
            least_memory_gb=sizes[0].memory_gb if sizes else None,
            sizes=sizes,
        )


@dataclass(frozen=True, slots=True)
class Inventory(Model):
    gpus: tuple[Gpus, ...] = ()
    total_gpus: Annotated[int, Field(alias="totalGPUs")] = 0

    def of_type(self, gpu_type: str) -> Gpus | None:
        return next((gpus for gpus in self.gpus if gpus.short_name == gpu_type), None)


@dataclass(frozen=True, slots=True)
class AvoidedNode(Model):
    name: str
    reason: Annotated[str, Doc("NodeRejected, NodeLost, NodeShutdown or HardwareFailed.")]
    until: Annotated[datetime | None, Doc("Unset for a node that is avoided while its own verdict lasts.")] = None
    since: datetime | None = None
    message: str = ""

    def is_avoided(self, now: datetime) -> bool:
        return self.until is None or now < self.until


@dataclass(frozen=True, slots=True)
class BrokenCondition:
    """A node condition by which a health agent says that the machine is broken."""

    __pydantic_config__ = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")

    type: Annotated[str, Field(min_length=1)]
    status: Literal["True", "False"] = "True"
    source: str = ""
    except_reasons: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class NodeRecord(Model):
    name: str
    at: Annotated[datetime, Doc("When something last happened to it.")]
    times_avoided: int = 0
    counted_until: Annotated[datetime | None, Doc("Its faults up to this moment have been dealt with.")] = None
    lost_job: Annotated[str | None, Doc("The UID of the one job that it has been lost under since then.")] = None


@dataclass(frozen=True, slots=True)
class SuspectNode(Model):
    """What the output of one team's jobs says of a node. Output can be forged, so it binds no other team."""

    name: str
    team: str
    at: Annotated[datetime, Doc("When something last happened to it.")]
    times_avoided: int = 0
    avoided_until: Annotated[datetime | None, Doc("Set while the team's jobs keep off it.")] = None
    counted_until: Annotated[datetime | None, Doc("Its faults up to this moment have been dealt with.")] = None
    job: Annotated[str | None, Doc("The UID of the one job that has failed on it since then.")] = None


@dataclass(frozen=True, slots=True)
class LostNode(Model):
    name: str
    since: datetime


@dataclass(frozen=True, slots=True)
class ClosedTo(Model):
    team: str
    message: str


@dataclass(frozen=True, slots=True)
class FreeGpus(Model):
    gpu_type: str
    free: Annotated[int, Doc("The GPUs that a new job could get.")]
    largest_pod: Annotated[int, Doc("The most of them on one node.")]


class NodeState(StrEnum):
    LOST = "Lost"
    AVOIDED = "Avoided"
    CORDONED = "Cordoned"
    # It takes only pods that tolerate its taints.
    TAINTED = "Tainted"
    # It is being kept free for a job that has waited long.
    RESERVED = "Reserved"
    READY = "Ready"


@dataclass(frozen=True, slots=True)
class NodeGroup(Model):
    """GPU nodes that are alike, and equally busy."""

    gpu_type: str
    state: Annotated[NodeState, Doc("Only a Ready node takes any job's pods.")]
    gpus: Annotated[int, Doc("On each node.")]
    used: Annotated[int, Doc("On each node, also by pods from outside the queue.")]
    count: int
    names: Annotated[tuple[str, ...], Doc("A cluster names 128 nodes at most, those in trouble first.")] = ()


@dataclass(frozen=True, slots=True)
class Slots(Model):
    quota: Annotated[int, Doc("What Hearth writes into the ClusterQueue.")]
    announced: Annotated[int, Doc("What exclusive jobs ask for. The quota follows once none has asked for less.")]


@dataclass(frozen=True, slots=True)
class AutoscaledPool(Model):
    gpu_type: Annotated[str, Doc("The type that jobs ask for, such as h100.", maxLength=63, pattern="^[a-z0-9]+$")]
    gpus_per_node: Annotated[int, Doc("", minimum=1, maximum=1024)]
    max_nodes: Annotated[int, Doc("The most that the autoscaler will start.", minimum=0, maximum=100_000)]
    node_selector: Annotated[
        dict[str, LabelValue], Doc("Labels that the autoscaler knows before a node has booted.", minProperties=1)
    ]
    gpu_memory_gb: Annotated[
        int | None,
        Field(alias="gpuMemoryGB"),
        Doc("Default: what its nodes or its type tell.", minimum=1, maximum=2**31 - 1),
    ] = None
    vendor: Annotated[Literal["nvidia", "amd"] | None, Doc("Default: what its nodes or its type tell.")] = None

    def selects(self, labels: Mapping[str, str]) -> bool:
        return all(labels.get(key) == value for key, value in self.node_selector.items())


@dataclass(frozen=True, slots=True)
class ClusterSpec(Model):
    kubeconfig_secret: Annotated[str, Doc("The Secret whose key `kubeconfig` reaches the cluster.")] = ""
    cordoned: Annotated[bool, Doc("Quarantine the cluster by hand. Its running jobs go on.")] = False
    drain: Annotated[bool, Doc("While it is cordoned, also move the running jobs that allow a move.")] = False
    owner: Annotated[str, Doc("Lock the whole cluster for this person or team. Clear it to unlock.")] = ""
    ttl: Annotated[Duration, Doc("How long the lock lasts once it is held, such as 30m, 4h or 2d.")] = ""
    gpu_discovery_interval: Annotated[Duration, Doc("How often all nodes are listed afresh.", default="5m")] = "5m"
    manage_quota: Annotated[bool, Doc("Keep the quota equal to the GPUs. False leaves it to you.", default=True)] = True
    pod_patch: Annotated[Json | None, Doc("A patch to every job's pod templates here. Lists merge by name.")] = None
    autoscaled: Annotated[
        tuple[AutoscaledPool, ...], Doc("Node pools whose GPUs count before their nodes exist.", maxItems=64)
    ] = ()
    hardware: Annotated[Json | None, Doc("Accepted for older manifests, and ignored. See status.hardware.")] = None


@dataclass(frozen=True, slots=True)
class ClusterStatus(Model):
    health: Annotated[Health, Doc("Whether the cluster takes work. Only Healthy launches anything.")] = Health.UNKNOWN
    liveness: Annotated[Health, Doc("What the probes alone say, without a cordon or offboarding.")] = Health.UNKNOWN
    quarantined_at: Annotated[datetime | None, Doc("When failed probes quarantined it, until it is back.")] = None
    recovered_at: Annotated[datetime | None, Doc("When it last came back from a quarantine.")] = None
    flaps: Annotated[int, Doc("Quarantines in a row soon after a recovery. Each lengthens the next recovery.")] = 0
    kubeconfig_status: Annotated[KubeconfigStatus | None, Doc("Valid if it worked at the last probe.")] = None
    cluster_id: Annotated[str | None, Field(alias="clusterID"), Doc("The UID of its namespace kube-system.")] = None
    clock_offset_seconds: Annotated[
        int | None, Doc("How far its clock is ahead of the hub's, or behind if negative. Unset within the allowance.")
    ] = None
    hardware: Annotated[Inventory | None, Doc("The GPUs of usable nodes and of autoscaled pools.")] = None
    gpu_summary: Annotated[str | None, Doc("The usable GPUs in one line.")] = None
    # The Fournos loop writes these three. Hearth carries them along.
    room: Annotated[tuple[FreeGpus, ...] | None, Doc("What is free now, by GPU type. Unset while unknown.")] = None
    node_groups: Annotated[tuple[NodeGroup, ...] | None, Doc("The GPU nodes and their use. Unset while unknown.")] = (
        None
    )
    slots: Annotated[Slots | None, Doc("Set once the fleet has outgrown 100 slots a cluster.")] = None
    closed_to: Annotated[tuple[ClosedTo, ...], Doc("The teams whose pods it cannot take, and why.")] = ()
    avoided_nodes: Annotated[tuple[AvoidedNode, ...], Doc("Faulty nodes that every job keeps off for now.")] = ()
    node_records: Annotated[tuple[NodeRecord, ...], Doc("What is remembered of the nodes' recent faults.")] = ()
    suspect_nodes: Annotated[tuple[SuspectNode, ...], Doc("The nodes that a team's own jobs blame, by team.")] = ()
    lost_nodes: Annotated[tuple[LostNode, ...], Doc("The GPU nodes that are not Ready: the latest twenty.")] = ()
    lost_node_count: Annotated[int, Doc("How many GPU nodes are not Ready.")] = 0
    locked: Annotated[bool, Doc("True once the owner's lock is held, false while it waits.")] = False
    lock_job_name: Annotated[str | None, Doc("The lock-only FournosJob that holds or waits for the cluster.")] = None
    lock_owner: Annotated[str | None, Doc("The owner that ownerSetAt and lockExpiresAt belong to.")] = None
    owner_set_at: Annotated[datetime | None, Doc("When the owner's lock was first held.")] = None
    lock_expires_at: Annotated[datetime | None, Doc("When the owner will be cleared.")] = None
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition:
        return find_condition(self.conditions, kind) or Condition(type=kind, status="Unknown")

    def avoided(self, now: datetime) -> frozenset[str]:
        return frozenset(node.name for node in self.avoided_nodes if node.is_avoided(now))

    @property
    def gpus(self) -> tuple[Gpus, ...]:
        """Empty until its nodes have been counted."""
        return self.hardware.gpus if self.hardware else ()

    @property
    def avoided_by_teams(self) -> tuple[SuspectNode, ...]:
        return tuple(node for node in self.suspect_nodes if node.avoided_until)

    @property
    def cannot_launch(self) -> bool:
        return self.condition(CAN_LAUNCH).status == "False"

    @property
    def cannot_fence(self) -> str | None:
        """Why it takes no fenced job."""
        return condition.message if (condition := self.condition(CAN_FENCE)).status == "False" else None


@dataclass(frozen=True, slots=True)
class Cluster:
    meta: Meta
    spec: ClusterSpec
    status: ClusterStatus
    forgiven: frozenset[str] = frozenset()

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec, status = obj.get("spec") or {}, obj.get("status") or {}
        forgiven = (dig(obj, "metadata", "annotations", FORGIVE_ANNOTATION) or "").replace(",", " ").split()
        return cls(Meta.of(obj), ClusterSpec.parse(spec), ClusterStatus.parse(status), frozenset(forgiven))

    @property
    def without_room(self) -> Self:
        return replace(self, status=replace(self.status, room=None, node_groups=None))

    @property
    def lock_waits(self) -> bool:
        return bool(self.spec.owner) and not self.status.locked and not self.meta.deleting

    @property
    def drained(self) -> bool:
        return self.meta.deleting and self.status.condition(OFFBOARDING).reason == "Drained"


@dataclass(frozen=True, slots=True)
class NodeIncident:
    """A node ended a job's attempt, in a way that no user can bring about."""

    cluster: str
    node: str
    cause: str
    at: datetime


@dataclass(frozen=True, slots=True)
class Suspicion:
    """A job's output blames a node."""

    cluster: str
    node: str
    at: datetime
    # Later than `at` where the job first has to get further elsewhere.
    counts_from: datetime


@dataclass(frozen=True, slots=True)
class JobSummary:
    """All that Hearth knows of a FournosJob."""

    owner: str = ""
    locks: str | None = None
    holds_lock: bool = False
    runs_on: str | None = None
    ended: bool = False
    node_faults: tuple[NodeIncident, ...] = ()
    suspicions: tuple[Suspicion, ...] = ()
    fenced: bool = False
    # The cluster that Kueue has given to this job alone.
    takes_whole: str | None = None
    # A lock that is in the queue, or on its way there.
    awaits_lock: bool = False


class SummarizedJob(Protocol):
    @property
    def meta(self) -> Meta: ...

    @property
    def summary(self) -> JobSummary: ...
