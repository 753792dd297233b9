"""A job and a cluster, each as one row of a table."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime

from rich.text import Text

from fournos.api import Job, Phase
from fournos.cli.terminal import Row, cell, span
from hearth.api import HEALTHY, OFFBOARDING, Cluster, Health


def phase_text(phase: Phase | None) -> Text:
    match phase:
        case Phase.ADMITTED | Phase.RUNNING:
            return cell(phase, "cyan")
        case Phase.SUCCEEDED:
            return cell(phase, "green")
        case Phase.FAILED:
            return cell(phase, "bold red")
        case _:
            return cell(phase, "dim" if phase is Phase.STOPPED else "yellow")


def health_text(health: Health) -> Text:
    return cell(health, {Health.HEALTHY: "green", Health.QUARANTINED: "bold red"}.get(health, "yellow"))


def job_row(job: Job, now: datetime) -> Row:
    spec, status = job.spec, job.status
    gpus = f"{spec.hardware.gpu_count}x{spec.hardware.gpu_type}" if spec.hardware else ""
    return {
        "NAME": cell(job.meta.name),
        "OWNER": cell(spec.owner),
        "PHASE": phase_text(status.phase),
        "GPUS": cell("lock" if spec.lock_only else gpus),
        "PIN": cell(spec.cluster),
        "CLUSTER": cell(status.cluster, "bold magenta" if status.redirected_from else ""),
        "REDIRECTS": cell(str(status.redirect_count), "bold magenta" if status.redirect_count else ""),
        "AGE": cell(span(now - job.meta.created)),
        "MESSAGE": cell(status.message.partition("\n")[0]),
    }


def cluster_row(cluster: Cluster, jobs: Iterable[Job] | None, now: datetime) -> Row:
    """`jobs` is None when they cannot be seen, and with them what is in use."""
    status = cluster.status
    holding = [job for job in jobs or () if job.status.holds_quota and job.status.cluster == cluster.meta.name]
    used: Counter[str] = Counter()
    for job in holding:
        if job.spec.hardware and not job.spec.lock_only:
            used[job.spec.hardware.gpu_type] += job.spec.hardware.gpu_count
    total = {gpus.short_name: gpus.count for gpus in status.hardware.gpus} if status.hardware else {}
    holder = next((job for job in holding if job.kind.takes_cluster), None)
    # Free means that a job could have them now.
    closed = holder is not None or status.health.in_quarantine or cluster.meta.deleting
    free = {kind: 0 if closed else max(0, count - used[kind]) for kind, count in total.items()}
    return {
        "NAME": cell(cluster.meta.name),
        "HEALTH": health_text(status.health),
        "GPUS": cell(",".join(f"{count}x{kind}" for kind, count in total.items())),
        "USED": cell("?" if jobs is None else ",".join(str(used[kind]) for kind in total) or str(used.total())),
        "FREE": cell("?" if jobs is None else ",".join(map(str, free.values()))),
        "LOCK": cell(_lock(cluster, holder, now)),
        "MESSAGE": cell(cluster_trouble(cluster)),
    }


def cluster_trouble(cluster: Cluster) -> str:
    if cluster.meta.deleting:
        return cluster.status.condition(OFFBOARDING).message or "Being removed"
    return "" if cluster.status.health is Health.HEALTHY else cluster.status.condition(HEALTHY).message


def _lock(cluster: Cluster, holder: Job | None, now: datetime) -> str:
    status = cluster.status
    if status.locked:
        left = f" ({span(status.lock_expires_at - now)} left)" if status.lock_expires_at else ""
        return f"{status.lock_owner or cluster.spec.owner}{left}"
    if cluster.lock_waits:
        return f"{cluster.spec.owner} (waiting)"
    return f"job/{holder.meta.name}" if holder else ""
