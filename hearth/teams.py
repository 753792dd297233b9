"""Teams: who shares the fleet, and what each may do with it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hearth.objects import DNS_LABEL

DEFAULT_TEAM = "default"
DEFAULT_NAMESPACE = "fournos"
# The chart puts them on the default team's ClusterQueue, which every member may read.
TEAMS_ANNOTATION = "fournos.dev/teams"
WORKLOAD_NAMESPACE_ANNOTATION = "fournos.dev/workload-namespace"
CLUSTERS_NAMESPACE_ANNOTATION = "fournos.dev/clusters-namespace"
SECRETS_NAMESPACE_ANNOTATION = "fournos.dev/secrets-namespace"


@dataclass(frozen=True, slots=True)
class Allow:
    locks: bool = False  # covers exclusive jobs
    pipelines: bool = False
    priorities: tuple[str, ...] | None = ()  # None allows every class

    def priority(self, name: str) -> bool:
        return self.priorities is None or name in self.priorities


EVERYTHING = Allow(locks=True, pipelines=True, priorities=None)


@dataclass(frozen=True, slots=True)
class Team:
    """A namespace of the hub, with a share of the fleet. `limits` are GPUs by cluster and type."""

    name: str
    namespace: str
    weight: float = 1
    limits: Mapping[str, Mapping[str, int]] = field(default_factory=dict, hash=False)
    allow: Allow = Allow()

    def __post_init__(self) -> None:
        # People write H100, and a GPU type is in lower case everywhere else.
        limits = {name: {kind.lower(): count for kind, count in gpus.items()} for name, gpus in self.limits.items()}
        object.__setattr__(self, "limits", limits)

    @property
    def is_default(self) -> bool:
        return self.name == DEFAULT_TEAM

    def qualify(self, shared_name: str) -> str:
        """What the team's own ClusterQueue, or namespace on a target, is called."""
        return shared_name if self.is_default else f"{shared_name}-{self.name}"


def default_team(workload_namespace: str = DEFAULT_NAMESPACE) -> Team:
    """Every installation has it. It has no limits, may do everything, and no cluster is closed to it."""
    return Team(DEFAULT_TEAM, workload_namespace, allow=EVERYTHING)


def check_teams(teams: Sequence[Team], target_namespace: str) -> None:
    """Raises ValueError with the cause, unless these teams, the default one among them, can be kept apart."""
    for team in teams:
        for name in (team.name, team.namespace, team.qualify(target_namespace)):
            if not DNS_LABEL.fullmatch(name):
                raise ValueError(f"team {team.name}: '{name}' must be at most 63 lower-case letters, digits and '-'")
        if not 0 <= team.weight < float("inf"):
            raise ValueError(f"team {team.name}: the weight must be a number that is not negative")
        if any(count < 0 for gpus in team.limits.values() for count in gpus.values()):
            raise ValueError(f"team {team.name}: a limit must not be negative")
    for what, names in (("name", [t.name for t in teams]), ("namespace", [t.namespace for t in teams])):
        if twice := [name for name, count in Counter(names).items() if count > 1]:
            raise ValueError(f"the {what} '{twice[0]}' is used twice; the workload namespace is team {DEFAULT_TEAM}")
