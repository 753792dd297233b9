"""Why a job waits, derived from state. Kueue's own text would blame the slots for a quarantine."""

from dataclasses import replace
from typing import NamedTuple

from fournos.api import Cause, Exclusion, NextAction
from fournos.core.attempts import cannot_start
from fournos.core.failover import redirect
from fournos.core.fleet import ClusterView, Fleet
from fournos.core.snapshot import JobInFleet, Snapshot
from fournos.core.workload import Demand
from hearth.objects import Key, listing


class Wait(NamedTuple):
    # For the condition WorkloadAdmitted.
    reason: str
    message: str


def explain(s: Snapshot, demand: Demand) -> Wait:
    if wait := _on_the_hub(s):
        return wait
    status, last = s.status, next(reversed(s.status.attempts_since_retry), None)
    reason, message = _pinned(s, demand, s.fleet.cluster(demand.pin)) if demand.pin else _unpinned(s, demand)
    if status.avoided(s.now):
        retry = min(each.until for each in status.avoided(s.now).values())
        said = "" if demand.pin else f". {cannot_start.answers(status)}"
        message = f"{message}{said}. The next try there is at {retry:%H:%M:%S} UTC"
    if fit_errors := [each for each in status.excluded_clusters or () if each.name != demand.pin]:
        message += ". It does not fit " + "; ".join(f"on {each.name}: {each.message}" for each in fit_errors[:5])
    clusters = sorted(large_enough(s.fleet, replace(demand, avoid=())), key=lambda each: each.name)
    if avoided := [
        f"{listing(each.team_avoided_nodes, 5)} on {each.name}" for each in clusters if each.team_avoided_nodes
    ]:
        message += f". After hardware errors in its jobs, its team avoids {'; '.join(avoided[:5])}"
    if status.room_kept_on:
        message += f". Room is being kept for it on {status.room_kept_on}"
    if status.redirected_from:
        return Wait(reason, f"Redirected from {status.redirected_from}. {message}")
    has_run = last and last.launched_at and not last.could_not_start
    if (
        last
        and has_run
        and last.ending in (NextAction.REQUEUE, NextAction.RESTART)
        and last.cause is not Cause.SUSPENDED
    ):
        return Wait(reason, f"{last.reason}. {message}")
    return Wait(reason, message)


def large_enough(fleet: Fleet, demand: Demand) -> list[ClusterView]:
    """The clusters that the job may use and whose quota could ever hold it."""
    return [
        each for each in fleet.clusters.values() if demand.allows(each.name) and each.could_ever_hold(demand.requests)
    ]


def _on_the_hub(s: Snapshot) -> Wait | None:
    workload, queue = s.own_workload, s.fleet.queue
    if queue.problem:
        return Wait("QueueUnavailable", f"Waiting for the queue: {queue.problem}")
    if workload and not workload.active and not workload.paused:
        return Wait("Deactivated", "The Workload is deactivated; set its spec.active to true to queue again")
    if workload and ((uncovered := workload.added_requests - queue.resources) or workload.out_of_range):
        effect = f"adds {listing(uncovered)}, which the queue does not cover, to" if uncovered else "refuses"
        where = f"A LimitRange in namespace {s.job.meta.namespace}"
        return Wait(
            "LimitRange", f"{where} {effect} the job's Workload, so Kueue cannot admit it; see `fournos doctor`"
        )
    return None


def obstacle(s: JobInFleet, demand: Demand, cluster: ClusterView, holder: Key | None) -> Wait | None:
    """What keeps the job off one cluster, besides its turn. The daemon, `describe` and the page all ask here."""
    if unusable := redirect.why_unusable(s, cluster):
        return Wait("ClusterUnavailable", unusable)
    if not cluster.quota:
        return Wait("NoQuota", f"cluster {cluster.name} has no quota in the job's ClusterQueue")
    if not cluster.could_ever_hold(demand.requests):
        return _never_fits(s, demand, [cluster])
    if lock := _lock_on(s, cluster, holder):
        return Wait("Locked", lock)
    excluded = s.status.excluded.get(cluster.name)
    return Wait("Pending", excluded.message) if excluded else None


def _pinned(s: Snapshot, demand: Demand, cluster: ClusterView) -> Wait:
    in_turn = _in_turn(s, f"cluster {cluster.name}")
    reason, message = obstacle(s, demand, cluster, s.holders.get(cluster.name)) or (None, "")
    if reason is None:
        return in_turn
    if reason == "Pending":
        return Wait(reason, f"{in_turn.message}: {message}")
    if reason == "ClusterUnavailable" and (stays := redirect.why_it_stays(s, cluster)):
        message += f"; the job stays because {stays}"
    if reason == "Locked" and s.traits.takes_cluster:
        message += f"; waiting for exclusive access to cluster {cluster.name}"
    return Wait(reason, _sentence(message))


def _unpinned(s: Snapshot, demand: Demand) -> Wait:
    # A cluster that is only full is still one that the job waits for.
    full = {name for name, each in s.status.excluded.items() if each.reason is not Exclusion.NEVER_FITS}
    full -= {*s.status.avoided(s.now), s.status.redirected_from}
    candidates = large_enough(s.fleet, replace(demand, avoid=tuple(set(demand.avoid) - full)))
    if not candidates and s.status.excluded and not s.status.avoided(s.now):
        is_refused = s.traits.fenced or any(each.closed for each in s.fleet.clusters.values())
        return Wait("NeverFits", "No cluster can take this job" if is_refused else "No cluster has nodes for this job")
    if not candidates and s.status.avoided(s.now):
        return Wait("CannotStart", "No other cluster can take this job")
    if not candidates:
        return _never_fits(s, demand, [each for each in s.fleet.clusters.values() if demand.allows(each.name)])
    usable = sorted((each for each in candidates if not each.out_of_service), key=lambda each: each.name)
    if not usable:
        names = listing(each.name for each in candidates)
        return Wait("ClusterUnavailable", f"Every cluster that can hold this job is quarantined: {names}")
    locks = [lock for each in usable if (lock := _lock_on(s, each, s.holders.get(each.name)))]
    if len(locks) == len(usable):
        return Wait("Locked", f"No cluster is free: {'; '.join(locks[:5])}")
    return _in_turn(s, f"{'cluster' if len(usable) == 1 else 'one of'} {listing(each.name for each in usable)}")


def _in_turn(s: Snapshot, where: str) -> Wait:
    what = "exclusive access to" if s.traits.takes_cluster else f"{s.spec.hardware or 'a free slot'} on"
    return Wait("Pending", f"Waiting for {what} {where}")


def _lock_on(s: JobInFleet, cluster: ClusterView, holder: Key | None) -> str | None:
    if holder and holder != s.job.meta.key:
        return f"cluster {cluster.name} is exclusively locked by {s.name_of(holder)}"
    if cluster.lock_waits_for and s.traits.gpus:
        return f"cluster {cluster.name} is about to be exclusively locked by {cluster.lock_waits_for}"
    return None


def _never_fits(s: JobInFleet, demand: Demand, clusters: list[ClusterView]) -> Wait:
    why, team = "no single cluster has both its GPUs and its slots", s.fleet.queue.team
    for resource, count in demand.requests.items():
        most = max((each.ceiling.get(resource, 0) for each in clusters), default=0)
        if most < count:
            need = s.traits.gpus if resource.startswith(s.fleet.queue.gpu_prefix) else f"{count} {resource}"
            where = f"cluster {clusters[0].name} has" if len(clusters) == 1 else "the largest quota is"
            where = f"the most that team {team.name} may have there is" if team.limits else where
            why = f"it needs {need}, and {where} {most:g}, so it can never fit until quota grows"
    return Wait("NeverFits", f"No quota can hold this job: {why}")


def _sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
