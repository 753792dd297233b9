"""One FournosCluster: its status, its avoided nodes, its lock and its offboarding."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, Generic, TypeVar

from hearth.api import (
    CLUSTERS,
    FINALIZER,
    FORGIVE_ANNOTATION,
    GPU_DISCOVERED,
    HEALTHY,
    KOPF_FINALIZER,
    NODES_WATCHED,
    OFFBOARDING,
    PODS_WATCHED,
    QUOTA_SYNCED,
    Cluster,
    ClusterStatus,
    Health,
    NodeIncident,
    SummarizedJob,
)
from hearth.caches import FleetCaches
from hearth.clusters import locks
from hearth.health import avoidance, duplicates, fencing, liveness
from hearth.health.metrics import HearthMetrics
from hearth.health.prober import Prober
from hearth.health.suspects import SuspicionIndex
from hearth.inventory import discovery
from hearth.kube.errors import Conflict, NotFound, Refused
from hearth.kube.events import Recorder
from hearth.kube.informer import NameInformer
from hearth.kube.informer_group import InformerGroup
from hearth.kueue import Flavor
from hearth.objects import Condition, Event, Key, listing, timestamp, with_condition
from hearth.quota.reconciler import QuotaReconciler
from hearth.targets.node_cache import NodeCache

J = TypeVar("J", bound=SummarizedJob)

_WITHOUT_WATCH = {
    NODES_WATCHED: "Without the right to list and watch nodes, the cluster takes no new work",
    PODS_WATCHED: "Without the optional right to list and watch all pods, "
    "what pods from outside the queue hold looks free",
}


class ClusterReconciler(Generic[J]):
    def __init__(
        self,
        caches: FleetCaches,
        jobs: InformerGroup[J],
        node_cache: NodeCache,
        node_faults: Mapping[str, tuple[NodeIncident, ...]],
        suspicions: SuspicionIndex,
        probers: Mapping[str, Prober],
        quota_reconciler: QuotaReconciler,
        recorder: Recorder,
        metrics: HearthMetrics,
    ) -> None:
        self._caches = caches
        self._jobs = jobs
        self._node_cache = node_cache
        self._node_faults = node_faults
        self._suspicions = suspicions
        self._probers = probers
        self._quota_reconciler = quota_reconciler
        self._recorder = recorder
        self._metrics = metrics

    async def reconcile(self, name: str) -> float | None:
        try:
            return await self._reconcile(name)
        except (Conflict, NotFound):
            await self._caches.clusters.refresh(name)
            if name in self._caches.clusters:
                raise
            return None

    def is_counted(self, name: str) -> bool:
        """Whether the stored inventory is that of the nodes as we know them."""
        cluster = self._caches.clusters.get(name)
        if cluster is None:
            return True
        return self._with_nodes(cluster, cluster.status, datetime.now(UTC)).hardware == cluster.status.hardware

    async def _reconcile(self, name: str) -> float | None:
        cluster, now = self._caches.clusters.get(name), datetime.now(UTC)
        if cluster is None:
            return None
        lock_key = Key(self._jobs.main_namespace, locks.job_name(name))
        lock = self._jobs.get(lock_key)
        status = locks.report(cluster, self._findings(cluster, now), lock.summary if lock else None, now)
        if cluster.meta.deleting:
            status = self._offboarding(name, status, now)
        # Each write wakes this key again, and the next step is taken from what was stored.
        if status != cluster.status:
            await self._commit(cluster, status)
        elif (finalizers := self._finalizers(cluster)) != cluster.meta.finalizers:
            patch = {"metadata": {"finalizers": list(finalizers)}}
            await self._caches.clusters.patch(name, patch, version=cluster.meta.version)
        elif cluster.forgiven:
            done = {"metadata": {"annotations": {FORGIVE_ANNOTATION: None}}}
            await self._caches.clusters.patch(name, done, version=cluster.meta.version)
        elif cluster.meta.deleting:
            for job in [job for job in self._jobs.values() if job.summary.locks == name]:
                await self._delete(job)
        elif lock_key not in self._jobs.unreadable:
            await self._keep_lock(cluster, lock, now)
        ends = filter(None, (status.lock_expires_at, *(node.until for node in status.avoided_nodes)))
        deadlines = (*ends, *self._suspicions.deadlines(replace(cluster, status=status), now))
        return min(((deadline - now).total_seconds() for deadline in deadlines), default=None)

    def _findings(self, cluster: Cluster, now: datetime) -> ClusterStatus:
        prober = self._probers[cluster.meta.name]
        original = duplicates.original_of(cluster, prober.cluster_id, self._caches.clusters.values())
        status = liveness.report(cluster, prober.liveness, prober.launch, now, original)
        status = fencing.report(status, prober.fencing, now)
        status = avoidance.report(status, self._fault_reports(cluster), cluster.forgiven, now)
        status = self._suspicions.apply(cluster, self._with_nodes(cluster, status, now), now)
        conditions = status.conditions
        if cluster.meta.name in self._quota_reconciler.refusals:
            refusal = self._quota_reconciler.refusals[cluster.meta.name]
            reason = "Refused" if refusal else "Synced"
            conditions = with_condition(conditions, QUOTA_SYNCED, not refusal, reason, refusal or "", now)
        return replace(status, conditions=conditions, closed_to=prober.teams.closed_to, cluster_id=prober.cluster_id)

    def _fault_reports(self, cluster: Cluster) -> list[avoidance.Report]:
        """Without those of an earlier cluster of the same name."""
        name, created = cluster.meta.name, cluster.meta.created
        reports = ((fault, job) for job, faults in self._node_faults.items() for fault in faults)
        return [(fault, job) for fault, job in reports if fault.cluster == name and fault.at >= created]

    def _with_nodes(self, cluster: Cluster, status: ClusterStatus, now: datetime) -> ClusterStatus:
        name = cluster.meta.name
        nodes, error = self._node_cache.nodes(name), self._probers[name].node_list_error
        conditions = status.conditions
        if nodes is None and error:
            message = f"Cannot list or watch the nodes, so the last inventory stands: {error}"
            conditions = with_condition(conditions, GPU_DISCOVERED, False, "DiscoveryFailed", message, now)
        if watches := self._node_cache.watches(name):
            conditions = _with_watch(conditions, status, NODES_WATCHED, watches.nodes, now)
            conditions = _with_watch(conditions, status, PODS_WATCHED, watches.pods.informer, now)
        status = replace(status, conditions=conditions)
        if nodes is None:
            return status
        status = avoidance.report_verdicts(status, nodes.values(), now)
        return discovery.report(status, nodes.values(), cluster.spec.autoscaled, now)

    def _offboarding(self, name: str, status: ClusterStatus, now: datetime) -> ClusterStatus:
        flavor = self._own_flavor(name)
        # Every team's members read this, so it names no job of theirs.
        running = {
            key.name if key.namespace == self._jobs.main_namespace else f"those in namespace {key.namespace}"
            for key, job in self._jobs.items()
            if name in (job.summary.runs_on, job.summary.locks)
        }
        if running:
            reason, message = "Draining", f"Waiting for these jobs to end: {listing(running)}"
        elif flavor and not flavor.quarantined:
            reason, message = "Draining", "Taking the cluster's quota away"
        else:
            reason, message = "Drained", "Removing the cluster's queue entries, then its ResourceFlavor"
        return replace(status, conditions=with_condition(status.conditions, OFFBOARDING, True, reason, message, now))

    def _own_flavor(self, name: str) -> Flavor | None:
        return None if self._quota_reconciler.foreign(name) else self._caches.flavors.get(name)

    def _finalizers(self, cluster: Cluster) -> tuple[str, ...]:
        kept = tuple(finalizer for finalizer in cluster.meta.finalizers if finalizer != KOPF_FINALIZER)
        name = cluster.meta.name
        if cluster.drained and not self._own_flavor(name) and name not in self._caches.flavors.unreadable:
            return tuple(finalizer for finalizer in kept if finalizer != FINALIZER)
        return kept if FINALIZER in kept or cluster.meta.deleting else (*kept, FINALIZER)

    async def _commit(self, cluster: Cluster, status: ClusterStatus) -> None:
        name, patch = cluster.meta.name, {"status": status.to_patch()}
        await self._caches.clusters.patch(name, patch, version=cluster.meta.version, subresource="status")
        if status.health is Health.QUARANTINED and not cluster.status.health.in_quarantine:
            self._metrics.count_quarantine(name, status.condition(HEALTHY).reason)
        for event in _events(cluster.status, status):
            self._recorder.emit(CLUSTERS, cluster.meta, event)

    async def _keep_lock(self, cluster: Cluster, job: J | None, now: datetime) -> None:
        match locks.next_step(cluster, cluster.status, job.summary if job else None, now):
            case locks.Step.CREATE_JOB:
                await self._jobs.create(locks.job_manifest(cluster, self._jobs.main_namespace))
            case locks.Step.RENAME_OWNER if job:
                await self._jobs.patch(job.meta.key, {"spec": {"owner": cluster.spec.owner}})
            case locks.Step.DELETE_JOB if job:
                await self._delete(job)
            case locks.Step.CLEAR_OWNER:
                patch = {"spec": {"owner": None}}
                await self._caches.clusters.patch(cluster.meta.name, patch, version=cluster.meta.version)
                event = Event("LockExpired", f"The lock of {cluster.spec.owner} ended after {cluster.spec.ttl}")
                self._recorder.emit(CLUSTERS, cluster.meta, event)

    async def _delete(self, job: J) -> None:
        if not job.meta.deleting:
            await self._jobs.client.delete(self._jobs.resource, job.meta.name, job.meta.namespace, uid=job.meta.uid)


def _with_watch(
    conditions: tuple[Condition, ...], old: ClusterStatus, kind: str, informer: NameInformer[Any], now: datetime
) -> tuple[Condition, ...]:
    """A watch that has never been refused gets no condition."""
    if isinstance(informer.error, Refused):
        message = f"{_WITHOUT_WATCH[kind]}; the current deploy/target-access.yaml grants it: {informer.error}"
        return with_condition(conditions, kind, False, "WatchRefused", message, now)
    if informer.synced.is_set() and not informer.error and old.condition(kind).status == "False":
        return with_condition(conditions, kind, True, "Watched", "", now)
    return conditions


def _events(old: ClusterStatus, new: ClusterStatus) -> Iterator[Event]:
    # A cluster that answers every other probe would otherwise bury the Event that matters.
    flickering = old.health is Health.RECOVERING and new.health is Health.QUARANTINED
    if new.health is not old.health and not flickering:
        yield Event(new.health, new.condition(HEALTHY).message, new.health in (Health.SUSPECT, Health.QUARANTINED))
    if new.gpu_summary != old.gpu_summary:
        yield Event("GPUsChanged", f"Usable GPUs: {new.gpu_summary or 'none'}")
    yield from _node_events(old, new)
    for closed in (each for each in new.closed_to if each not in old.closed_to):
        yield Event("ClosedToTeam", f"It takes no pods of team {closed.team}: {closed.message}", warning=True)
    if new.locked and not old.locked:
        yield Event("Locked", f"Locked by {new.lock_owner}")
    for kind, reason in (
        (GPU_DISCOVERED, "DiscoveryFailed"),
        (QUOTA_SYNCED, "QuotaRefused"),
        (NODES_WATCHED, "WatchRefused"),
    ):
        if new.condition(kind).status == "False" != old.condition(kind).status:
            yield Event(reason, new.condition(kind).message, warning=True)
    if (offboarding := new.condition(OFFBOARDING)).reason != old.condition(OFFBOARDING).reason:
        yield Event(offboarding.reason, offboarding.message)


def _node_events(old: ClusterStatus, new: ClusterStatus) -> Iterator[Event]:
    for node in new.avoided_nodes:
        if node not in old.avoided_nodes:
            until = timestamp(node.until) if node.until else "its verdict ends"
            yield Event("NodeAvoided", f"Jobs keep off node {node.name} until {until}. {node.message}", warning=True)
    if ended := {node.name for node in old.avoided_nodes} - {node.name for node in new.avoided_nodes}:
        yield Event("NodeAvoidanceEnded", f"Jobs may use these nodes again: {listing(ended)}")
    for suspect in new.suspect_nodes:
        if suspect.avoided_until and suspect not in old.suspect_nodes:
            message = f"Team {suspect.team} keeps off node {suspect.name} until {timestamp(suspect.avoided_until)}"
            yield Event("NodeSuspect", f"{message}, after hardware errors in its jobs", warning=True)
    if new.lost_node_count >= old.lost_node_count and (lost := set(new.lost_nodes) - set(old.lost_nodes)):
        yield Event("NodesLost", f"Not Ready: {listing(node.name for node in lost)}", warning=True)
