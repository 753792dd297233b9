"""A team as a row."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass

from fournos.core.accounting.team_queue import TeamQueue
from fournos.views.cells import Row, Tone, cell
from hearth.api import Cluster
from hearth.objects import Json
from hearth.teams import Team


@dataclass(frozen=True)
class Standing:
    team: Team
    # Its part of the fleet if every team wanted all of it.
    share: float
    # By type.
    gpus: Mapping[str, int]
    admitted: int
    waiting: int

    def row(self) -> Row:
        team = self.team
        limits = (f"{count}x{kind} on {name}" for name, gpus in team.limits.items() for kind, count in gpus.items())
        return {
            "NAME": cell(team.name),
            "NAMESPACE": cell(team.namespace),
            "WEIGHT": cell(f"{team.weight:g}"),
            "SHARE": cell(f"{self.share:.0%}"),
            "GPUS": cell(",".join(f"{count}x{kind}" for kind, count in self.gpus.items()) or "0"),
            "ADMITTED": cell(str(self.admitted)),
            "WAITING": cell(str(self.waiting), Tone.WARNING if self.waiting else Tone.PLAIN),
            "LIMITS": cell(", ".join(limits)),
        }

    def to_json(self) -> Json:
        fields = asdict(self)
        team = {name: value for name, value in fields.pop("team").items() if name != "allow"}
        return team | fields | {"share": round(self.share, 4)}


@dataclass(frozen=True)
class FleetUse:
    """The GPUs that the teams share, and by team those of them that it holds. They never add up to more."""

    usable: int
    held: Mapping[str, int]

    @classmethod
    def of(cls, clusters: Iterable[Cluster], queues: Iterable[TeamQueue], gpu_prefix: str) -> "FleetUse":
        """A lost cluster counts on neither side. Where jobs go on under a cordon or an avoidance, it counts on both."""
        answering = {each.meta.name: each.status for each in clusters if not each.status.liveness.in_quarantine}
        offered, taken, held = Counter[tuple[str, str]](), Counter[tuple[str, str]](), Counter[str]()
        for name, status in answering.items():
            for each in status.gpus:
                offered[name, each.short_name] = each.count
        for queue in queues:
            gpus = {offer: count for offer, count in queue.gpus(gpu_prefix).items() if offer[0] in answering}
            taken.update(gpus)
            held[queue.team] += sum(gpus.values())
        return cls((offered | taken).total(), held)


def standings(teams: Sequence[Team], queues: Iterable[TeamQueue], gpu_prefix: str) -> list[Standing]:
    by_team, weights = {queue.team: queue for queue in queues}, sum(team.weight for team in teams)
    found = []
    for team in teams:
        queue, gpus = by_team.get(team.name, TeamQueue("")), Counter[str]()
        for (_, gpu_type), count in queue.gpus(gpu_prefix).items():
            gpus[gpu_type] += count
        found.append(Standing(team, team.weight / weights, dict(sorted(gpus.items())), queue.admitted, queue.waiting))
    return found
