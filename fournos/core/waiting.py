"""Why a job waits, derived from state. Kueue's own text would blame the slots for a quarantine."""

from fournos.api import Ending, JobStatus
from fournos.core import redirect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.snapshot import Snapshot
from fournos.core.workload import Demand
from hearth.objects import listing

Wait = tuple[str, str]


def explain(s: Snapshot, status: JobStatus, demand: Demand) -> Wait:
    """A reason for the WorkloadAdmitted condition, and a message."""
    if s.fleet.queue.queue_problem:
        return "QueueUnavailable", f"Waiting for the queue: {s.fleet.queue.queue_problem}"
    if s.own_workload and not s.own_workload.active:
        return "Deactivated", "The Workload is deactivated; set its spec.active to true to queue again"
    reason, message = _pinned(s, demand, s.fleet.cluster(demand.pin)) if demand.pin else _unpinned(s, demand)
    if status.redirected_from:
        return reason, f"Redirected from {status.redirected_from}. {message}"
    if status.attempt and status.attempt.ending is Ending.REQUEUE and status.attempt.launched_at:
        return reason, f"{status.attempt.reason}. {message}"
    return reason, message


def large_enough(fleet: Fleet, demand: Demand) -> list[ClusterView]:
    """The clusters that the job may use and whose quota could ever hold it."""
    return [
        site for name, site in fleet.clusters.items() if demand.allows(name) and site.could_ever_hold(demand.requests)
    ]


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def _pinned(s: Snapshot, demand: Demand, site: ClusterView) -> Wait:
    name = site.name
    if trouble := redirect.trouble(s, site):
        obstacle = redirect.obstacle(s, site)
        stays = f"; the job stays because {obstacle}" if obstacle else ""
        return "ClusterUnavailable", sentence(trouble) + stays
    if not site.quota:
        return "NoQuota", f"Cluster {name} has no quota in the job's ClusterQueue"
    if not site.could_ever_hold(demand.requests):
        return "NeverFits", f"No quota can hold this job: {_shortfall(s, demand, [site])}"
    if blocker := _lock_on(s, site):
        exclusive = f"; waiting for exclusive access to cluster {name}" if s.kind.takes_cluster else ""
        return "Locked", sentence(blocker) + exclusive
    if s.kind.takes_cluster:
        return "Pending", f"Waiting for exclusive access to cluster {name}"
    return "Pending", f"Waiting for {s.spec.hardware or 'a free slot'} on cluster {name}"


def _unpinned(s: Snapshot, demand: Demand) -> Wait:
    candidates = large_enough(s.fleet, demand)
    if not candidates:
        allowed = [site for site in s.fleet.clusters.values() if demand.allows(site.name)]
        return "NeverFits", f"No quota can hold this job: {_shortfall(s, demand, allowed)}"
    usable = sorted((site for site in candidates if not site.out_of_service), key=lambda site: site.name)
    if not usable:
        names = listing(site.name for site in candidates)
        return "ClusterUnavailable", f"Every cluster that can hold this job is quarantined: {names}"
    locks = [_lock_on(s, site) for site in usable]
    if all(locks):
        return "Locked", f"No cluster is free: {'; '.join(locks[:5])}"
    where = f"cluster {usable[0].name}" if len(usable) == 1 else f"one of {listing(site.name for site in usable)}"
    if s.kind.takes_cluster:
        return "Pending", f"Waiting for exclusive access to {where}"
    return "Pending", f"Waiting for {s.spec.hardware or 'a free slot'} on {where}"


def _lock_on(s: Snapshot, site: ClusterView) -> str:
    holder = s.holders.get(site.name)
    if holder and holder != s.job.meta.name:
        return f"cluster {site.name} is exclusively locked by {holder}"
    if site.lock_waits_for and s.spec.hardware and not s.spec.lock_only:
        return f"cluster {site.name} is about to be exclusively locked by {site.lock_waits_for}"
    return ""


def _shortfall(s: Snapshot, demand: Demand, sites: list[ClusterView]) -> str:
    for resource, count in reversed(list(demand.requests.items())):
        most = max((site.ceiling.get(resource, 0) for site in sites), default=0)
        if most < count:
            need = s.spec.hardware if resource.startswith(s.fleet.queue.gpu_prefix) else f"{count} {resource}"
            where = f"cluster {sites[0].name} has" if len(sites) == 1 else "the largest quota is"
            return f"it needs {need}, and {where} {most:g}, so it can never fit until quota grows"
    return "no single cluster has both its GPUs and its slots"
