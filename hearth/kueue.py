"""The Kueue names and views that both loops use."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Self

from hearth.objects import Json, Meta, Resource, dig, quantity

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
MAX_GRACE_ANNOTATION = "fournos.dev/max-grace-period-seconds"
DEFAULT_MAX_GRACE_SECONDS = 3600
PARCEL_ANNOTATION = "fournos.dev/moving-quota"
# On a team's ClusterQueue: its name. On the teams' Cohort: that of the default team.
TEAM_LABEL = "fournos.dev/team"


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


class Quantity(Decimal):
    """A number that is written back as it was spelt: `1k` equals `1000`, and stays `1k`."""

    spelling: str | int

    def __new__(cls, spelling: str | int) -> Self:
        self = super().__new__(cls, quantity(spelling))
        self.spelling = spelling
        return self


ZERO = Quantity("0")
_QUOTA_FIELDS = ("nominalQuota", "lendingLimit", "borrowingLimit")


@dataclass(frozen=True, slots=True)
class Quota:
    """One flavor's share of one resource."""

    nominal: Quantity = ZERO
    lending: Quantity | None = None
    borrowing: Quantity | None = None

    @classmethod
    def of(cls, obj: Json) -> Self:
        limits = (Quantity(obj[name]) if name in obj else None for name in _QUOTA_FIELDS[1:])
        return cls(Quantity(obj["nominalQuota"]), *limits)

    def to_json(self) -> Json:
        values = zip(_QUOTA_FIELDS, (self.nominal, self.lending, self.borrowing), strict=True)
        return {name: value.spelling for name, value in values if value is not None}


@dataclass(slots=True)
class ResourceGroup:
    """Kueue wants every flavor to list all covered resources, in their order. Edit only a `copy`."""

    covered: list[str] = field(default_factory=list)
    flavors: dict[str, dict[str, Quota]] = field(default_factory=dict)
    # As it was read, for the fields that a newer Kueue may have.
    source: Json = field(default_factory=dict, compare=False, repr=False)

    @classmethod
    def of(cls, obj: Json) -> Self:
        flavors = {each["name"]: {q["name"]: Quota.of(q) for q in each["resources"]} for each in obj["flavors"]}
        return cls(obj["coveredResources"], flavors, obj)

    def copy(self) -> "ResourceGroup":
        flavors = {name: dict(quotas) for name, quotas in self.flavors.items()}
        return ResourceGroup(list(self.covered), flavors, self.source)

    def to_json(self) -> Json:
        flavors = []
        for name, quotas in self.flavors.items():
            entry = _named(self.source, "flavors", name)
            resources = [_named(entry, "resources", resource) | quota.to_json() for resource, quota in quotas.items()]
            flavors.append(entry | {"resources": resources})
        return self.source | {"coveredResources": self.covered, "flavors": flavors}


def _named(parent: Json, items: str, name: str) -> Json:
    """The item of this name, without its numbers."""
    item = next((each for each in parent.get(items, ()) if each["name"] == name), {"name": name})
    return {key: value for key, value in item.items() if key not in _QUOTA_FIELDS}


@dataclass(frozen=True, slots=True)
class QuotaInTransit:
    """Quota on its way between a ClusterQueue and a Cohort, where Kueue does not count it."""

    groups: list[ResourceGroup]
    saved: Mapping[str, str]

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls([ResourceGroup.of(group) for group in obj["resourceGroups"]], dict(obj["saved"]))

    def to_json(self) -> Json:
        return {"resourceGroups": [group.to_json() for group in self.groups], "saved": dict(self.saved)}


@dataclass(frozen=True, slots=True)
class Queue:
    """A ClusterQueue or a Cohort: anything that gives quota to flavors."""

    meta: Meta
    groups: list[ResourceGroup] = field(default_factory=list)
    saved: Mapping[str, str] = field(default_factory=dict)
    can_borrow: bool = False
    strict_fifo: bool = False
    inactive: str = ""
    cohort: str | None = None
    parcel: QuotaInTransit | None = None
    # Whether any Workload holds quota. Only of a team's queue, where it matters: it changes often.
    in_use: bool = False
    max_grace_seconds: int = DEFAULT_MAX_GRACE_SECONDS

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec = obj.get("spec") or {}
        annotations = obj["metadata"].get("annotations") or {}
        meta, parcel = Meta.of(obj), annotations.get(PARCEL_ANNOTATION)
        grace = annotations.get(MAX_GRACE_ANNOTATION, "")
        return cls(
            meta=meta,
            groups=[ResourceGroup.of(group) for group in spec.get("resourceGroups") or ()],
            saved={key: text for key, text in annotations.items() if key.startswith(SAVED_QUOTA_PREFIX)},
            can_borrow=bool(spec.get("cohortName") or spec.get("parentName")),
            strict_fifo=spec.get("queueingStrategy") == "StrictFIFO",
            inactive=_why_inactive(obj),
            cohort=spec.get("cohortName"),
            parcel=QuotaInTransit.of(json.loads(parcel)) if parcel else None,
            in_use=TEAM_LABEL in meta.labels and bool(dig(obj, "status", "reservingWorkloads")),
            max_grace_seconds=int(grace) if re.fullmatch("[0-9]{1,9}", grace) else DEFAULT_MAX_GRACE_SECONDS,
        )


@dataclass(frozen=True, slots=True)
class LocalQueue:
    cluster_queue: str
    stopped: bool = False

    @classmethod
    def of(cls, obj: Json) -> Self:
        return cls(dig(obj, "spec", "clusterQueue") or "", dig(obj, "spec", "stopPolicy") not in (None, "None"))


def entries(groups: Iterable[ResourceGroup]) -> Iterator[tuple[str, dict[str, Quota]]]:
    """Every flavor in these groups, with its quotas."""
    for group in groups:
        yield from group.flavors.items()


def _why_inactive(obj: Json) -> str:
    conditions = dig(obj, "status", "conditions") or []
    return next((c.get("message", "") for c in conditions if c["type"] == "Active" and c["status"] == "False"), "")
