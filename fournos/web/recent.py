"""Answers that cannot be watched, and are read again when they are old."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Generic, TypeVar

from fournos.hub.failure import Failure
from hearth.kube.errors import KubeError

T = TypeVar("T")

FRESH_SECONDS = 5
PATIENCE_SECONDS = 1


class Recent(Generic[T]):
    """A hub that is slow or gone holds up no page: the last answer stands in."""

    def __init__(self, read: Callable[[], Awaitable[T]]) -> None:
        self.error: str | None = None
        self._read = read
        self._value: T | None = None
        self._fresh_until = 0.0
        self._reading: asyncio.Task[None] | None = None

    async def get(self) -> T | None:
        if not self._reading and time.monotonic() > self._fresh_until:
            self._reading = asyncio.create_task(self._refresh())
            with suppress(TimeoutError):
                await asyncio.wait_for(asyncio.shield(self._reading), PATIENCE_SECONDS)
        return self._value

    async def _refresh(self) -> None:
        try:
            self._value, self.error = await self._read(), None
        except (Failure, KubeError) as error:
            self.error = str(error)
        finally:
            self._reading, self._fresh_until = None, time.monotonic() + FRESH_SECONDS
