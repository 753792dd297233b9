"""How long a job is kept after its end."""

import re
from datetime import datetime, timedelta

from fournos.api import Job
from hearth.api import duration

_PART = re.compile(r"[0-9]{1,9}[dhms]")
_DURATION = re.compile(r"([0-9]{1,6}d)?([0-9]{1,7}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?")


def parse(text: str) -> timedelta | None:
    """None unless it is a duration such as 90s, 1h30m or 7d."""
    text = "".join(text.lower().split())
    return sum(map(duration, _PART.findall(text)), timedelta()) if text and _DURATION.fullmatch(text) else None


def expiry(job: Job) -> datetime | None:
    """When a job that has ended is deleted. Of `ttl` and `ttlSecondsAfterFinished`, the shorter counts."""
    seconds = job.spec.ttl_seconds_after_finished
    limits = (parse(job.spec.ttl), None if seconds is None else timedelta(seconds=seconds))
    shortest = min((limit for limit in limits if limit is not None), default=None)
    return None if shortest is None else (job.status.completion_time or job.meta.created) + shortest
