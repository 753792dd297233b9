"""The Kueue names and views that both loops use."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Self

from hearth.objects import Json, Meta, Resource, dig

CLUSTER_QUEUES = Resource("kueue.x-k8s.io/v1beta2", "ClusterQueue", "clusterqueues")
COHORTS = Resource("kueue.x-k8s.io/v1beta2", "Cohort", "cohorts")
FLAVORS = Resource("kueue.x-k8s.io/v1beta2", "ResourceFlavor", "resourceflavors")
LOCAL_QUEUES = Resource("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
PRIORITY_CLASSES = Resource("kueue.x-k8s.io/v1beta2", "WorkloadPriorityClass", "workloadpriorityclasses")
WORKLOADS = Resource("kueue.x-k8s.io/v1beta2", "Workload", "workloads")

CLUSTER_LABEL = "fournos.dev/cluster"
HEALTHY_LABEL = "fournos.dev/healthy"
# On a flavor: the namespace of its FournosCluster. Installations that share a hub leave each other's flavors alone.
HEARTH_LABEL = "fournos.dev/hearth"
MANAGED_BY_LABEL = "app.kubernetes.io/managed-by"
MANAGER = "fournos"
SLOT_RESOURCE = "fournos/cluster-slot"
SLOTS = 100
SAVED_QUOTA_PREFIX = "saved-quota.fournos.dev/"


@dataclass(frozen=True, slots=True)
class Flavor:
    meta: Meta
    node_label: str | None = None

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls(Meta.of(obj), dig(obj, "spec", "nodeLabels", CLUSTER_LABEL))

    @property
    def quarantined(self) -> bool:
        return self.meta.labels.get(HEALTHY_LABEL, "").lower() == "false"


@dataclass(frozen=True, slots=True)
class Queue:
    """A ClusterQueue or a Cohort: anything that gives quota to flavors."""

    meta: Meta
    groups: list[Json] = field(default_factory=list)
    saved: Mapping[str, str] = field(default_factory=dict)
    can_borrow: bool = False
    strict_fifo: bool = False
    inactive: str = ""

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec = obj.get("spec") or {}
        annotations = obj["metadata"].get("annotations") or {}
        return cls(
            meta=Meta.of(obj),
            groups=spec.get("resourceGroups") or [],
            saved={key: text for key, text in annotations.items() if key.startswith(SAVED_QUOTA_PREFIX)},
            can_borrow=bool(spec.get("cohortName") or spec.get("parentName")),
            strict_fifo=spec.get("queueingStrategy") == "StrictFIFO",
            inactive=_why_inactive(obj),
        )


@dataclass(frozen=True, slots=True)
class LocalQueue:
    cluster_queue: str
    stopped: bool = False

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls(dig(obj, "spec", "clusterQueue") or "", dig(obj, "spec", "stopPolicy") not in (None, "None"))


def entries(groups: Iterable[Json]) -> Iterator[Json]:
    """Every flavor's entry in a queue's resource groups."""
    for group in groups:
        yield from group["flavors"]


def _why_inactive(obj: Json) -> str:
    conditions = dig(obj, "status", "conditions") or []
    return next((c.get("message", "") for c in conditions if c["type"] == "Active" and c["status"] == "False"), "")
