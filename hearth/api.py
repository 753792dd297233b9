"""The FournosCluster resource."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Annotated, Protocol, Self

from pydantic import Field

from hearth.objects import Condition, Doc, Json, Meta, Model, Resource, dig, find_condition

CLUSTERS = Resource("fournos.dev/v1", "FournosCluster", "fournosclusters")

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
CAN_LAUNCH = "CanLaunch"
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


@dataclass(frozen=True, slots=True)
class Gpus(Model):
    """All the GPUs of one type in one cluster."""

    short_name: Annotated[str, Doc("The gpuType that jobs ask for.")] = ""
    vendor: str = "nvidia"
    model: str = ""
    count: int = 0
    node_count: int = 0
    peak: Annotated[int, Doc("The highest count seen.")] = 0
    selectors: Annotated[
        tuple[dict[str, str], ...], Doc("The label sets of the nodes with this type. An empty value means absent.")
    ] = ()

    @property
    def resource(self) -> str:
        return f"{self.vendor}.com/gpu"


@dataclass(frozen=True, slots=True)
class Inventory(Model):
    gpus: tuple[Gpus, ...] = ()
    total_gpus: Annotated[int, Field(alias="totalGPUs")] = 0

    def of_type(self, gpu_type: str) -> Gpus | None:
        return next((gpus for gpus in self.gpus if gpus.short_name == gpu_type), None)


@dataclass(frozen=True, slots=True)
class AvoidedNode(Model):
    name: str
    reason: Annotated[str, Doc("NodeRejected, NodeLost or NodeShutdown.")]
    until: datetime
    since: datetime | None = None
    message: str = ""


@dataclass(frozen=True, slots=True)
class NodeRecord(Model):
    name: str
    at: Annotated[datetime, Doc("When something last happened to it.")]
    times_avoided: int = 0
    counted_until: Annotated[datetime | None, Doc("Its faults up to this moment have been dealt with.")] = None
    lost_job: Annotated[str | None, Doc("The UID of the one job that it has been lost under since then.")] = None


@dataclass(frozen=True, slots=True)
class LostNode(Model):
    name: str
    since: datetime


@dataclass(frozen=True, slots=True)
class ClusterSpec(Model):
    kubeconfig_secret: Annotated[str, Doc("The Secret whose key `kubeconfig` reaches the cluster.")] = ""
    cordoned: Annotated[bool, Doc("Quarantine the cluster by hand. Its running jobs go on.")] = False
    owner: Annotated[str, Doc("Lock the whole cluster for this person or team. Clear it to unlock.")] = ""
    ttl: Annotated[Duration, Doc("How long the lock lasts once it is held, such as 30m, 4h or 2d.")] = ""
    gpu_discovery_interval: Annotated[Duration, Doc("How often all nodes are listed afresh.", default="5m")] = "5m"
    manage_quota: Annotated[bool, Doc("Keep the quota equal to the GPUs. False leaves it to you.", default=True)] = True
    pod_patch: Annotated[Json | None, Doc("A patch to every job's pod templates here. Lists merge by name.")] = None
    hardware: Annotated[Json | None, Doc("Accepted for older manifests, and ignored. See status.hardware.")] = None


@dataclass(frozen=True, slots=True)
class ClusterStatus(Model):
    health: Annotated[Health, Doc("Whether the cluster takes work. Only Healthy launches anything.")] = Health.UNKNOWN
    liveness: Annotated[Health, Doc("What the probes alone say, without a cordon or offboarding.")] = Health.UNKNOWN
    quarantined_at: Annotated[datetime | None, Doc("When failed probes quarantined it, until it is back.")] = None
    recovered_at: Annotated[datetime | None, Doc("When it last came back from a quarantine.")] = None
    flaps: Annotated[int, Doc("Quarantines in a row soon after a recovery. Each lengthens the next recovery.")] = 0
    kubeconfig_status: Annotated[KubeconfigStatus | None, Doc("Valid if it worked at the last probe.")] = None
    hardware: Annotated[Inventory | None, Doc("The GPUs on Ready, schedulable nodes that are not avoided.")] = None
    gpu_summary: Annotated[str | None, Doc("The usable GPUs in one line.")] = None
    avoided_nodes: Annotated[tuple[AvoidedNode, ...], Doc("Faulty nodes that every job keeps off for now.")] = ()
    node_records: Annotated[tuple[NodeRecord, ...], Doc("What is remembered of the nodes' recent faults.")] = ()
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
        return frozenset(node.name for node in self.avoided_nodes if now < node.until)

    @property
    def cannot_launch(self) -> bool:
        return self.condition(CAN_LAUNCH).status == "False"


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
    def lock_waits(self) -> bool:
        return bool(self.spec.owner) and not self.status.locked and not self.meta.deleting

    @property
    def drained(self) -> bool:
        return self.meta.deleting and self.status.condition(OFFBOARDING).reason == "Drained"


@dataclass(frozen=True, slots=True)
class NodeFault:
    """A node ended a job's attempt, in a way that no user can bring about."""

    cluster: str
    node: str
    cause: str
    at: datetime


@dataclass(frozen=True, slots=True)
class JobSummary:
    """All that Hearth knows of a FournosJob."""

    owner: str = ""
    locks: str | None = None
    holds_lock: bool = False
    runs_on: str | None = None
    ended: bool = False
    node_faults: tuple[NodeFault, ...] = ()


class SummarizedJob(Protocol):
    @property
    def meta(self) -> Meta: ...

    @property
    def summary(self) -> JobSummary: ...
