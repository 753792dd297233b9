"""The FournosCluster resource."""

from dataclasses import dataclass
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Protocol, Self

from pydantic import Field

from hearth.objects import Condition, Json, Meta, Model, Resource, find_condition

CLUSTERS = Resource("fournos.dev/v1", "FournosCluster", "fournosclusters")

KUBECONFIG_LABEL = "fournos.dev/cluster-kubeconfig"
KUBECONFIG_KEY = "kubeconfig"
LOCK_LABEL = "fournos.dev/cluster-lock"
FINALIZER = "fournos.dev/offboard"
# Left on objects by the openshift-psap operators, which are no longer there to remove it.
KOPF_FINALIZER = "kopf.zalando.org/KopfFinalizerMarker"

HEALTHY = "Healthy"
KUBECONFIG_VALID = "KubeconfigValid"
GPU_DISCOVERED = "GPUDiscovered"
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


class Gpus(Model):
    """All the GPUs of one type in one cluster."""

    short_name: str
    vendor: str = "nvidia"
    model: str = ""
    count: int = 0
    node_count: int = 0
    peak: int = 0
    selectors: tuple[dict[str, str], ...] = ()

    @property
    def resource(self) -> str:
        return f"{self.vendor}.com/gpu"


class Inventory(Model):
    gpus: tuple[Gpus, ...] = ()
    total_gpus: int = Field(0, alias="totalGPUs")

    def of_type(self, gpu_type: str) -> Gpus | None:
        return next((gpus for gpus in self.gpus if gpus.short_name == gpu_type), None)


class ClusterSpec(Model):
    kubeconfig_secret: str = ""
    cordoned: bool = False
    owner: str = ""
    ttl: str = ""
    gpu_discovery_interval: str = "5m"
    manage_quota: bool = True


class ClusterStatus(Model):
    health: Health = Health.UNKNOWN
    liveness: Health = Health.UNKNOWN
    quarantined_at: datetime | None = None
    recovered_at: datetime | None = None
    flaps: int = 0
    kubeconfig_status: KubeconfigStatus | None = None
    hardware: Inventory | None = None
    gpu_summary: str | None = None
    locked: bool = False
    lock_job_name: str | None = None
    lock_owner: str | None = None
    owner_set_at: datetime | None = None
    lock_expires_at: datetime | None = None
    conditions: tuple[Condition, ...] = ()

    def condition(self, kind: str) -> Condition:
        return find_condition(self.conditions, kind) or Condition(type=kind, status="Unknown")


@dataclass(frozen=True, slots=True)
class Cluster:
    meta: Meta
    spec: ClusterSpec
    status: ClusterStatus

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec, status = obj.get("spec") or {}, obj.get("status") or {}
        return cls(Meta.of(obj), ClusterSpec.model_validate(spec), ClusterStatus.model_validate(status))

    @property
    def lock_waits(self) -> bool:
        return bool(self.spec.owner) and not self.status.locked and not self.meta.deleting

    @property
    def drained(self) -> bool:
        return self.meta.deleting and self.status.condition(OFFBOARDING).reason == "Drained"


@dataclass(frozen=True, slots=True)
class JobSummary:
    """All that Hearth knows of a FournosJob."""

    owner: str = ""
    locks: str | None = None
    holds_lock: bool = False
    runs_on: str | None = None
    ended: bool = False


class SummarizedJob(Protocol):
    @property
    def meta(self) -> Meta: ...

    @property
    def summary(self) -> JobSummary: ...
