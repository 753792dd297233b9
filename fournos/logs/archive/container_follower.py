"""Reads one container's log from its start to its end, through whatever breaks on the way."""

import asyncio
import random
import time
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta

from fournos.logs import sources
from fournos.logs.archive.chunk_writer import ChunkWriter
from fournos.logs.archive.transcript import Transcript
from fournos.logs.archive.uploader import Uploader
from fournos.logs.pacing import Pacer, within
from fournos.logs.pod_log_source import PodLogSource
from fournos.logs.sources import LoggedContainer
from fournos.logs.timestamps import NEVER
from hearth.kube.errors import KubeError, TransientError, Unreachable
from hearth.objects import Json, timestamp

# Each open stream costs over half a MiB. The logs of further containers are polled.
MOST_FOLLOWED, MOST_POLLED = 400, 32
# A kubelet looks at the size of a log this often, and so rotates it no more often.
_ROTATION = timedelta(seconds=10)
_IDLE_SECONDS = {True: 300, False: 10}
# A stream that starts with this much, and is then silent for this long, may be stuck on a rotated file.
_BACKLOG_BYTES, _SILENCE_SECONDS = 2**20, 5
_LONGEST_PAUSE_SECONDS = 10
_TRIES_AFTER_THE_END = 5


@dataclass
class Readers:
    """What the followers of all attempts share."""

    uploader: Uploader
    pacer: Pacer = field(default_factory=Pacer)
    following: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_FOLLOWED))
    polling: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MOST_POLLED))


class ContainerFollower:
    def __init__(
        self, logged: LoggedContainer, pods: Callable[[], PodLogSource], readers: Readers, finished: asyncio.Event
    ) -> None:
        self._logged, self._pods, self._readers, self._finished = logged, pods, readers, finished
        # Whether its pod may go without a loss that waiting would prevent.
        self.is_open = asyncio.Event()
        self.wake = asyncio.Event()
        self._transcript: Transcript | None = None
        # Whether the last stream was ended by the kubelet, and did not break.
        self._is_drained = False

    async def run(self, writer: ChunkWriter, state: Json | None) -> bool:
        """`state` is the container's, as last seen. Returns whether the log was read to its end."""
        pause, tries = 0.2, 0
        while state and tries < _TRIES_AFTER_THE_END:
            if self._readers.uploader.is_full:  # The node keeps the rest, until it rotates the file.
                writer.flush()
                self.is_open.set()
                await asyncio.sleep(_LONGEST_PAUSE_SECONDS * random.uniform(0.1, 1))
                continue
            self.wake.clear()
            cursor_before = replace(writer.cursor)
            try:
                if await self._read(writer, state) and "terminated" in state:
                    self._is_drained = True
                    break
            except TransientError:
                self._is_drained = False  # An API server also ends a stream in order when the node dies.
            except KubeError:
                pass  # The container may have been removed.
            self.is_open.set()
            if self._is_drained or self._finished.is_set():
                writer.flush()
            # A stream also ends when a proxy tires of it, so only the pod tells whether there is more.
            before = state
            with suppress(KubeError):
                found = await self._pods().pods(name=self._logged.pod)
                state = sources.lasting_state(found[0], self._logged.container) if found else None
            has_read = writer.cursor != cursor_before
            tries = 0 if has_read else tries + self._finished.is_set()
            if state == before:
                pause = 0.2 if has_read else min(2 * pause, _LONGEST_PAUSE_SECONDS)
                await self._rest(pause)
        if self._transcript:
            self._transcript.finish()
        return self._is_drained

    async def _rest(self, seconds: float) -> None:
        if self._readers.following.locked() and not self._finished.is_set():
            seconds = _LONGEST_PAUSE_SECONDS
            self.is_open.clear()
        await within(seconds * random.uniform(0.5, 1), self.wake)

    async def _read(self, writer: ChunkWriter, state: Json) -> bool:
        """Returns whether it has had all that the node has."""
        readers, cursor = self._readers, writer.cursor
        follow = "terminated" not in state and not readers.following.locked()
        options = {"container": self._logged.container, "timestamps": "true", "follow": "true" * follow}
        if cursor.stamp != NEVER:
            options["sinceTime"] = timestamp(cursor.stamp.astimezone(UTC))
        async with readers.following if follow else readers.polling:
            pods, least_lag = self._pods(), timedelta.max - _ROTATION
            async with pods.client.stream(
                pods.log_path(self._logged.pod), options, idle=_IDLE_SECONDS[follow]
            ) as pieces:
                transcript = Transcript(writer, cursor.stamp if cursor.lines else _first_line_by(state))
                if follow:
                    self.is_open.set()
                async for piece in _until_stuck(pieces) if follow else pieces:
                    await readers.pacer.pace(len(piece))
                    stamp_before = cursor.stamp
                    transcript.feed(piece)
                    if not transcript.is_complaint:
                        self._transcript, self._is_drained = transcript, False
                    if readers.uploader.is_full:
                        return False
                    # To a reader that falls behind, a kubelet skips whole files without a word. A new reading tells.
                    if follow and cursor.stamp != stamp_before:
                        lag = datetime.now(UTC) - cursor.stamp
                        least_lag = min(least_lag, lag)
                        if lag > least_lag + _ROTATION:
                            return False
        if transcript.is_complaint:
            return False
        self._is_drained = follow
        return True


async def _until_stuck(pieces: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
    """A kubelet looks out for a rotation only once it has reached the file's end, and misses one before that."""
    received, has_paused = 0, False
    while True:
        asked = time.monotonic()
        try:
            async with asyncio.timeout(None if has_paused or received < _BACKLOG_BYTES else _SILENCE_SECONDS):
                piece = await anext(pieces)
        except StopAsyncIteration:
            return
        except TimeoutError:
            raise Unreachable("the log is silent after its backlog") from None
        received, has_paused = received + len(piece), has_paused or time.monotonic() - asked > _SILENCE_SECONDS
        yield piece


def _first_line_by(state: Json) -> datetime | None:
    """Nothing tells whether a file is a container's first. It is in doubt if both we and its first line are late."""
    started = (state.get("running") or state.get("terminated") or {}).get("startedAt")
    deadline = datetime.fromisoformat(started) + 3 * _ROTATION if started else None
    return deadline if deadline and datetime.now(UTC) > deadline else None
