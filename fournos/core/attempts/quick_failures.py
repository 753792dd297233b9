"""Failures that come soon after the start, one after another. They are what a crash loop looks like."""

from collections.abc import Callable
from datetime import timedelta
from itertools import takewhile

from fournos.api import Attempt, Cause
from fournos.core.snapshot import Snapshot

# As for a batch Job, whose first delay is 10 s and whose longest is 6 minutes.
LONGEST_DELAY_FACTOR = 36
CRASHES = (Cause.PROGRAM_FAILED, Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR, Cause.HUNG)


def in_a_row(s: Snapshot, counts: Callable[[Attempt], bool]) -> list[Attempt]:
    """The latest attempts that made their last progress soon after their start, back to one that does not count."""
    begun = (each for each in reversed(s.status.attempts_since_retry) if not each.could_not_start)
    return list(takewhile(lambda each: counts(each) and each.is_quick(s.now), begun))


def restart_delay(s: Snapshot) -> timedelta | None:
    count = len(in_a_row(s, lambda each: each.cause in CRASHES))
    return s.timeouts.restart_delay * min(1 << (count - 2), LONGEST_DELAY_FACTOR) if count > 1 else None
