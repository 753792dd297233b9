"""When a job leaves its cluster, why one stays, and when its pin comes back."""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import Exclusion, FenceMode, JobStatus, Policy, Redirect
from fournos.core import feasibility
from fournos.core.failover import fence
from fournos.core.fleet import ClusterView
from fournos.core.snapshot import JobInFleet, Snapshot
from fournos.core.workload import demand_of
from hearth.api import Health
from hearth.objects import Event

HISTORY = 10


def why_unusable(s: JobInFleet, cluster: ClusterView) -> str | None:
    if outage := cluster.why_out_of_service:
        return outage
    if (left := cluster.gpus_left(s.traits.gpus)) is not None:
        return f"cluster {cluster.name} has too few GPUs: {left} usable, and the job needs {s.traits.gpus}"
    if avoided := s.status.avoided(s.now).get(cluster.name):
        return f"it could not start on cluster {cluster.name} ({avoided.message})"
    crowded_out = crowded_out_time(s, cluster.name)
    why = (
        s.status.excluded[cluster.name].message
        if crowded_out and s.now >= crowded_out
        else feasibility.why_never(s, cluster)
    )
    return f"it does not fit on cluster {cluster.name}: {why}" if why else None


def crowded_out_time(s: JobInFleet, cluster: str) -> datetime | None:
    """A pinned job waits for our other jobs, but for outside pods only as long as an unschedulable one would."""
    excluded = s.status.excluded.get(cluster)
    if not (excluded and excluded.reason is Exclusion.OUTSIDE_PODS):
        return None
    return excluded.since + s.timeouts.unschedulable if s.timeouts else excluded.since


def why_it_stays(s: JobInFleet, cluster: ClusterView) -> str | None:
    """What keeps the job with a cluster that it cannot use."""
    status, failover = s.status, s.spec.failover
    if s.traits.immovable:
        return s.traits.immovable
    if failover.policy is Policy.NEVER:
        return "failover.policy is Never"
    if status.ran_on and failover.policy is not Policy.ALWAYS:
        return "it has launched before, and failover.policy is not Always"
    if status.redirect_count - (status.redirects_undone or 0) >= failover.max_redirects:
        return f"failover.maxRedirects ({failover.max_redirects}) is used up"
    if not destinations(s, cluster):
        return _why_nowhere(s, cluster)
    if cluster.health is Health.RECOVERING:
        return "the cluster is recovering"
    return None


def destinations(s: JobInFleet, origin: ClusterView) -> list[ClusterView]:
    """The other clusters that the job may use, and that could take it once it is its turn."""
    variants = [(each, demand_of(each.job, s.fleet.queue, s.now).requests) for each in feasibility.with_each_type(s)]
    return [
        cluster
        for cluster in _others(s, origin)
        if any(cluster.has_quota_for(requests) and not why_unusable(each, cluster) for each, requests in variants)
    ]


def _others(s: JobInFleet, origin: ClusterView) -> list[ClusterView]:
    allowed = s.spec.allowed_clusters
    others = (each for name, each in s.fleet.clusters.items() if name != origin.name and each.takes_work)
    return [each for each in others if not allowed or each.name in (*allowed, s.spec.cluster)]


def _why_nowhere(s: JobInFleet, origin: ClusterView) -> str:
    others = sorted(_others(s, origin), key=lambda each: each.name)
    if fit_errors := [f"on {each.name}, {why}" for each in others if (why := feasibility.why_never(s, each))]:
        return f"it fits no other cluster: {'; '.join(fit_errors[:3])}"
    among = " in failover.clusters" if s.spec.failover.clusters else " in spec.clusters" if s.spec.clusters else ""
    return f"no other healthy cluster{among} has quota for {s.spec.hardware}"


def is_due(s: Snapshot) -> bool:
    """Whether a job that runs nothing should drop its pin now."""
    if not s.spec.cluster or s.status.redirected_from:
        return False
    cluster = s.fleet.cluster(s.spec.cluster)
    # The label says that the quota is gone. It lags the health both ways, so the two must agree.
    quarantined = cluster.labelled_unhealthy and cluster.health in (None, Health.QUARANTINED)
    unfit = not cluster.out_of_service and bool(why_unusable(s, cluster))
    return (quarantined or unfit or not cluster.exists) and not why_it_stays(s, cluster)


def reconsider(s: Snapshot) -> tuple[JobStatus, tuple[Event, ...]]:
    """Start or end the redirect of a job that runs nothing."""
    if is_due(s):
        return begin(s, s.spec.cluster, why_unusable(s, s.fleet.cluster(s.spec.cluster)) or "")
    if _is_over(s):
        return _undo(s)
    return s.status, ()


def relocation_time(s: Snapshot) -> datetime | None:
    """When a launched job will be given up on its lost cluster and started elsewhere, if ever."""
    cluster, failover = s.cluster, s.spec.failover
    if not cluster.lost or failover.policy is not Policy.ALWAYS:
        return None
    if s.attempt.fence and s.attempt.fence.mode is FenceMode.PROOF:
        return s.now if fence.is_released(s) else None  # A lost cluster gives no proof.
    if why_it_stays(s, cluster):
        return None
    return cluster.quarantined_at + timedelta(seconds=failover.lost_after_seconds) if cluster.quarantined_at else s.now


def begin(s: Snapshot, origin: str, why: str) -> tuple[JobStatus, tuple[Event, ...]]:
    record = Redirect(origin=origin, when=s.stamp, why=why)
    status = replace(
        s.status,
        redirected_from=s.spec.cluster or origin,
        redirect_count=s.status.redirect_count + 1,
        redirects=(*(s.status.redirects or ()), record)[-HISTORY:],
    )
    return status, (Event("Redirected", f"Redirected because {why}", warning=True),)


def unsettled(status: JobStatus) -> Redirect | None:
    """The last redirect, while it has neither landed nor been undone."""
    last = status.redirects[-1] if status.redirects else None
    return last if last and not last.to and not last.undone else None


def settle(status: JobStatus, *, to: str | None = None, undone: bool | None = None) -> JobStatus:
    last = unsettled(status)
    return (
        replace(status, redirects=(*(status.redirects or ())[:-1], replace(last, to=to, undone=undone)))
        if last
        else status
    )


def _is_over(s: Snapshot) -> bool:
    origin, workload = s.status.redirected_from, s.own_workload
    if not origin:
        return False
    if s.spec.cluster not in ("", origin):
        return True  # The user has pinned it somewhere else.
    landing = workload.flavor if workload and not workload.meta.deleting else ""
    if landing not in ("", origin) and not s.fleet.cluster(landing).out_of_service:
        return False
    return s.spec.failover.policy is Policy.NEVER or not why_unusable(s, s.fleet.cluster(origin))


def _undo(s: Snapshot) -> tuple[JobStatus, tuple[Event, ...]]:
    status, last = replace(s.status, redirected_from=None), unsettled(s.status)
    if last and last.origin == s.status.redirected_from:
        status = replace(settle(status, undone=True), redirects_undone=(status.redirects_undone or 0) + 1)
    where = f"pinned to cluster {s.spec.cluster}" if s.spec.cluster else "free to run on any cluster"
    return status, (Event("RedirectUndone", f"The redirect is over: the job is {where} again"),)
