"""What the chart notes on its ClusterQueue for the commands, which run without the daemon's environment."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Self

from pydantic import TypeAdapter

from fournos.core.accounting.team_queue import TeamQueue
from fournos.core.accounting.usage import GpuUsage
from hearth import teams
from hearth.objects import Json, dig
from hearth.teams import Team, default_team


@dataclass(frozen=True)
class Installation:
    """One that has teams. The default team is the first."""

    queue: str
    teams: tuple[Team, ...]
    clusters_namespace: str
    secrets_namespace: str

    @classmethod
    def of(cls, queue: Json) -> Self | None:
        notes = dig(queue, "metadata", "annotations") or {}
        if teams.TEAMS_ANNOTATION not in notes:
            return None
        others = TypeAdapter(tuple[Team, ...]).validate_json(notes[teams.TEAMS_ANNOTATION])
        return cls(
            queue=queue["metadata"]["name"],
            teams=(default_team(notes[teams.WORKLOAD_NAMESPACE_ANNOTATION]), *others),
            clusters_namespace=notes[teams.CLUSTERS_NAMESPACE_ANNOTATION],
            secrets_namespace=notes[teams.SECRETS_NAMESPACE_ANNOTATION],
        )

    def team_of(self, namespace: str) -> Team | None:
        return next((team for team in self.teams if team.namespace == namespace), None)

    def count(self, queue: TeamQueue, usage: GpuUsage, own_namespaces: Collection[str]) -> None:
        """Tell `usage` what it cannot learn from the Workloads in these namespaces."""
        if all(self.is_of_others(queue, namespace) for namespace in own_namespaces):
            usage.count_queue(queue)
        elif usage.team and queue.name == usage.team.qualify(self.queue):
            usage.team_on_hold = queue.on_hold

    def is_of_others(self, queue: TeamQueue, namespace: str) -> bool:
        """Also true of a removed team's queue, whose jobs may still hold GPUs."""
        own = self.team_of(namespace)
        return self.queue in (queue.name, queue.cohort) and not (own and queue.name == own.qualify(self.queue))
