"""Failures that come soon after the start, one after another. They are what a crash loop looks like."""

from collections.abc import Collection
from datetime import timedelta
from itertools import takewhile

from fournos.api import Attempt, Cause
from fournos.core.snapshot import Snapshot

QUICK = timedelta(minutes=10)
# As for a batch Job, whose first delay is 10 s and whose longest is 6 minutes.
LONGEST_DELAY_FACTOR = 36
CRASHES = (Cause.PROGRAM_FAILED, Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR, Cause.HUNG)


def in_a_row(s: Snapshot, causes: Collection[Cause]) -> list[Attempt]:
    """The latest attempts that made their last progress soon after their start, and ended of these causes."""

    def is_quick(attempt: Attempt) -> bool:
        start = attempt.started_at or attempt.launched_at or s.now
        return attempt.cause in causes and (attempt.last_progress_at or attempt.ending_at or s.now) - start < QUICK

    return list(takewhile(is_quick, (each for each in reversed(s.status.attempts) if not each.could_not_start)))


def restart_delay(s: Snapshot) -> timedelta | None:
    count = len(in_a_row(s, CRASHES))
    return s.timeouts.restart_delay * min(1 << (count - 2), LONGEST_DELAY_FACTOR) if count > 1 else None
