"""How long a job is kept after its end."""

import re
from datetime import datetime, timedelta

from fournos.api import RECURRING_PARENT_LABEL, SWEEP_LABEL, Job
from hearth.api import duration
from hearth.objects import Key, Meta

_PART = re.compile(r"[0-9]{1,9}[dhms]")
_DURATION = re.compile(r"([0-9]{1,6}d)?([0-9]{1,7}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?")


def parse(text: str) -> timedelta | None:
    """None unless it is a duration such as 90s, 1h30m or 7d."""
    text = "".join(text.lower().split())
    return sum(map(duration, _PART.findall(text)), timedelta()) if text and _DURATION.fullmatch(text) else None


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
        limits = (parse(job.spec.ttl), None if seconds is None else timedelta(seconds=seconds))
        shortest = min((limit for limit in limits if limit is not None), default=None)
        return None if start is None or shortest is None else start + shortest
    except OverflowError:  # A time past the year 9999 never comes.
        return None
