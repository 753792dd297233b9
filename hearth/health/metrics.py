"""Hearth's Prometheus series. Each exists from zero, and vanishes with its cluster."""

from collections.abc import Iterator, Sequence

from prometheus_client import CollectorRegistry, Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hearth.api import HEALTHY, QUOTA_SYNCED, Cluster, Health
from hearth.health.liveness import QuarantineReason
from hearth.kube.informer import NameInformer


class HearthMetrics(Collector):
    def __init__(self, registry: CollectorRegistry, clusters: NameInformer[Cluster], teams: Sequence[str]) -> None:
        self._teams = teams
        self._clusters = clusters
        self._quarantines = Counter(
            "hearth_quarantines", "Times a cluster was quarantined.", ["cluster", "reason"], registry=registry
        )
        self.probe_duration = Histogram(
            "hearth_probe_duration_seconds", "Time of one probe, good or failed.", ["cluster"], registry=registry
        )
        registry.register(self)

    def add(self, cluster: str) -> None:
        self.probe_duration.labels(cluster)
        for cause in QuarantineReason:
            self._quarantines.labels(cluster, cause)

    def remove(self, cluster: str) -> None:
        self.probe_duration.remove(cluster)
        for cause in QuarantineReason:
            self._quarantines.remove(cluster, cause)

    def count_quarantine(self, cluster: str, reason: str) -> None:
        # The cluster may have been removed while its status was being written.
        if cluster in self._clusters:
            self._quarantines.labels(cluster, reason).inc()

    def collect(self) -> Iterator[Metric]:
        healthy = GaugeMetricFamily("hearth_cluster_healthy", "0 while a cluster is quarantined.", labels=["cluster"])
        reachable = GaugeMetricFamily(
            "hearth_cluster_reachable", "1 while a cluster answers its probes, cordoned or not.", labels=["cluster"]
        )
        cannot_launch = GaugeMetricFamily(
            "hearth_cluster_cannot_launch", "1 while a cluster is quarantined as CannotLaunch.", labels=["cluster"]
        )
        synced = GaugeMetricFamily("hearth_quota_synced", "0 while a cluster's quota is refused.", labels=["cluster"])
        gpus = GaugeMetricFamily("hearth_cluster_gpus", "Usable GPUs.", labels=["cluster", "gpu_type"])
        avoided = GaugeMetricFamily("hearth_nodes_avoided", "Faulty nodes that jobs keep off.", labels=["cluster"])
        lost = GaugeMetricFamily("hearth_nodes_lost", "GPU nodes that are not Ready.", labels=["cluster"])
        by_team = GaugeMetricFamily(
            "hearth_nodes_avoided_by_team",
            "Nodes that a team keeps off, as its jobs blame them.",
            labels=["cluster", "team"],
        )
        for name, cluster in self._clusters.items():
            status = cluster.status
            healthy.add_metric([name], not status.health.in_quarantine)
            reachable.add_metric([name], status.liveness in (Health.HEALTHY, Health.RECOVERING))
            cannot_launch.add_metric([name], status.condition(HEALTHY).reason == QuarantineReason.CANNOT_LAUNCH)
            synced.add_metric([name], status.condition(QUOTA_SYNCED).status != "False")
            avoided.add_metric([name], len(status.avoided_nodes))
            for team in self._teams:
                by_team.add_metric([name, team], sum(node.team == team for node in status.avoided_by_teams))
            lost.add_metric([name], status.lost_node_count)
            for entry in status.gpus:
                gpus.add_metric([name, entry.short_name], entry.count)
        for name in self._clusters.unreadable:
            synced.add_metric([name], 0)
        yield from (healthy, reachable, cannot_launch, synced, gpus, avoided, by_team, lost)
