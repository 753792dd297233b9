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
    """The chart notes nothing while the default team is the only one."""

    # The default team is the first.
    teams: tuple[Team, ...]
    clusters_namespace: str
    secrets_namespace: str
    # The name of the Cohort that several teams borrow from, and of the default team's ClusterQueue in it.
    cohort: str = ""

    @classmethod
    def of(cls, queue: Json) -> Self | None:
        notes = dig(queue, "metadata", "annotations") or {}
        if teams.TEAMS_ANNOTATION not in notes:
            return None
        others = TypeAdapter(tuple[Team, ...]).validate_json(notes[teams.TEAMS_ANNOTATION])
        return cls(
            cohort=queue["metadata"]["name"],
            teams=(default_team(notes[teams.WORKLOAD_NAMESPACE_ANNOTATION]), *others),
            clusters_namespace=notes[teams.CLUSTERS_NAMESPACE_ANNOTATION],
            secrets_namespace=notes[teams.SECRETS_NAMESPACE_ANNOTATION],
        )

    def serves(self, namespace: str) -> bool:
        return any(team.namespace == namespace for team in self.teams)

    def team_of(self, namespace: str) -> Team:
        """A namespace that it does not serve sees the fleet as the default team does."""
        return next((team for team in self.teams if team.namespace == namespace), self.teams[0])

    def count(self, queue: TeamQueue, usage: GpuUsage, own_namespaces: Collection[str]) -> None:
        """Tell `usage` what it cannot learn from the Workloads in these namespaces."""
        if all(self.is_of_others(queue, namespace) for namespace in own_namespaces):
            usage.count_queue(queue)
        elif [*own_namespaces] == [usage.team.namespace] and queue.name == usage.team.qualify(self.cohort):
            usage.team_on_hold = queue.on_hold

    def is_of_others(self, queue: TeamQueue, namespace: str) -> bool:
        """Also true of a removed team's queue, whose jobs may still hold GPUs."""
        is_own = self.serves(namespace) and queue.name == self.team_of(namespace).qualify(self.cohort)
        return self.cohort in (queue.name, queue.cohort) and not is_own
