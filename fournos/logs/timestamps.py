"""The timestamps that a kubelet puts before each line, and how they let a reader resume without a gap or a repeat."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime

from hearth.objects import timestamp

# In the archive, this stands in the place of the stamp of a line that says what is missing. No program can print one.
GAP = b"[gap] "
NEVER = datetime.min.replace(tzinfo=UTC)
_STAMP = re.compile(rb"(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d+)?(?:Z|[-+]\d\d:\d\d)) ")


def split_stamp(line: bytes) -> tuple[datetime, bytes]:
    """A kubelet's own complaints come without a stamp, and get NEVER."""
    match = _STAMP.match(line)
    return (datetime.fromisoformat(match[1].decode()), line[match.end() :]) if match else (NEVER, line)


def gap_line(why: str) -> bytes:
    return GAP + f"{why}\n".encode()


def rotated_away(until: datetime) -> str:
    return f"lines before {timestamp(until.astimezone(UTC))} may be missing, because the node no longer had them"


@dataclass(slots=True)
class LogCursor:
    """How far one container's log has been read: to this many lines since the first with the latest stamp."""

    stamp: datetime = NEVER
    lines: int = 0

    def advance(self, stamp: datetime) -> None:
        # stdout and stderr are stamped apart, so a line may be older than the one before it.
        self.stamp, self.lines = (stamp, 1) if stamp > self.stamp else (self.stamp, self.lines + 1)

    def unread(self) -> Callable[[datetime], bool]:
        """Tells, line by line, what is new in a reading that starts again from an earlier time."""
        end, again = (self.stamp, self.lines), LogCursor()

        def is_new(stamp: datetime) -> bool:
            again.advance(stamp)
            return (again.stamp, again.lines) > end

        return is_new
