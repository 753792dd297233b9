"""What each screen shows, put together from the mirror and `fournos.views`."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime, timedelta

from fournos.api import Job, Phase
from fournos.sdk.logs import MOST_FOLLOWED_PODS
from fournos.views import attempts, first_fault, fleet, time_spent
from fournos.views.actions import actions
from fournos.views.cells import cell, span
from fournos.views.faults import FaultReport
from fournos.views.gpu_hours import Report, by_day
from fournos.views.grouping import FaultGrouping, Grouping
from fournos.views.job_list import Entry, Filter, Group, Page, group_counts
from fournos.views.jobs import avoided_cluster_rows, failed_worker, job_details, job_row, message_lines
from fournos.views.liveness import silence_warning
from fournos.views.placement import cluster_rows
from fournos.views.queue import is_waiting, queue_details, waits_its_turn
from fournos.views.teams import FleetUse, standings
from fournos.views.timeline import timeline
from fournos.web.mirror import Mirror
from hearth.objects import Json, Key, Unreadable, listing

_ON_THE_WALL = 5
_MOST_OWNERS = 200
_FAULT_DAYS = 7


def frame(mirror: Mirror, now: datetime) -> Json:
    """What is around every screen."""
    silent_since, found = mirror.hub.heartbeat.silent_since, mirror.installation
    names = [team.name for team in mirror.teams.values()]
    sees_all = all(team.namespace in mirror.teams for team in found.teams)
    return {
        "teams": {namespace: team.name for namespace, team in mirror.teams.items()},
        "hasTeams": len(found.teams) > 1,
        # Whose jobs are meant, unless it is everyone's.
        "whose": None if sees_all else f"team{'s' * (len(names) > 1)} {listing(names)}",
        "problem": mirror.problem,
        "silence": silent_since and silence_warning(silent_since, now),
        "notes": mirror.notes,
    }


async def fleet_screen(mirror: Mirror, now: datetime) -> Json:
    worst_nodes = await _worst_nodes(mirror, now)
    clusters, entries = dict(mirror.clusters) | mirror.clusters.unreadable, mirror.entries.values()
    silent_since = mirror.hub.heartbeat.silent_since
    cards = [fleet.cluster_card(clusters[name], mirror.usage, now, silent_since) for name in sorted(clusters)]
    jobs = (job for informer in mirror.jobs.values() for job in informer.values())
    return {
        "clusters": cards,
        "clustersNamespace": mirror.hub.namespaces.clusters,
        "gpus": fleet.total(pool.gpus for card in cards for pool in card.pools),
        "counts": group_counts(entries),
        "others": mirror.usage.jobs_of_other_teams(),
        "next": _rows(Page.of(entries, Group.WAITING, size=_ON_THE_WALL).entries, now),
        "failovers": [
            vars(each) | {"job": each.job._asdict(), "age": span(now - each.when)}
            for each in attempts.latest_failovers(jobs, _ON_THE_WALL)
        ],
        "worstNodes": worst_nodes,
    }


async def _worst_nodes(mirror: Mirror, now: datetime) -> Json:
    ledgers, _ = await mirror.gpu_hours.get() or ({}, [])
    report = FaultReport.of(ledgers, FaultGrouping.NODE, (now - timedelta(days=_FAULT_DAYS)).date())
    rows = report.of_nodes().rows()[:_ON_THE_WALL]
    return {"days": _FAULT_DAYS, "rows": rows, "warnings": mirror.gpu_hours.warnings(now)}


def jobs_screen(mirror: Mirror, wanted: Filter, group: Group | None, number: int, now: datetime) -> Json:
    found = wanted.select(mirror.entries.values())
    page, owners = Page.of(found, group, number), Counter(each.owner for each in mirror.entries.values() if each.owner)
    return {
        "jobs": _rows(page.entries, now),
        "page": {"number": page.number, "last": page.last, "total": page.total},
        "counts": group_counts(found),
        "owners": sorted(owner for owner, _ in owners.most_common(_MOST_OWNERS) if cell(owner).text == owner),
        "clusters": sorted(mirror.clusters),
    }


def _rows(entries: Iterable[Entry], now: datetime) -> list[Json]:
    return [each.job.meta.key._asdict() | {"cells": job_row(each.job, now)} for each in entries]


async def job_screen(mirror: Mirror, key: Key, now: datetime) -> Json:
    """Without `uid` for a job that is not there, or cannot be read."""
    if key.namespace not in mirror.teams:
        return {"missing": f"You cannot see any jobs in namespace {key.namespace}."}
    if (entry := mirror.entries.get(key)) is None:
        return {"missing": f"Namespace {key.namespace} has no such job. It may have been deleted."}
    if isinstance(job := entry.job, Unreadable):
        return {"missing": f"Fournos cannot read this job, and leaves it alone: {cell(job.reason).text}"}
    return {
        "uid": job.meta.uid,
        "details": job_details(job),
        "waits": is_waiting(job),
        "message": message_lines(job),
        "fault": first_fault.sentence(job),
        "time": time_spent.parts(job, now),
        "actions": actions(job),
        "chart": attempts.chart(job, now),
        "events": [{"when": at, "age": span(now - at), "what": cell(what).text} for at, what in timeline(job)],
        "avoided": avoided_cluster_rows(job, now),
        "log": _log_choices(job),
        **await _why_it_waits(mirror, job, now),
    }


def _log_choices(job: Job) -> Json | None:
    launched = [
        {"number": each.number, "cluster": each.cluster, "failedWorker": failed_worker(job, each)}
        for each in job.status.attempts
        if each.launched_at
    ]
    if not (launched and job.traits.backend):
        return None
    workers = max(map(job.workers_of, job.status.attempts))
    return {"attempts": launched, "workers": workers, "canMerge": workers < MOST_FOLLOWED_PODS}


async def _why_it_waits(mirror: Mirror, job: Job, now: datetime) -> Json:
    namespace, found = job.meta.namespace, Json()
    if waits_its_turn(job):
        jobs, workloads = mirror.jobs[namespace].values(), mirror.workloads[namespace].values()
        found["queue"] = queue_details(job, jobs, workloads, mirror.installation.teams)
    if job.status.phase is Phase.PENDING:
        if clusters := await mirror.fleets[namespace].get():
            found["clusters"] = cluster_rows(job, clusters, mirror.usage, now)
        found["warnings"] = mirror.fleets[namespace].warnings(now)
    return found


async def teams_screen(mirror: Mirror, days: int, by: Grouping, now: datetime) -> Json:
    teams = mirror.installation.teams
    queues = [queue for name, queue in mirror.queues.items() if name in mirror.queue_names]
    prefix = mirror.hub.settings.gpu_resource_prefix
    use, found = FleetUse.of(mirror.clusters.values(), queues, prefix), standings(teams, queues, prefix)
    cards = [each.to_json() | {"cells": each.row(), "held": use.held.get(each.team.name, 0)} for each in found]
    screen: Json = {"capacity": use.usable, "teams": cards}
    hours, outdated = await mirror.gpu_hours.get(), mirror.gpu_hours.warnings(now)
    if hours is None:
        return screen | {"warnings": outdated}
    (ledgers, warnings), since = hours, (now - timedelta(days=days)).date()
    rows = {team: each.rows for team, each in ledgers.items()}
    report = Report.of(rows, by, since)
    figures = report.to_json()["rows"]
    return screen | {
        "warnings": outdated + warnings,
        "hours": {
            "teams": sorted(rows),
            "since": since,
            "days": by_day(rows, since, now.date()),
            "rows": [each | {"name": row[by.upper()]} for each, row in zip(figures, report.rows(), strict=True)],
        },
    }
