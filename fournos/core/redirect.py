"""When a job leaves its cluster, why one stays, and when its pin comes back."""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import JobStatus, Policy, Redirect
from fournos.core.fleet import ClusterView
from fournos.core.snapshot import Snapshot
from fournos.core.workload import demand_of
from hearth.api import Health
from hearth.objects import Event

HISTORY = 10


def trouble(s: Snapshot, site: ClusterView) -> str:
    """Why the cluster is no use to this job, if it is not."""
    if not site.exists:
        return f"cluster {site.name} has been removed"
    if site.out_of_service:
        state = (
            "being removed" if site.leaving else "cordoned (quarantined by hand)" if site.cordoned else "quarantined"
        )
        return f"cluster {site.name} is {state}"
    if not s.spec.lock_only and (left := site.gpus_left(s.spec.hardware)) is not None:
        return f"cluster {site.name} has too few GPUs: {left} usable, and the job needs {s.spec.hardware}"
    return ""


def obstacle(s: Snapshot, site: ClusterView) -> str:
    """Why the job stays with a cluster that is in trouble. Empty when nothing keeps it."""
    spec, status, failover = s.spec, s.status, s.spec.failover
    if spec.lock_only:
        return "a lock never moves"
    if spec.hardware is None:
        return "it names no GPU type"
    if failover.policy is Policy.NEVER:
        return "failover.policy is Never"
    if status.start_time and failover.policy is not Policy.ALWAYS:
        return "it has launched before, and failover.policy is not Always"
    if status.redirect_count - (status.redirects_undone or 0) >= failover.max_redirects:
        return f"failover.maxRedirects ({failover.max_redirects}) is used up"
    if not _has_refuge(s, site):
        among = " in failover.clusters" if failover.clusters else ""
        return f"no other healthy cluster{among} has quota for {spec.hardware}"
    if site.health is Health.RECOVERING:
        return "the cluster is recovering"
    return ""


def is_due(s: Snapshot) -> bool:
    """Whether a job that runs nothing should drop its pin now."""
    if not s.spec.cluster or s.status.redirected_from:
        return False
    site = s.fleet.cluster(s.spec.cluster)
    # The label says that the quota is gone. It lags the health both ways, so the two must agree.
    quarantined = site.labelled_unhealthy and site.health in (None, Health.QUARANTINED)
    starved = not site.out_of_service and bool(trouble(s, site))
    return (quarantined or starved or not site.exists) and not obstacle(s, site)


def reconsider(s: Snapshot) -> tuple[JobStatus, tuple[Event, ...]]:
    """Start or end the redirect of a job that runs nothing."""
    if is_due(s):
        return begin(s, s.spec.cluster, trouble(s, s.fleet.cluster(s.spec.cluster)))
    if _is_over(s):
        return _undo(s)
    return s.status, ()


def relocation_time(s: Snapshot) -> datetime | None:
    """When a launched job will be given up on its lost cluster and started elsewhere, if ever."""
    site = s.cluster
    if not site.lost or s.spec.failover.policy is not Policy.ALWAYS or obstacle(s, site):
        return None
    return site.quarantined_at + timedelta(seconds=s.spec.failover.lost_after_seconds) if site.quarantined_at else s.now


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


def _has_refuge(s: Snapshot, origin: ClusterView) -> bool:
    requests = demand_of(s.job, s.status, s.fleet.queue).requests
    names = s.spec.failover.clusters or s.fleet.clusters
    return any(
        site.takes_work and site.has_quota_for(requests) and site.gpus_left(s.spec.hardware) is None
        for site in map(s.fleet.cluster, names)
        if site.name != origin.name
    )


def _is_over(s: Snapshot) -> bool:
    origin, workload = s.status.redirected_from, s.own_workload
    if not origin:
        return False
    if s.spec.cluster not in ("", origin):
        return True  # The user has pinned it somewhere else.
    refuge = workload.flavor if workload and not workload.meta.deleting else ""
    if refuge not in ("", origin) and not s.fleet.cluster(refuge).out_of_service:
        return False
    return s.spec.failover.policy is Policy.NEVER or not trouble(s, s.fleet.cluster(origin))


def _undo(s: Snapshot) -> tuple[JobStatus, tuple[Event, ...]]:
    status, last = replace(s.status, redirected_from=None), unsettled(s.status)
    if last and last.origin == s.status.redirected_from:
        status = replace(settle(status, undone=True), redirects_undone=(status.redirects_undone or 0) + 1)
    where = f"pinned to cluster {s.spec.cluster}" if s.spec.cluster else "free to run on any cluster"
    return status, (Event("RedirectUndone", f"The redirect is over: the job is {where} again"),)
