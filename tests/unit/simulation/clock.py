"""Simulated time: whenever nothing is ready to run, the event loop jumps to its next timer."""

import asyncio
import selectors
from datetime import UTC, datetime, timedelta

from hearth.objects import timestamp

EPOCH = datetime(2030, 1, 1, tzinfo=UTC)
MAX_TURNS_AT_ONE_MOMENT = 5000


class _Jumps(selectors.SelectSelector):
    elapsed, turns = 0.0, 0

    def select(self, timeout=None):
        self.elapsed += timeout
        self.turns = 0 if timeout else self.turns + 1
        assert self.turns < MAX_TURNS_AT_ONE_MOMENT, "something spins, and lets no time pass"
        return []


class SimulatedLoop(asyncio.SelectorEventLoop):
    def __init__(self):
        self._jumps = _Jumps()
        super().__init__(self._jumps)

    def time(self):
        return self._jumps.elapsed


class Clock:
    """One machine's clock."""

    def __init__(self, loop, skew=0):
        self.loop, self.skew = loop, skew

    def now(self, _=UTC):
        return EPOCH + timedelta(seconds=self.loop.time() + self.skew)

    def stamp(self, after=0):
        return timestamp(self.now() + timedelta(seconds=after))


class Soon:
    """Calling it runs `work` after a delay, once for any number of calls meanwhile."""

    def __init__(self, loop, delay, work):
        self._loop, self._delay, self._work, self._is_due = loop, delay, work, False

    def __call__(self, *_):
        if not self._is_due:
            self._is_due = True
            self._loop.call_later(self._delay, self._run)

    def _run(self):
        self._is_due = False
        self._work()
