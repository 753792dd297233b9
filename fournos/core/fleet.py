"""The clusters as a job's policies see them: health, quota and GPUs in one value."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime

from fournos.api import Hardware
from fournos.core.pods import patches
from hearth.api import CAN_LAUNCH, GPU_DISCOVERED, AutoscaledPool, Cluster, Health, Inventory
from hearth.kueue import (
    DEFAULT_MAX_GRACE_SECONDS,
    SLOT_RESOURCE,
    SLOTS,
    TEAM_LABEL,
    Flavor,
    LocalQueue,
    Queue,
    Quota,
    entries,
)
from hearth.objects import Json
from hearth.quota.handover import settled
from hearth.quota.holds import true_groups
from hearth.teams import Team, default_team


@dataclass(frozen=True, slots=True)
class ClusterView:
    """One cluster. Without a FournosCluster it is not probed, and only its flavor's label speaks for it."""

    name: str
    exists: bool = True
    labelled_unhealthy: bool = False
    health: Health | None = None
    liveness: Health | None = None
    cordoned: bool = False
    draining: bool = False
    leaving: bool = False
    # Why it answers its probes and still cannot take work.
    cannot_launch: str | None = None
    # Why it takes no pods of this team.
    closed: str | None = None
    # Why it takes no fenced job.
    cannot_fence: str | None = None
    clock_offset_seconds: int = 0
    avoided_nodes: tuple[str, ...] = ()
    # Those that only this team keeps off.
    team_avoided_nodes: frozenset[str] = frozenset()
    quarantined_at: datetime | None = None
    recovered_at: datetime | None = None
    manages_quota: bool = False
    autoscaled: tuple[AutoscaledPool, ...] = ()
    lock_waits_for: str = ""
    inventory: Inventory | None = None
    pod_patch: Json | None = None
    # By resource, with nothing held back: the nominal quota, and the most that borrowing could make of it.
    # For a team both are the fleet's, as far as its limits allow.
    quota: Mapping[str, float] = field(default_factory=dict)
    ceiling: Mapping[str, float] = field(default_factory=dict)

    @property
    def out_of_service(self) -> bool:
        return not self.exists or self.labelled_unhealthy or bool(self.health and self.health.in_quarantine)

    @property
    def why_out_of_service(self) -> str | None:
        if not self.exists:
            return f"cluster {self.name} has been removed"
        state = (
            "being removed" if self.leaving else "cordoned (quarantined by hand)" if self.cordoned else "quarantined"
        )
        return f"cluster {self.name} is {state}" if self.out_of_service else None

    @property
    def takes_work(self) -> bool:
        return not self.out_of_service and self.health in (None, Health.HEALTHY)

    @property
    def answers(self) -> bool:
        """True also under a cordon, where running jobs go on."""
        return self.liveness in (None, Health.HEALTHY)

    @property
    def lost(self) -> bool:
        return not self.exists or self.liveness is Health.QUARANTINED

    @property
    def why_no_guard(self) -> str | None:
        return self.cannot_fence if self.health else "it has no FournosCluster, so nothing checks its clock"

    @property
    def slots(self) -> int:
        """How many take the whole cluster. A queue with fewer than the usual number may borrow the rest."""
        usual = max(self.quota.get(SLOT_RESOURCE, 0), SLOTS)
        return math.ceil(min(usual, self.ceiling.get(SLOT_RESOURCE, 0))) or SLOTS

    def has_quota_for(self, requests: Mapping[str, int]) -> bool:
        return all(self.quota.get(resource, 0) >= count for resource, count in self._here(requests).items())

    def could_ever_hold(self, requests: Mapping[str, int]) -> bool:
        return all(self.ceiling.get(resource, 0) >= count for resource, count in self._here(requests).items())

    def _here(self, requests: Mapping[str, int]) -> Mapping[str, int]:
        """More than one slot means all of them, however many this cluster has."""
        return {**requests, SLOT_RESOURCE: self.slots} if requests.get(SLOT_RESOURCE, 0) > 1 else requests

    def is_short_of(self, hardware: Hardware | None) -> bool:
        """Whether it has fewer GPUs of this type than it once had."""
        gpus = self.inventory.of_type(hardware.gpu_type) if self.inventory and hardware else None
        return gpus is not None and gpus.count < gpus.peak

    def gpus_left(self, hardware: Hardware | None) -> int | None:
        """How many GPUs remain, when the cluster once had enough for this hardware and no longer has."""
        gpus = self.inventory.of_type(hardware.gpu_type) if self.inventory and hardware else None
        return gpus.count if gpus and hardware and gpus.count < hardware.gpu_count <= gpus.peak else None


@dataclass(frozen=True, slots=True)
class QueueConfig:
    """What holds for every job of one team alike."""

    team: Team = field(default_factory=default_team)
    gpu_prefix: str = "fournos/gpu-"
    problem: str | None = None
    resources: frozenset[str] = frozenset()
    # None while there is no queue to tell.
    gpu_types: frozenset[str] | None = frozenset()
    discovering: bool = False
    max_grace_seconds: int = DEFAULT_MAX_GRACE_SECONDS
    priorities: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Fleet:
    clusters: Mapping[str, ClusterView] = field(default_factory=dict)
    queue: QueueConfig = QueueConfig()

    def cluster(self, name: str) -> ClusterView:
        return self.clusters.get(name) or ClusterView(name, exists=False)


def build_fleet(
    *,
    queue_name: str,
    local_queue: LocalQueue | None,
    queues: Mapping[str, Queue],
    flavors: Mapping[str, Flavor],
    clusters: Mapping[str, Cluster],
    priorities: Mapping[str, int],
    gpu_prefix: str,
    cohorts: Mapping[str, Queue],
    team: Team,
) -> Fleet:
    """As `team` sees it."""
    queue = queues.get(local_queue.cluster_queue) if local_queue else None
    groups = true_groups(queue)[0] if queue else []
    quotas = dict(entries(groups))
    can_borrow = bool(queue and queue.can_borrow)
    cohort = cohorts.get(queue.cohort or "") if queue else None
    shared = None
    if cohort and TEAM_LABEL in cohort.meta.labels:
        # Quota that is on its way to or from the Cohort is still the fleet's.
        shared = dict(entries(true_groups(settled(queues.get(cohort.meta.name), cohort))[0]))
    views = {}
    for name in {*flavors, *clusters}:
        cluster, pool = clusters.get(name), None if shared is None else shared.get(name, {})
        quota, ceiling = _amounts(cluster, quotas.get(name, {}), pool, can_borrow)
        views[name] = _view(name, flavors.get(name), cluster, quota, ceiling, team)
    covered = [resource for group in groups for resource in group.covered]
    types = {resource.removeprefix(gpu_prefix) for resource in covered if resource.startswith(gpu_prefix)}
    types |= {gpus.short_name for view in views.values() if view.inventory for gpus in view.inventory.gpus}
    # The teams' Cohort has the name of the chart's queue, which holds the limit for all.
    main = queue and (queues.get(queue.cohort or "") or queue)
    config = QueueConfig(
        team=team,
        gpu_prefix=gpu_prefix,
        resources=frozenset(covered),
        problem=_queue_problem(queue_name, local_queue, queue),
        gpu_types=frozenset(types) if queue else None,
        discovering=any(map(_awaits_discovery, clusters.values())),
        max_grace_seconds=main.max_grace_seconds if main else DEFAULT_MAX_GRACE_SECONDS,
        priorities=dict(priorities),
    )
    return Fleet(views, config)


def _amounts(
    cluster: Cluster | None, quotas: Mapping[str, Quota], pool: Mapping[str, Quota] | None, can_borrow: bool
) -> tuple[dict[str, float], dict[str, float]]:
    """One flavor's quota and ceiling. `pool` is what the teams share of it."""
    quota = {resource: float(each.nominal) for resource, each in quotas.items()}
    for resource, shared in (pool or {}).items():
        if own := quotas.get(resource):
            quota[resource] += float(shared.nominal if own.borrowing is None else min(shared.nominal, own.borrowing))
    if cluster and cluster.spec.manage_quota and cluster.status.slots and SLOT_RESOURCE in quota:
        quota[SLOT_RESOURCE] = cluster.status.slots.announced
    if pool is not None:
        return quota, quota
    unlimited = math.inf if can_borrow else 0
    credit = {key: unlimited if each.borrowing is None else float(each.borrowing) for key, each in quotas.items()}
    return quota, {resource: quota[resource] + credit[resource] for resource in quota}


def _view(
    name: str,
    flavor: Flavor | None,
    cluster: Cluster | None,
    quota: Mapping[str, float],
    ceiling: Mapping[str, float],
    team: Team,
) -> ClusterView:
    labelled = bool(flavor and flavor.quarantined)
    if cluster is None:
        return ClusterView(name, labelled_unhealthy=labelled, quota=quota, ceiling=ceiling)
    refusal = cluster.status.cannot_launch and cluster.status.condition(CAN_LAUNCH).message
    bad_patch = cluster.spec.pod_patch and patches.malformed(f"Cluster {name}: podPatch", cluster.spec.pod_patch)
    return ClusterView(
        name,
        labelled_unhealthy=labelled,
        health=cluster.status.health,
        liveness=cluster.status.liveness,
        cordoned=cluster.spec.cordoned,
        manages_quota=cluster.spec.manage_quota,
        autoscaled=cluster.spec.autoscaled,
        draining=cluster.spec.cordoned and cluster.spec.drain,
        leaving=cluster.meta.deleting,
        cannot_launch=refusal or bad_patch or None,
        closed=next((each.message for each in cluster.status.closed_to if each.team == team.name), None),
        cannot_fence=cluster.status.cannot_fence,
        clock_offset_seconds=cluster.status.clock_offset_seconds or 0,
        avoided_nodes=tuple(node.name for node in cluster.status.avoided_nodes),
        team_avoided_nodes=frozenset(node.name for node in cluster.status.avoided_by_teams if node.team == team.name),
        quarantined_at=cluster.status.quarantined_at,
        recovered_at=cluster.status.recovered_at,
        lock_waits_for=cluster.spec.owner if cluster.lock_waits else "",
        inventory=cluster.status.hardware,
        pod_patch=None if bad_patch else cluster.spec.pod_patch,
        quota=quota,
        ceiling=ceiling,
    )


def _queue_problem(name: str, local_queue: LocalQueue | None, queue: Queue | None) -> str | None:
    if local_queue is None:
        return f"LocalQueue {name} not found"
    if queue is None:
        return f"ClusterQueue {local_queue.cluster_queue} not found"
    if local_queue.stopped:
        return f"LocalQueue {name} is stopped"
    return f"ClusterQueue {queue.meta.name} is inactive: {queue.inactive}" if queue.inactive else None


def _awaits_discovery(cluster: Cluster) -> bool:
    status = cluster.status
    untried = status.hardware is None and status.condition(GPU_DISCOVERED).status == "Unknown"
    return untried and not status.liveness.in_quarantine
