"""What all writers to the archive share: a bound on their memory and their requests, and patience with an outage."""

import asyncio
import random
from collections.abc import Awaitable, Callable
from typing import TypeVar

from prometheus_client import CollectorRegistry, Counter, Gauge

from fournos.logs.archive.store import ArchiveUnavailable

T = TypeVar("T")

MOST_PENDING_BYTES = 64 * 2**20
_REQUESTS_AT_ONCE = 16
_LONGEST_PAUSE_SECONDS = 15


class Uploader:
    def __init__(self, registry: CollectorRegistry) -> None:
        self.pending_bytes = 0
        self.is_failing = False
        self.gaps = Counter(
            "fournos_log_archive_gaps", "Places where an archived log may lack lines.", registry=registry
        )
        self._errors = Counter("fournos_log_archive_errors", "Failed requests of the log archiver.", registry=registry)
        pending = Gauge("fournos_log_archive_pending_bytes", "Compressed output not yet archived.", registry=registry)
        pending.set_function(lambda: self.pending_bytes)
        self._turns = asyncio.Semaphore(_REQUESTS_AT_ONCE)

    @property
    def is_full(self) -> bool:
        return self.pending_bytes >= MOST_PENDING_BYTES

    async def until_done(self, request: Callable[[], Awaitable[T]]) -> T:
        """It keeps its turn while it waits, so that an archive that is down is asked by a few and not by all."""
        pause = 0.5
        async with self._turns:
            while True:
                try:
                    answer = await request()
                except ArchiveUnavailable:
                    self.is_failing = True
                    self._errors.inc()
                else:
                    self.is_failing = False
                    return answer
                await asyncio.sleep(pause * random.uniform(0.5, 1))
                pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
