"""How the readers of logs, and sessions, keep out of the way of the rest of the daemon."""

import asyncio
from contextlib import suppress

# How long the removal of an attempt's pods may wait for their logs to be opened.
HEAD_START_SECONDS = 1
_BYTES_PER_SECOND = 8 * 2**20
_LEAST_PAUSE_SECONDS = 0.05


class Pacer:
    """All readers that share one get only a bounded share of the event loop."""

    def __init__(self) -> None:
        self._busy_until = 0.0

    async def pace(self, size: int) -> None:
        """For each piece of a log."""
        await asyncio.sleep(max(self.reserve(size), _LEAST_PAUSE_SECONDS))

    def reserve(self, size: int) -> float:
        """Returns the seconds until these bytes have had their turn."""
        now = asyncio.get_running_loop().time()
        self._busy_until = max(self._busy_until, now) + size / _BYTES_PER_SECOND
        return self._busy_until - now


async def within(seconds: float | None, event: asyncio.Event) -> bool:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()
