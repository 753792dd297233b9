"""Answers that cannot be watched, and are read again when they are old."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Generic, TypeVar

from fournos.sdk.failure import CommandError
from fournos.views.liveness import old_reading
from fournos.web.errors import in_words
from hearth.kube.errors import KubeError

T = TypeVar("T")

FRESH_SECONDS = 5
PATIENCE_SECONDS = 1


class Recent(Generic[T]):
    """A hub that is slow or gone holds up no page: the last answer stands in, and `warnings` says so."""

    def __init__(self, what: str, read: Callable[[], Awaitable[T]]) -> None:
        self._what, self._read = what, read
        self._value: T | None = None
        self._read_at: datetime | None = None
        self._error: str | None = None
        self._fresh_until = 0.0
        self._reading: asyncio.Task[None] | None = None

    async def get(self) -> T | None:
        if not self._reading and time.monotonic() > self._fresh_until:
            self._reading = asyncio.create_task(self._refresh())
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._reading), PATIENCE_SECONDS)
        return self._value

    def warnings(self, now: datetime) -> list[str]:
        if self._read_at is None:
            return [f"{self._what} cannot be read: {self._error}"] if self._error else []
        if self._error or (self._reading and (now - self._read_at).total_seconds() > 3 * FRESH_SECONDS):
            return [old_reading(self._what, self._read_at, self._error or "they are being read again", now)]
        return []

    async def _refresh(self) -> None:
        try:
            self._value = await self._read()
            self._read_at, self._error = datetime.now(UTC), None
        except (CommandError, KubeError) as error:
            self._error = in_words(error)
        finally:
            self._reading, self._fresh_until = None, time.monotonic() + FRESH_SECONDS
