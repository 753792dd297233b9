"""`fournos describe`: what a job is, why it waits, what has happened to it, and how its pods are."""

from datetime import UTC, datetime

from fournos.api import JOBS, Job, Phase
from fournos.cli.terminal import Columns, say
from fournos.core.workload import Workload
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.sdk.pods import log_source_of, whereabouts
from fournos.views import first_fault, time_spent
from fournos.views.cells import Cell, Row, Tone, cell, span
from fournos.views.jobs import avoided_cluster_rows, job_details, message_lines, pod_rows
from fournos.views.placement import cluster_rows
from fournos.views.queue import is_waiting, queue_details, waits_its_turn
from fournos.views.timeline import timeline
from hearth.kube.errors import Forbidden, KubeError
from hearth.kueue import WORKLOADS
from hearth.objects import timestamp


async def describe(hub: Hub, name: str) -> None:
    job, now = await hub.load(JOBS, name, Job.of), datetime.now(UTC)
    _fields(job_details(job))
    if fault := first_fault.sentence(job):
        _heading("What failed")
        say(f"  {fault}")
    _heading("Why it waits" if is_waiting(job) else "Status")
    for line in message_lines(job):
        say(f"  {line}")
    if waits_its_turn(job):
        _fields(await _queue(hub, job), indent=2)
    if job.status.phase is Phase.PENDING:
        await _print_clusters(hub, job, now)
    if avoided := avoided_cluster_rows(job, now):
        _heading("Where it could not start")
        Columns(indent=2).print(avoided)
    if parts := time_spent.parts(job, now):
        _heading("Where its time went")
        rows = [
            {"name": Cell(f"{each.name}:"), "time": cell(each.text), "share": cell(f"{each.share:.0%}", Tone.FAINT)}
            for each in parts
        ]
        Columns(header=False, indent=2).print(rows)
    _heading("Timeline")
    events = [
        {"when": cell(timestamp(at), Tone.FAINT), "age": cell(f"{span(now - at)} ago", Tone.FAINT), "what": cell(what)}
        for at, what in timeline(job)
    ]
    Columns(header=False, indent=2).print(events)
    if job.status.attempt and job.status.attempt.launched_at:
        _heading("Pods")
        if note := await _print_pods(hub, job):
            say("  ", cell(note, Tone.FAINT))


async def _queue(hub: Hub, job: Job) -> Row:
    try:
        workloads, jobs = await hub.read(WORKLOADS, Workload.of), await hub.read(JOBS, Job.of)
    except Forbidden:
        return {"Place": cell("unknown: you may not list jobs and Workloads")}
    return queue_details(job, jobs.values(), workloads.values(), await hub.teams())


async def _print_clusters(hub: Hub, job: Job, now: datetime) -> None:
    try:
        fleet, workloads = await hub.fleet(), await hub.read(WORKLOADS, Workload.of)
        usage = await hub.gpu_usage(workloads.values())
    except Forbidden:
        return  # The message has the gist.
    _heading("Clusters")
    Columns(indent=2).print(cluster_rows(job, fleet, usage, now))


async def _print_pods(hub: Hub, job: Job) -> str | None:
    """Returns what the table leaves out."""
    where = whereabouts(job, job.status.attempt)
    try:
        async with log_source_of(hub, job, job.status.attempt) as log_source:
            rows, rest = pod_rows(await log_source.pods())
    except CommandError as error:
        return f"Not shown: {error}"
    except KubeError as error:
        return f"Not shown: {where}: {error}"
    Columns(indent=2).print(rows)
    return rest if rows else f"There are none in {where}"


def _heading(title: str) -> None:
    say("\n", Cell(title, Tone.STRONG))


def _fields(fields: Row, indent: int = 0) -> None:
    rows = [{"name": Cell(f"{name}:"), "value": value} for name, value in fields.items()]
    Columns(header=False, indent=indent).print(rows)
