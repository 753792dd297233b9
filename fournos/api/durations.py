"""Durations as a job's `ttl` states them."""

import re
from datetime import timedelta

from hearth.api import duration

_PART = re.compile(r"[0-9]{1,9}[dhms]")
_DURATION = re.compile(r"([0-9]{1,6}d)?([0-9]{1,7}h)?([0-9]{1,8}m)?([0-9]{1,9}s)?")


def parse(text: str) -> timedelta | None:
    """None unless it is a duration such as 90s, 1h30m or 7d."""
    text = "".join(text.lower().split())
    return sum(map(duration, _PART.findall(text)), timedelta()) if text and _DURATION.fullmatch(text) else None
