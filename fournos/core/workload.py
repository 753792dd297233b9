"""The Kueue Workload of a job: what it should ask for, and what one that exists says."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from fournos.api import Job, Policy, child_metadata
from fournos.core.fleet import QueueConfig
from fournos.core.scheduling.capacity import Rank
from hearth.kueue import CLUSTER_LABEL, SLOT_RESOURCE, SLOTS
from hearth.objects import Json, Meta, dig, quantity, true_condition

# The highest that Kueue can store, so that nothing preempts a lock that is held.
HELD_LOCK_PRIORITY = 2**31 - 1
# Tells our own deactivation, which lasts a moment, from a person's.
PAUSED_ANNOTATION = "fournos.dev/paused"
FENCE_SECONDS_ANNOTATION = "fournos.dev/fence-seconds"
FENCED_UNTIL_ANNOTATION = "fournos.dev/fenced-until"


@dataclass(frozen=True, slots=True)
class Demand:
    """How much, and where."""

    requests: Mapping[str, int] = field(default_factory=dict)
    pin: str = ""
    only: tuple[str, ...] = ()
    avoid: tuple[str, ...] = ()

    @property
    def slots(self) -> int:
        return self.requests.get(SLOT_RESOURCE, 0)

    def allows(self, cluster: str) -> bool:
        return self.pin in ("", cluster) and (not self.only or cluster in self.only) and cluster not in self.avoid


@dataclass(frozen=True, slots=True)
class Priority:
    value: int = 0
    class_name: str = ""


@dataclass(frozen=True, slots=True)
class Workload:
    """Leaves out Kueue's pending message, which it rewrites on every waiting Workload whenever quota changes."""

    meta: Meta
    demand: Demand = Demand()
    priority: Priority | None = Priority()
    active: bool = True
    flavor: str = ""
    reserved_at: datetime | None = None
    admitted: bool = False
    eviction: str = ""
    finished: bool = False
    pods_ready: bool = False
    paused: bool = False
    fence_seconds: int | None = None
    fenced_until: datetime | None = None
    # What a LimitRange has made Kueue add to our requests, and whether one has made it refuse them.
    added_requests: frozenset[str] = frozenset()
    out_of_range: bool = False

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec = obj["spec"]
        assignments = dig(obj, "status", "admission", "podSetAssignments") or [{}]
        reserved, evicted = true_condition(obj, "QuotaReserved"), true_condition(obj, "Evicted")
        class_name = dig(spec, "priorityClassRef", "name") or ""
        demand = _read_demand(dig(spec["podSets"][0], "template", "spec") or {})
        flavors = assignments[0].get("flavors") or {}
        counted = (dig(obj, "status", "resourceRequests") or [{}])[0].get("resources") or {}
        conditions = dig(obj, "status", "conditions") or ()
        annotations = dig(obj, "metadata", "annotations") or {}
        fence_seconds, fenced_until = map(annotations.get, (FENCE_SECONDS_ANNOTATION, FENCED_UNTIL_ANNOTATION))
        return cls(
            meta=Meta.of(obj),
            demand=demand,
            priority=Priority(spec["priority"], class_name) if "priority" in spec else None,
            active=spec.get("active", True),
            # The flavors of other resource groups are no clusters.
            flavor=flavors.get(SLOT_RESOURCE) or next(iter(flavors.values()), ""),
            reserved_at=datetime.fromisoformat(reserved["lastTransitionTime"]) if reserved else None,
            admitted=bool(true_condition(obj, "Admitted")),
            eviction=evicted["reason"] if evicted else "",
            finished=bool(true_condition(obj, "Finished")),
            pods_ready=bool(true_condition(obj, "PodsReady")),
            paused=annotations.get(PAUSED_ANNOTATION) == "true",
            fence_seconds=int(fence_seconds) if fence_seconds else None,
            fenced_until=datetime.fromisoformat(fenced_until) if fenced_until else None,
            added_requests=frozenset(counted.keys() - demand.requests.keys()),
            out_of_range=any("LimitRange" in each.get("message", "") for each in conditions),
        )

    @property
    def recalled(self) -> bool:
        """Kueue wants its reservation back."""
        return bool(self.eviction) or not self.active

    @property
    def holds_cluster(self) -> bool:
        return bool(self.flavor) and self.demand.slots > 1

    @property
    def held_cluster(self) -> str | None:
        """The cluster that no other job can use while this lasts."""
        return self.flavor if self.holds_cluster and not self.finished else None


def demand_of(job: Job, queue: QueueConfig, now: datetime) -> Demand:
    """Follows from spec and status alone, so a redirect needs no other memory."""
    spec, status, gpus = job.spec, job.status, job.traits.gpus
    requests = {SLOT_RESOURCE: SLOTS if job.traits.takes_cluster else 1}
    if gpus:
        requests[queue.gpu_prefix + gpus.gpu_type] = gpus.gpu_count
    avoid = tuple(sorted({*status.avoided(now), *status.excluded, *filter(None, [status.redirected_from])}))
    pin = "" if status.redirected_from else spec.cluster
    if spec.failover.policy is Policy.NEVER and not spec.cluster:
        pin = status.ran_on or ""  # Its checkpoints are there.
    return Demand(requests, pin, only=() if pin else spec.allowed_clusters, avoid=avoid)


def priority_of(job: Job, queue: QueueConfig) -> Priority | None:
    """None when the job's class has been deleted: its Workload then keeps what it has."""
    name = job.spec.priority
    if name and name not in queue.priorities:
        return None
    if job.traits.locks:
        # No class, or Kueue would undo the raise once it is held. And below everyone, so that it preempts nobody.
        return Priority(queue.priorities[name] if name else min([0, *queue.priorities.values()]))
    return Priority(queue.priorities[name], name) if name else Priority()


def rank_of(job: Job, queue: QueueConfig) -> Rank:
    return Rank.of(job, queue.priorities.get(job.spec.priority, 0))


def manifest(job: Job, queue: str, demand: Demand, priority: Priority) -> Json:
    metadata = child_metadata(job.meta.name, job.meta.namespace, job.meta.name, job.meta.uid)
    metadata["labels"]["kueue.x-k8s.io/queue-name"] = queue
    spec = {key: value for key, value in queueing_spec(demand, priority).items() if value is not None}
    return {"metadata": metadata, "spec": spec | {"queueName": queue}}


def queueing_spec(demand: Demand, priority: Priority) -> Json:
    """One podSet, because Kueue may admit two to different flavors. No pod is ever made from it."""
    resources = {"requests": {resource: str(count) for resource, count in demand.requests.items()}}
    pod: Json = {"restartPolicy": "Never", "containers": [{"name": "quota", "image": "none", "resources": resources}]}
    if demand.pin:
        pod["nodeSelector"] = {CLUSTER_LABEL: demand.pin}
    limits = {"In": list(demand.only), "NotIn": list(demand.avoid)}
    if expressions := [{"key": CLUSTER_LABEL, "operator": op, "values": v} for op, v in limits.items() if v]:
        terms = {"nodeSelectorTerms": [{"matchExpressions": expressions}]}
        pod["affinity"] = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    reference = {"group": "kueue.x-k8s.io", "kind": "WorkloadPriorityClass", "name": priority.class_name}
    return {
        "podSets": [{"name": "launcher", "count": 1, "template": {"spec": pod}}],
        "priority": priority.value,
        "priorityClassRef": reference if priority.class_name else None,
    }


def _read_demand(pod: Json) -> Demand:
    requests = dig((pod.get("containers") or [{}])[0], "resources", "requests") or {}
    required = dig(pod, "affinity", "nodeAffinity", "requiredDuringSchedulingIgnoredDuringExecution") or {}
    limits = {
        expression["operator"]: expression.get("values") or [""]
        for term in required.get("nodeSelectorTerms") or ()
        for expression in term.get("matchExpressions") or ()
    }
    return Demand(
        requests={resource: int(quantity(count)) for resource, count in requests.items()},
        pin=dig(pod, "nodeSelector", CLUSTER_LABEL) or "",
        only=tuple(limits.get("In", ())),
        avoid=tuple(limits.get("NotIn", ())),
    )
