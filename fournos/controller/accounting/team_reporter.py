"""Reports the teams whose jobs nobody looks after. Without rights there, we cannot tell the jobs themselves."""

from collections.abc import Iterator

import structlog
from prometheus_client import CollectorRegistry
from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from fournos.controller.caches import JobCaches
from hearth.caches import FleetCaches
from hearth.kube.errors import KubeError, TransientError
from hearth.kueue import TEAM_LABEL
from hearth.settings import SharedSettings

log = structlog.get_logger()


class TeamReporter(Collector):
    def __init__(
        self, fleet: FleetCaches, caches: JobCaches, settings: SharedSettings, registry: CollectorRegistry
    ) -> None:
        self._queues = fleet.cluster_queues
        self._caches = caches
        self._teams = settings.all_teams
        self._logged: dict[str, str] = {}
        registry.register(self)

    def start(self) -> None:
        self._queues.on_change(self._log, replay=True)
        for informer in self._caches.team_informers:
            informer.on_state(self._log)

    def describe(self) -> list[Metric]:
        return []

    def collect(self) -> Iterator[Metric]:
        gauge = GaugeMetricFamily("fournos_team_unattended", "1 while nobody looks after its jobs.", labels=["team"])
        problems = self._problems()
        for team in {*(each.name for each in self._teams), *problems}:
            gauge.add_metric([team], team in problems)
        yield gauge

    def _problems(self) -> dict[str, str]:
        cohort, configured = self._caches.cluster_queue_name, {team.name for team in self._teams}
        busy = (each for each in self._queues.values() if each.in_use and each.cohort == cohort)
        removed = {queue.meta.labels[TEAM_LABEL] for queue in busy} - configured
        problems = dict.fromkeys(removed, "it has been removed while its jobs hold quota; add it again until they end")
        for team in self._teams[1:]:
            for error in filter(None, (each.error for each in self._caches.informers_in(team.namespace))):
                problems[team.name] = why_unreadable(team.namespace, error)
        return problems

    def _log(self, *_: object) -> None:
        before, self._logged = self._logged, self._problems()
        for team in self._logged.keys() - before.keys():
            log.error("a team's jobs are unattended", team=team, why=self._logged[team])


def why_unreadable(namespace: str, error: KubeError) -> str:
    """The chart restores a missing right, and does nothing for a hub that is slow or down."""
    advice = "" if isinstance(error, TransientError) else "; run `helm upgrade`"
    return f"its namespace {namespace} cannot be read{advice}: {error}"
