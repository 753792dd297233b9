"""`fournos describe`: what a job is, why it waits, what has happened to it, and how its pods are."""

from collections import Counter
from collections.abc import Mapping
from datetime import UTC, datetime

from rich.text import Text

from fournos.api import JOBS, WORKLOAD_ADMITTED, Job, Phase, Role
from fournos.cli.failure import Failure
from fournos.cli.hub import Hub
from fournos.cli.pods import place_of
from fournos.cli.rows import phase_text
from fournos.cli.standing import standing
from fournos.cli.terminal import Columns, Row, cell, plain, say, span
from fournos.cli.timeline import timeline
from fournos.core.observation import State
from fournos.core.pod_status import member
from fournos.core.workload import Workload
from hearth.kube.errors import Forbidden, KubeError
from hearth.kueue import WORKLOADS
from hearth.objects import Json, dig, listing, timestamp

_MOST_PODS = 20
_STYLES = {State.STARTING: "yellow", State.RUNNING: "cyan", State.SUCCEEDED: "green", State.FAILED: "bold red"}


async def describe(hub: Hub, name: str) -> None:
    job, now = Job.of(await hub.get(JOBS, name)), datetime.now(UTC)
    _fields(_summary(job))
    waits = job.status.phase in (None, Phase.RESOLVING, Phase.PENDING)
    _heading("Why it waits" if waits else "Status")
    for line in (job.status.message or "Fournos has not seen this job yet; `fournos doctor` says why").splitlines():
        say(f"  {line}")
    # For any other reason, such as a job that can never fit, its turn would not help it.
    if waits and _waits_for(job) in ("Pending", "Locked"):
        _fields(await _queue(hub, job), indent=2)
    _heading("Timeline")
    events = [
        {"when": cell(timestamp(when), "dim"), "age": cell(f"{span(now - when)} ago", "dim"), "what": cell(what)}
        for when, what in timeline(job)
    ]
    Columns(header=False, indent=2).print(events)
    if job.status.attempt and job.status.attempt.launched_at:
        await _pods(hub, job)


def _summary(job: Job) -> dict[str, object]:
    spec, status, failover = job.spec, job.status, job.spec.failover
    only = f", only to {listing(failover.clusters)}" if failover.clusters else ""
    redirects = f"{status.redirect_count} redirect{'s' * (status.redirect_count != 1)} so far"
    return {
        "Name": job.meta.name,
        "Namespace": job.meta.namespace,
        "Title": spec.display_name,
        "Owner": spec.owner,
        "Phase": phase_text(status.phase),
        "Runs": job.kind.summary,
        "Hardware": spec.hardware,
        "Priority": spec.priority,
        "Pin": spec.cluster and f"{spec.cluster}{' (exclusive)' * job.kind.takes_cluster}",
        "Cluster": status.cluster,
        "Failover": not spec.lock_only and f"policy {failover.policy}{only}; {redirects}",
        "Workers": status.workers and f"{status.workers.ready} of {status.workers.desired} ready",
        "PipelineRun": status.pipeline_run,
        "Dashboard": status.dashboard_url,
    }


def _waits_for(job: Job) -> str:
    queued = job.status.condition(WORKLOAD_ADMITTED)
    return queued.reason if queued else ""


async def _queue(hub: Hub, job: Job) -> dict[str, object]:
    try:
        workloads, jobs = await hub.read(WORKLOADS, Workload.of), await hub.read(JOBS, Job.of)
    except Forbidden:
        return {"Place": "unknown: you may not list jobs and Workloads"}
    if job.meta.name not in workloads:
        return {}
    hopeless = {name for name, other in jobs.items() if _waits_for(other) == "NeverFits"}
    found = standing(workloads[job.meta.name], [each for name, each in workloads.items() if name not in hopeless])
    place, ahead = len(found.ahead) + 1, [workload.meta.name for workload in found.ahead]
    return {
        "Place": f"{place} of {place + found.behind} waiting for the same resources",
        "Behind": ", ".join(ahead[:5]) + (f" and {len(ahead) - 5} more" if ahead[5:] else ""),
        "In use by": found.holders and listing(f"{each.meta.name} on {each.flavor}" for each in found.holders),
    }


async def _pods(hub: Hub, job: Job) -> None:
    _heading("Pods")
    try:
        async with place_of(hub, job, job.status.attempt) as place:
            pods = await place.pods()
    except (Failure, KubeError) as error:
        say(plain(f"  Not shown: {error}", "dim"))
        return
    if not pods:
        say(plain(f"  There are none in {place.name}", "dim"))
    # In a large gang, the launcher and the pods in trouble are what one looks for.
    pods.sort(key=lambda pod: (member(pod).role is Role.WORKER, member(pod).ready, len(pod["metadata"]["name"])))
    Columns(indent=2).print([_pod_row(pod) for pod in pods[:_MOST_PODS]])
    if rest := Counter(member(pod).state.name.title() for pod in pods[_MOST_PODS:]):
        say(plain("  and " + ", ".join(f"{count} more {state}" for state, count in rest.items()), "dim"))


def _pod_row(pod: Json) -> Row:
    seen = member(pod)
    return {
        "NAME": cell(seen.name),
        "STATE": cell("Terminating" if seen.terminating else seen.state.name.title(), _STYLES[seen.state]),
        "READY": cell("yes" if seen.ready else "no"),
        "NODE": cell(dig(pod, "spec", "nodeName")),
        "DETAIL": cell(seen.state is not State.SUCCEEDED and seen.detail.partition("\n")[0]),
    }


def _heading(title: str) -> None:
    say(Text(f"\n{title}", "bold"))


def _fields(fields: Mapping[str, object], indent: int = 0) -> None:
    rows = [
        {"name": Text(f"{name}:"), "value": value if isinstance(value, Text) else cell(value)}
        for name, value in fields.items()
        if value
    ]
    Columns(header=False, indent=indent).print(rows)
