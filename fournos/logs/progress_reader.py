"""Looks for progress in the logs of an attempt's pods, and keeps nothing of them but times."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime, timedelta
from math import ceil

from fournos.api import CONTAINERS_ANNOTATION, Role, patterns
from fournos.logs import sources
from fournos.logs.log_clients import TIMEOUT_SECONDS
from fournos.logs.pod_log_source import PodLogSource
from fournos.logs.sources import LoggedContainer
from fournos.logs.timestamps import NEVER, split_stamp
from hearth.kube.errors import KubeError, Unreachable
from hearth.objects import Json, dig, timestamp

_SAMPLED_LINES = 50
_SAMPLE_BYTES = 256 * 2**10
_SEARCH_BYTES = 2 * 256 * 2**20  # In all pods together, each of which is read twice.
_LONGEST_LINE = 64 * 2**10
_STAMP_BYTES = 64
_READ_SECONDS = 60


@dataclass(slots=True)
class Reading:
    """What was read of one log. The times are by its node's clock, and NEVER for text that came without one."""

    first_line: datetime | None = None
    progress: datetime | None = None
    # What was printed before this time has been rotated away, if anything was.
    gap_until: datetime | None = None
    is_cut: bool = False


@dataclass
class ProgressReader:
    """For one look at one attempt. Every method raises KubeError or TimeoutError if a log cannot be read."""

    place: PodLogSource
    pattern: str
    turns: asyncio.Semaphore
    pace: Callable[[int], Awaitable[None]]
    _bytes_read: int = 0

    async def launcher(self) -> LoggedContainer | None:
        async with self.turns:
            return next(iter(_programs(await self.place.pods(Role.LAUNCHER, cached=True))), None)

    async def programs(self) -> dict[LoggedContainer, datetime | None]:
        """Each with its start, by its node's clock."""
        async with self.turns:
            pods = await self.place.pods()
        if not (pods and all(_programs([pod]) for pod in pods)):
            raise Unreachable("a pod does not show its program")
        return _programs(pods)

    async def sample(self, source: LoggedContainer) -> Reading:
        """Cheap, and may miss a matching line among many others."""
        return await self._read(source, {"tailLines": _SAMPLED_LINES if self.pattern else 1}, _SAMPLE_BYTES)

    async def search(self, source: LoggedContainer, last: timedelta) -> Reading:
        """The kubelet counts `sinceSeconds` by its clock, right or wrong. That misses lines only after a jump."""
        window = {"sinceSeconds": ceil(last.total_seconds())}
        reading = await self._read(source, window if self.pattern else window | {"tailLines": 1}, _SEARCH_BYTES)
        if reading.first_line and not reading.progress:
            oldest = (await self._read(source, {"limitBytes": _STAMP_BYTES}, _SEARCH_BYTES)).first_line or NEVER
            if oldest == NEVER or oldest >= reading.first_line:
                reading.gap_until = oldest
        return reading

    async def search_by_stamp(self, source: LoggedContainer, since: datetime) -> Reading:
        """Whatever the node's clock says now. It may find older progress, and has a first line if the log has any."""
        reading = await self._read(source, {"tailLines": 1}, _SEARCH_BYTES)
        if self.pattern and reading.first_line and not reading.progress:
            rest = await self._read(source, {"sinceTime": timestamp(since)}, _SEARCH_BYTES)
            reading.progress, reading.is_cut = rest.progress, rest.is_cut
        return reading

    async def _read(self, source: LoggedContainer, options: Json, most_bytes: int) -> Reading:
        reading, rest, is_empty = Reading(), b"", True
        path, query = self.place.log_path(source.pod), options | {"container": source.container, "timestamps": "true"}
        async with (
            self.turns,
            asyncio.timeout(_READ_SECONDS),
            self.place.client.stream(path, query, idle=TIMEOUT_SECONDS) as chunks,
        ):
            async for chunk in chunks:
                *lines, rest = (rest + chunk).split(b"\n")
                if len(rest) > _LONGEST_LINE:
                    lines, rest = [*lines, rest], b""
                await self._take(reading, lines)
                self._bytes_read, is_empty = self._bytes_read + len(chunk), False
                if self._bytes_read > most_bytes:
                    reading.is_cut = True
                    return reading
                if self.pattern:
                    await self.pace(len(chunk))
        # A progress bar is served in pieces of 16 KiB, with no newline.
        await self._take(reading, [rest] if rest else [])
        if not (is_empty or reading.first_line or reading.progress):
            raise KubeError("the kubelet has sent a complaint, and no log")
        return reading

    async def _take(self, reading: Reading, lines: list[bytes]) -> None:
        stamped = [split_stamp(line) for line in lines]
        times = [time for time, _ in stamped if time != NEVER]
        reading.first_line = reading.first_line or next(iter(times), None)
        if not self.pattern:
            reading.progress = times[-1] if times else reading.progress
        elif stamped:
            # Linear time can still be long. RE2 lets go of the interpreter's lock meanwhile.
            index = await asyncio.to_thread(patterns.last_match, self.pattern, [text for _, text in stamped])
            reading.progress = reading.progress if index is None else stamped[index][0]


def _programs(pods: list[Json]) -> dict[LoggedContainer, datetime | None]:
    """The containers whose exits decide the result: no sidecar, and no set-up step."""
    return {
        LoggedContainer(pod["metadata"]["name"], name): _start(state)
        for pod in pods
        for name in (dig(pod, "metadata", "annotations", CONTAINERS_ANNOTATION) or "").split(",")
        if (state := sources.states(pod).get(name, {})).keys() & {"running", "terminated"}
    }


def _start(state: Json) -> datetime | None:
    stamp = dig(state, "running", "startedAt") or dig(state, "terminated", "startedAt")
    return datetime.fromisoformat(stamp) if stamp else None
