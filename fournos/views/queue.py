"""A waiting job's place among those that want the same GPUs."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, replace

from fournos.api import WORKLOAD_ADMITTED, ExcludedCluster, Exclusion, Job, Phase
from fournos.core.scheduling.capacity import Rank
from fournos.core.workload import Demand, Workload
from fournos.views.cells import Row, cell
from hearth.kueue import SLOT_RESOURCE
from hearth.objects import listing
from hearth.teams import DEFAULT_TEAM, Team

# Stands for every cluster that neither of two Workloads names.
_ANY_OTHER = "*"


@dataclass(frozen=True)
class Position:
    ahead: list[Workload]
    behind: int
    holders: list[Workload]


def is_waiting(job: Job) -> bool:
    return job.status.phase in (None, Phase.RESOLVING, Phase.PENDING)


def waits_its_turn(job: Job) -> bool:
    """A job that waits for another reason, such as one that can never fit, is not helped by its turn."""
    return is_waiting(job) and _reason(job) in ("Pending", "Locked")


def queue_details(job: Job, jobs: Iterable[Job], workloads: Collection[Workload], teams: Collection[Team]) -> Row:
    jobs = list(jobs)
    excluded = {other.meta.key: other.status.excluded for other in jobs}
    workloads = [_with_room(workload, excluded.get(workload.meta.key, {})) for workload in workloads]
    own = next((workload for workload in workloads if workload.meta.key == job.meta.key), None)
    if own is None:
        return {}
    never_fit = {other.meta.key for other in jobs if _reason(other) == "NeverFits"}
    found = position(own, [workload for workload in workloads if workload.meta.key not in never_fit], jobs)
    place, ahead = len(found.ahead) + 1, [workload.meta.name for workload in found.ahead]
    team = next((each.name for each in teams if each.namespace == job.meta.namespace), DEFAULT_TEAM)
    within = f" in team {team}; between teams, the shares decide" if len(teams) > 1 else ""
    fields = {
        "Place": f"{place} of {place + found.behind} waiting for the same resources{within}",
        "Behind": ", ".join(ahead[:5]) + (f" and {len(ahead) - 5} more" if ahead[5:] else ""),
        "In use by": found.holders and listing(f"{each.meta.name} on {each.flavor}" for each in found.holders),
    }
    return {name: cell(value) for name, value in fields.items() if value}


def position(own: Workload, workloads: Collection[Workload], jobs: Iterable[Job]) -> Position:
    rivals = [other for other in workloads if other.meta.uid != own.meta.uid and _same_resources(own, other)]
    waiting = [
        other
        for other in rivals
        if other.active and not other.flavor and not other.finished and _same_clusters(own.demand, other.demand)
    ]
    by_key = {job.meta.key: job for job in jobs}
    queue = sorted([own, *waiting], key=lambda workload: _rank(workload, by_key.get(workload.meta.key)))
    ahead = queue[: queue.index(own)]
    holders = [other for other in rivals if other.flavor and not other.finished and own.demand.allows(other.flavor)]
    return Position(ahead, len(waiting) - len(ahead), holders)


def _reason(job: Job) -> str | None:
    condition = job.status.condition(WORKLOAD_ADMITTED)
    return condition.reason if condition else None


def _rank(workload: Workload, job: Job | None) -> Rank:
    """The job tells the order within one second. A Workload may also be somebody else's, and have none."""
    priority, meta = workload.priority.value if workload.priority else 0, workload.meta
    return Rank.of(job, priority) if job else Rank(-priority, meta.created, 0, meta.key)


def _with_room(workload: Workload, excluded: Mapping[str, ExcludedCluster]) -> Workload:
    """A job still waits for a cluster that it is kept off only for lack of room."""
    full = {name for name, each in excluded.items() if each.reason is Exclusion.NO_ROOM}
    if not full:
        return workload
    avoid = tuple(name for name in workload.demand.avoid if name not in full)
    return replace(workload, demand=replace(workload.demand, avoid=avoid))


def _same_resources(one: Workload, other: Workload) -> bool:
    first, second = one.demand.requests, other.demand.requests
    is_exclusive = max(one.demand.slots, other.demand.slots) > 1
    return is_exclusive or bool(first.keys() & second.keys() - {SLOT_RESOURCE})


def _same_clusters(one: Demand, other: Demand) -> bool:
    names = {one.pin, other.pin, *one.only, *other.only, _ANY_OTHER} - {""}
    return any(one.allows(name) and other.allows(name) for name in names)
