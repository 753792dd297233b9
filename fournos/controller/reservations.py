"""What each team's Workloads have reserved, kept current one change at a time."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from fournos.core.fleet import Fleet
from fournos.core.scheduling.shares import Shares
from fournos.core.workload import Workload
from hearth.objects import Key
from hearth.teams import Team


class Reservations:
    def __init__(self, teams: Sequence[Team]) -> None:
        self._teams = {team.namespace: team for team in teams}
        self._reserved: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
        self._known: tuple[Fleet, Shares] | None = None

    def update(self, key: Key, old: Workload | None, new: Workload | None) -> None:
        """An informer's handler."""
        if (before := _reserved_by(old)) != (after := _reserved_by(new)):
            self._reserved[key.namespace] = self._reserved[key.namespace] + after - before
            self._known = None

    def shares(self, fleet: Fleet) -> Shares:
        """`fleet` is as a team without limits sees it."""
        if self._known is None or self._known[0] is not fleet:
            capacity: dict[str, float] = defaultdict(float)
            for cluster in (each for each in fleet.clusters.values() if not each.out_of_service):
                for resource, amount in cluster.quota.items():
                    capacity[resource] += amount
            self._known = fleet, Shares(self._teams, dict(self._reserved), capacity, fleet.queue.gpu_prefix)
        return self._known[1]


def _reserved_by(workload: Workload | None) -> Counter[tuple[str, str]]:
    if not workload or not workload.flavor or workload.finished:
        return Counter()
    return Counter({(workload.flavor, resource): count for resource, count in workload.demand.requests.items()})
