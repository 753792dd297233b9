"""What a team's ClusterQueue should hold: all that the Cohort has, at zero, so that all that it uses is borrowed."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

from hearth.api import JobSummary
from hearth.kueue import Quantity, Queue, Quota, ResourceGroup, entries
from hearth.quota.desired import DesiredQuota, Plan, plan
from hearth.teams import Team


class Use(Enum):
    SHARES = auto()
    TAKES_WHOLE = auto()
    AWAITS_LOCK = auto()


@dataclass(frozen=True, slots=True)
class TeamDemand:
    """What the jobs of one namespace have of one cluster, or wait for."""

    namespace: str
    cluster: str
    use: Use


def claim_of(namespace: str, job: JobSummary) -> TeamDemand | None:
    if job.takes_whole:
        return TeamDemand(namespace, job.takes_whole, Use.TAKES_WHOLE)
    if job.locks and job.awaits_lock:
        return TeamDemand(namespace, job.locks, Use.AWAITS_LOCK)
    return TeamDemand(namespace, job.runs_on, Use.SHARES) if job.runs_on else None


def is_closed(team: Team, claims: Sequence[TeamDemand], *, owner_waits: bool) -> bool:
    """Whether the team must keep off a cluster with these claims, the oldest first.

    Between teams Kueue preempts by share and ignores priority. Only a queue that may not borrow there preempts nobody.
    """
    others = {claim.use for claim in claims if claim.namespace != team.namespace}
    if Use.TAKES_WHOLE in others:
        return True
    if owner_waits:
        return not team.is_default or Use.SHARES in others
    waiting = [claim.namespace for claim in claims if claim.use is Use.AWAITS_LOCK]
    is_held = any(claim.use is Use.TAKES_WHOLE for claim in claims)
    return team.namespace in waiting and not is_held and (Use.SHARES in others or waiting[0] != team.namespace)


def plan_team(
    queue: Queue,
    team: Team | None,
    fleet_groups: Sequence[ResourceGroup],
    fleet: Mapping[str, DesiredQuota],
    claims: Sequence[TeamDemand],
    gpu_prefix: str,
) -> Plan:
    """Without a team, the queue is that of a removed one: it keeps its running jobs and admits no more."""
    groups, holds = [group.copy() for group in fleet_groups], {}
    for cluster, quotas in entries(groups):
        limits = team.limits.get(cluster, {}) if team else {}
        caps = {gpu_prefix + gpu_type: Quantity(str(count)) for gpu_type, count in limits.items()}
        quotas |= {resource: Quota(borrowing=caps.get(resource)) for resource in quotas}
        desired = fleet.get(cluster, DesiredQuota())
        here = [claim for claim in claims if claim.cluster == cluster]
        closed = team is None or is_closed(team, here, owner_waits=desired.lock_waits)
        holds[cluster] = DesiredQuota(desired.quarantined or closed, desired.lock_waits)
    return plan(replace(queue, groups=groups, saved={}), holds, gpu_prefix)
