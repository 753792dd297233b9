"""How long a job is kept after its end."""

from datetime import datetime, timedelta

from fournos.api import RECURRING_PARENT_LABEL, SWEEP_LABEL, Job, Notify, durations
from fournos.core import notifications
from fournos.core.effects import DeleteJob
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Key, Meta


def sweep_of(meta: Meta) -> Key | None:
    """The sweep that a job's TTL waits for. A schedule makes runs without end, so each of those has its own."""
    name = meta.labels.get(SWEEP_LABEL)
    return Key(meta.namespace, name) if name and RECURRING_PARENT_LABEL not in meta.labels else None


def ended_at(job: Job) -> datetime:
    return job.status.completion_time or job.meta.created


def expiry(job: Job, sweep_ended_at: datetime | None = None) -> datetime | None:
    """When a job that has ended is deleted. Of `ttl` and `ttlSecondsAfterFinished`, the shorter counts.

    The jobs of a sweep go together. One that went early would hide its failure, or be run again as missing.
    """
    start = sweep_ended_at if sweep_of(job.meta) and not job.spec.schedule else ended_at(job)
    seconds = job.spec.ttl_seconds_after_finished
    try:
        limits = (durations.parse(job.spec.ttl), None if seconds is None else timedelta(seconds=seconds))
        shortest = min((limit for limit in limits if limit is not None), default=None)
        return None if start is None or shortest is None else start + shortest
    except OverflowError:  # A time past the year 9999 never comes.
        return None


def delete_when_due(s: Snapshot) -> Decision:
    owes_a_notification = Notify.END in notifications.unannounced(s.job)
    due = None if s.job.meta.deleting or owes_a_notification else expiry(s.job, s.sweep_ended_at)
    return Decision(s.status, (DeleteJob(),)) if due and s.now >= due else Decision(s.status, requeue_at=due)
