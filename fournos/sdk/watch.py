"""Waiting for objects to change, without polling."""

import asyncio
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, Self

from fournos.sdk.failure import CommandError, Exit
from hearth.api import duration
from hearth.kube.errors import TransientError
from hearth.kube.informer import BaseInformer


class Watch:
    """Runs informers. Once they have listed, it sits out a lost connection, and says so."""

    def __init__(self, informers: Sequence[BaseInformer[Any, Any]], warn: Callable[[str], None]) -> None:
        self._informers, self._warn = informers, warn
        self._changed = asyncio.Event()
        self._tasks: list[asyncio.Task[None]] = []
        for informer in informers:
            informer.on_change(lambda *_: self._changed.set())
            informer.on_state(partial(self._state_changed, informer))

    async def __aenter__(self) -> Self:
        self._tasks = [asyncio.create_task(informer.run()) for informer in self._informers]
        for task in self._tasks:
            task.add_done_callback(lambda _: self._changed.set())
        try:
            await self.until(lambda: all(informer.synced.is_set() for informer in self._informers))
        except BaseException:
            await self.__aexit__()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.wait(self._tasks)

    async def until(self, holds: Callable[[], object], timeout: str | None = None, otherwise: str = "") -> None:
        try:
            async with asyncio.timeout(duration(timeout).total_seconds() if timeout else None):
                while not holds():
                    self._raise_what_lasts()
                    self._changed.clear()
                    await self._changed.wait()
        except TimeoutError:
            raise CommandError(f"gave up after {timeout}: {otherwise}", Exit.TIMEOUT) from None

    def _raise_what_lasts(self) -> None:
        for informer, task in zip(self._informers, self._tasks, strict=True):
            if task.done():
                task.result()  # A handler has failed, as when the pipe that it prints to is closed.
            if informer.error and not _may_pass(informer):
                raise informer.error

    def _state_changed(self, informer: BaseInformer[Any, Any]) -> None:
        if _may_pass(informer):
            self._warn(f"{informer.error}; trying again")
        self._changed.set()


def _may_pass(informer: BaseInformer[Any, Any]) -> bool:
    return informer.synced.is_set() and isinstance(informer.error, TransientError)
