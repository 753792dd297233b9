"""Reads the daemon's Lease, so that nobody takes what a dead daemon has left for the present."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from datetime import UTC, datetime

from fournos.config.environment import LEASE
from fournos.views.liveness import silence_warning, silent_since
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError
from hearth.kube.resources import LEASES
from hearth.kueue import FLAVORS, HEARTH_LABEL
from hearth.objects import Json

INTERVAL_SECONDS = 3
_TIMEOUT_SECONDS = 2


class Heartbeat:
    def __init__(self, client: Client, namespace: str, warn: Callable[[str], None]) -> None:
        # None while the daemon runs, and when there is no Lease that the user may read.
        self.silent_since: datetime | None = None
        self._client, self.namespace, self._warn = client, namespace, warn
        self._handlers: list[Callable[[], None]] = []
        self._next_check = 0.0

    def on_change(self, handler: Callable[[], None]) -> None:
        self._handlers.append(handler)

    async def check(self) -> None:
        """Warns once for each outage. A hub that fails is left for the caller's own request to report."""
        if time.monotonic() < self._next_check:
            return
        self._next_check = time.monotonic() + INTERVAL_SECONDS
        with suppress(KubeError, TimeoutError):
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                lease = await self._lease()
            self._note(silent_since(lease, datetime.now(UTC)))

    @asynccontextmanager
    async def watched(self) -> AsyncIterator[None]:
        async def keep_checking() -> None:
            while True:
                await asyncio.sleep(INTERVAL_SECONDS)
                await self.check()

        await self.check()
        task = asyncio.create_task(keep_checking())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])

    async def _lease(self) -> Json | None:
        with suppress(Forbidden):
            if found := await self._client.find(LEASES, LEASE, self.namespace):
                return found
        # Someone who only works with jobs need not know the clusters' namespace. The flavors name it.
        flavors = await self._client.list(FLAVORS, labels=HEARTH_LABEL)
        named = {flavor["metadata"]["labels"][HEARTH_LABEL] for flavor in flavors}
        if len(named) != 1 or self.namespace in named:
            return None
        [self.namespace] = named
        return await self._client.find(LEASES, LEASE, self.namespace)

    def _note(self, since: datetime | None) -> None:
        before, self.silent_since = self.silent_since, since
        if since != before:
            self._warn(silence_warning(since, datetime.now(UTC)) if since else "the daemon is running again")
            for handler in self._handlers:
                handler()
