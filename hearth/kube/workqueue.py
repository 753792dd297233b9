"""Keys that wait for a worker: each at most once, never with two workers, the lowest rank first."""

import asyncio
import heapq
import itertools
import random
from collections.abc import Hashable
from typing import Any, Generic, TypeVar

SortKey = tuple[Any, ...]
URGENT: SortKey = ()


K = TypeVar("K", bound=Hashable)


class WorkQueue(Generic[K]):
    def __init__(self, *, first_backoff: float = 0.05, max_backoff: float = 15) -> None:
        self._first_backoff = first_backoff
        self._max_backoff = max_backoff
        self._heap: list[tuple[SortKey, int, K]] = []
        self._waiting: dict[K, SortKey] = {}
        self._active: set[K] = set()
        self._timers: dict[K, asyncio.TimerHandle] = {}
        self._failures: dict[K, int] = {}
        self._arrivals = itertools.count()
        self._filled = asyncio.Event()

    def __len__(self) -> int:
        return len(self._waiting)

    def add(self, key: K, rank: SortKey = URGENT) -> None:
        if key not in self._waiting or rank < self._waiting[key]:
            self._waiting[key] = rank
            self._offer(key)

    def add_after(self, key: K, seconds: float) -> None:
        """Add the key later. Of two such calls the earlier wins."""
        loop = asyncio.get_running_loop()
        when = loop.time() + seconds
        if key in self._timers and self._timers[key].when() <= when:
            return
        self._cancel_timer(key)
        self._timers[key] = loop.call_at(when, self.add, key)

    def retry(self, key: K) -> None:
        """Add the key after a pause that doubles with each failure in a row."""
        failures = self._failures[key] = self._failures.get(key, 0) + 1
        pause = min(self._first_backoff * 2 ** min(failures - 1, 20), self._max_backoff)
        self.add_after(key, pause * random.uniform(0.75, 1))

    def succeeded(self, key: K) -> None:
        self._failures.pop(key, None)

    async def get(self) -> K:
        """The next key. It is not handed out again before `done`, and its timer is dropped: the work sets the next."""
        while True:
            while self._heap:
                rank, _, key = heapq.heappop(self._heap)
                if self._waiting.get(key) == rank and key not in self._active:
                    del self._waiting[key]
                    self._active.add(key)
                    self._cancel_timer(key)
                    return key
            self._filled.clear()
            await self._filled.wait()

    def done(self, key: K) -> None:
        self._active.discard(key)
        if key in self._waiting:
            self._offer(key)

    def _offer(self, key: K) -> None:
        if key not in self._active:
            heapq.heappush(self._heap, (self._waiting[key], next(self._arrivals), key))
            self._filled.set()

    def _cancel_timer(self, key: K) -> None:
        if timer := self._timers.pop(key, None):
            timer.cancel()
