"""`spec.owner`: one lock-only job holds the whole cluster, and the clock starts when it does."""

from dataclasses import replace
from datetime import datetime
from enum import Enum, auto

from hearth.api import LOCK_LABEL, LOCKED, Cluster, ClusterStatus, JobSummary, duration
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Json, with_condition

JOB_PREFIX = "hearth-lock-"


class Step(Enum):
    CREATE_JOB = auto()
    RENAME_OWNER = auto()
    DELETE_JOB = auto()
    CLEAR_OWNER = auto()


def job_name(cluster: str) -> str:
    return JOB_PREFIX + cluster


def job_manifest(cluster: Cluster, namespace: str) -> Json:
    name, owner = cluster.meta.name, cluster.spec.owner
    labels = {LOCK_LABEL: name, MANAGED_BY_LABEL: MANAGER}
    return {
        "metadata": {"name": job_name(name), "namespace": namespace, "labels": labels},
        "spec": {"cluster": name, "exclusive": True, "lockOnly": True, "owner": owner},
    }


def report(cluster: Cluster, status: ClusterStatus, job: JobSummary | None, now: datetime) -> ClusterStatus:
    name, owner = cluster.meta.name, "" if cluster.meta.deleting else cluster.spec.owner
    held = bool(owner and job and job.locks == name and job.holds_lock)
    # The clock survives a restart and a deleted lock job. It starts afresh only for another owner.
    since = status.owner_set_at if owner and status.lock_owner in (None, owner) else None
    since = since or (now.replace(microsecond=0) if held else None)
    if held:
        reason, message = "Held", f"Locked by {owner}"
    elif not owner:
        reason, message = "Unlocked", ""
    elif job and job.locks != name:
        reason, message = "NameTaken", f"The job {job_name(name)} is not this cluster's lock; delete it"
    else:
        reason, message = "Waiting", f"The lock of {owner} waits for the cluster to be free"
    return replace(
        status,
        locked=held,
        lock_job_name=job_name(name) if owner else None,
        lock_owner=owner or None,
        owner_set_at=since,
        lock_expires_at=since + duration(cluster.spec.ttl) if since and cluster.spec.ttl else None,
        conditions=with_condition(status.conditions, LOCKED, held, reason, message, now),
    )


def next_step(cluster: Cluster, status: ClusterStatus, job: JobSummary | None, now: datetime) -> Step | None:
    if status.lock_expires_at and now >= status.lock_expires_at:
        return Step.CLEAR_OWNER
    if job is None:
        return Step.CREATE_JOB if status.lock_owner else None
    if job.locks != cluster.meta.name:
        return None
    if not status.lock_owner or job.ended:
        return Step.DELETE_JOB
    return Step.RENAME_OWNER if job.owner != status.lock_owner else None
