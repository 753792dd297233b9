"""A job as a row and in detail, and its pods."""

import re
from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from fournos.api import (
    RECURRING_PARENT_LABEL,
    STALLED,
    SWEEP_LABEL,
    Attempt,
    Cause,
    Job,
    JobSpec,
    JobStatus,
    Phase,
    Role,
)
from fournos.core.accounting.losses import CRASHES
from fournos.core.observation import Member, State
from fournos.core.pods.pod_status import member
from fournos.core.timing import ttl
from fournos.views.cells import SHORT, Cell, Row, Tone, cell, counted, lines, span
from hearth.objects import Json, Unreadable, dig, listing, timestamp

_MOST_PODS = 20
_WORKER_NAME = re.compile(r"-worker-([0-9]{1,9})$")
_PHASE_TONES = {
    Phase.ADMITTED: Tone.ACTIVE,
    Phase.RUNNING: Tone.ACTIVE,
    Phase.SUCCEEDED: Tone.GOOD,
    Phase.FAILED: Tone.BAD,
    Phase.STOPPED: Tone.FAINT,
    Phase.SUSPENDED: Tone.FAINT,
    Phase.SCHEDULED: Tone.PLAIN,
    Phase.RECURRING: Tone.PLAIN,
}
_POD_TONES = {State.RUNNING: Tone.ACTIVE, State.SUCCEEDED: Tone.GOOD, State.FAILED: Tone.BAD}


def phase_cell(phase: Phase | None) -> Cell:
    return cell(phase, _PHASE_TONES.get(phase, Tone.WARNING)) if phase else cell(None)


def _state_cell(status: JobStatus) -> Cell:
    return cell(STALLED, Tone.WARNING) if status.condition(STALLED) else phase_cell(status.phase)


def job_row(job: Job | Unreadable, now: datetime) -> Row:
    if isinstance(job, Unreadable):
        blank = job_row(Job(job.meta, JobSpec(), JobStatus(message=job.reason)), now)
        return {**blank, "PHASE": cell("Unreadable", Tone.BAD), "REDIRECTS": cell(None)}
    status, gpus = job.shown_status, job.traits.gpus
    return {
        "NAME": cell(job.meta.name),
        "OWNER": cell(job.spec.owner, most=SHORT),
        "PHASE": _state_cell(status),
        "GPUS": cell("lock" if job.traits.locks else gpus and f"{gpus.gpu_count}x{gpus.gpu_type}", most=SHORT),
        "PIN": cell(job.spec.cluster, most=SHORT),
        "CLUSTER": cell(status.cluster, Tone.MOVED if status.redirected_from else Tone.PLAIN, SHORT),
        "REDIRECTS": cell(str(status.redirect_count), Tone.MOVED if status.redirect_count else Tone.PLAIN),
        "AGE": cell(span(now - job.meta.created)),
        "MESSAGE": cell(status.message.partition("\n")[0]),
    }


def message_lines(job: Job) -> list[str]:
    return lines(job.shown_status.message or "Fournos has not seen this job yet; `fournos doctor` says why")


def failed_worker(job: Job, attempt: Attempt | None) -> int | None:
    """The worker whose program ended this attempt. The launcher's log then has only the echo."""
    if attempt is None or attempt.cause not in (Cause.PROGRAM_FAILED, *CRASHES):
        return None
    found = _WORKER_NAME.search(attempt.pod or "")
    return int(found[1]) if found and int(found[1]) < job.workers_of(attempt) else None


def job_details(job: Job) -> Row:
    """Only the fields that have a value."""
    spec, status, failover = job.spec, job.shown_status, job.spec.failover
    only = f", only to {listing(failover.clusters)}" if failover.clusters else ""
    redirects = counted(status.redirect_count, "redirect")
    fields = {
        "Name": job.meta.name,
        "Namespace": job.meta.namespace,
        "Title": spec.display_name,
        "Owner": spec.owner,
        "Sweep": job.meta.labels.get(SWEEP_LABEL),
        "Phase": _state_cell(status),
        "Runs": job.traits.summary,
        "Starts": spec.scheduled_start_time and timestamp(spec.scheduled_start_time),
        "Lock ends": spec.lock_until and timestamp(spec.lock_until),
        "Schedule": spec.schedule and f"{spec.schedule} (UTC)",
        "Last run": status.last_scheduled_time and timestamp(status.last_scheduled_time),
        "Run of": job.meta.labels.get(RECURRING_PARENT_LABEL),
        "Kept until": status.ended and (expiry := ttl.expiry(job)) and timestamp(expiry),
        "Hardware": spec.hardware,
        "Priority": spec.priority,
        "Pin": spec.cluster and f"{spec.cluster}{' (exclusive)' * job.traits.takes_cluster}",
        "Allowed on": spec.clusters and listing(spec.clusters),
        "Cluster": status.cluster,
        "Failover": not job.traits.locks and f"policy {failover.policy}{only}; {redirects} so far",
        "Retried": status.retries and f"last at {timestamp(status.retries[-1].when)}",
        "Restarts": _spent(status.restarts, "backoffLimit", job.traits.backoff_limit or None),
        "Disruptions": _spent(status.disruptions, "disruptionLimit", job.traits.disruption_limit),
        "Workers": status.workers and f"{status.workers.ready} of {status.workers.desired} ready",
        "PipelineRun": status.pipeline_run,
        "Dashboard": status.dashboard_url,
    }
    return {name: value if isinstance(value, Cell) else cell(value) for name, value in fields.items() if value}


def _spent(count: int | None, field: str, limit: int | None) -> str | None:
    if limit is None:
        return f"{count} so far" if count else None
    return f"{count or 0} so far; {field} is {limit}"


def avoided_cluster_rows(job: Job, now: datetime) -> list[Row]:
    """Where it could not start, and what each of those clusters answered."""
    return [
        {
            "CLUSTER": cell(each.name, most=SHORT),
            "CAUSE": cell(each.cause, Tone.WARNING),
            "TRIES": cell(each.tries),
            "AVOIDED FOR": cell(now < each.until and not job.status.ended and span(each.until - now)),
            "ANSWER": cell(each.message),
        }
        for each in job.status.avoided_clusters or ()
    ]


def pod_rows(pods: Iterable[Json]) -> tuple[list[Row], str | None]:
    """Of a large gang, failed pods, the launcher and pods in trouble come first, and a line sums up the rest."""
    rows = [row for _, row in sorted(map(_ranked_row, pods), key=lambda pair: pair[0])]
    rest = Counter(row["STATE"].text for row in rows[_MOST_PODS:])
    more = ", ".join(f"{count} more {state}" for state, count in rest.items())
    return rows[:_MOST_PODS], f"and {more}" if rest else None


def _ranked_row(pod: Json) -> tuple[tuple[int, ...], Row]:
    node = dig(pod, "spec", "nodeName")
    try:
        seen = member(pod)
    except (ValueError, OverflowError) as error:  # As for a grace period that ends after the year 9999.
        blank = _pod_row(Member(pod["metadata"]["name"], Role.WORKER, State.STARTING), node)
        return (), {**blank, "STATE": cell("Unreadable", Tone.BAD), "READY": cell(None), "DETAIL": cell(error)}
    return (seen.state is not State.FAILED, seen.role is Role.WORKER, seen.ready, len(seen.name)), _pod_row(seen, node)


def _pod_row(pod: Member, node: str | None) -> Row:
    state = "Terminating" if pod.terminating else pod.state.name.title()
    return {
        "NAME": cell(pod.name),
        "STATE": cell(state, _POD_TONES.get(pod.state, Tone.WARNING)),
        "READY": cell("yes" if pod.ready else "no"),
        "NODE": cell(node),
        "DETAIL": cell(pod.state is not State.SUCCEEDED and pod.detail.partition("\n")[0]),
    }
