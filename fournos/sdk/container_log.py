"""One container's log, pieced together from the archive, its pod and the end that the hub has kept."""

from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from io import BytesIO
from typing import NamedTuple

from fournos.logs.pod_log_source import PodLogSource
from fournos.logs.sources import LoggedContainer
from fournos.logs.tails import Tail
from fournos.logs.timestamps import GAP, NEVER, LogCursor, rotated_away, split_stamp
from fournos.sdk.pods import ServedLogSource
from hearth.kube.errors import KubeError, TransientError
from hearth.objects import timestamp

_IDLE_SECONDS = 30


class Entry(NamedTuple):
    stamp: datetime
    raw: bytes
    # Then `raw` says what is missing here.
    is_gap: bool = False


@dataclass(frozen=True)
class Origins:
    """Where a log is to be had."""

    archive: bool = False
    pod: bool = False
    kept: Tail | None = None
    # The pod is followed next, so the archive need not have the end.
    is_followed: bool = False


@dataclass(eq=False)
class ContainerLog:
    """It remembers how far it has been read, so each reading goes on where the last has stopped."""

    source: LoggedContainer
    log_source: PodLogSource | ServedLogSource
    since: datetime | None
    tail: int | None
    on_kept: Callable[[Tail], Awaitable[None]]
    # Whether any origin has answered, if only that nothing was printed.
    was_read: bool = False
    problem: KubeError | None = None
    _position: LogCursor = field(default_factory=LogCursor)

    async def read(self, origins: Origins) -> AsyncIterator[Entry]:
        """What there is now. `problem` then says why the pod gave no more."""
        if self.tail is None or self._position.lines:
            async for entry in self._from_all(origins, self._position):
                yield entry
            return
        for entry in deque([each async for each in self._from_all(origins, replace(self._position))], self.tail):
            yield entry
            if not entry.is_gap:
                self._position.advance(entry.stamp)

    def follow(self) -> AsyncIterator[Entry]:
        """From the pod, until its stream ends. Raises KubeError."""
        return self._request(self._position, {"follow": "true"})

    async def _from_all(self, origins: Origins, cursor: LogCursor) -> AsyncIterator[Entry]:
        self.problem, missing_end = None, None
        if origins.archive:
            try:
                async for entry in self._persistently(cursor, {"archived": "true"}):
                    if entry.is_gap and entry.stamp == NEVER:
                        missing_end = entry._replace(stamp=cursor.stamp)
                    else:
                        yield entry
            except KubeError as error:
                yield Entry(cursor.stamp, f"lines may be missing here: {error}".encode(), is_gap=True)
            else:
                # A kubelet can end a stream in order, and yet have left out all that came after a rotation.
                if not missing_end and not (origins.kept and _goes_past(origins.kept, cursor)):
                    return
        if origins.pod:
            try:
                async for entry in self._persistently(cursor, {}):
                    yield entry
                missing_end = None
            except KubeError as error:
                self.problem = error
        if missing_end and not origins.is_followed:
            yield missing_end
        if origins.kept:
            async for entry in self._from_hub(origins.kept, cursor):
                yield entry

    async def _from_hub(self, kept: Tail, cursor: LogCursor) -> AsyncIterator[Entry]:
        self.was_read, is_new = True, cursor.unread()
        entries = (Entry(*split_stamp(line)) for line in BytesIO(kept.text.encode()))
        unread = [each for each in entries if is_new(each.stamp) and self._is_recent(each.stamp)]
        if unread and self.tail != 0:
            await self.on_kept(kept)
        for entry in unread:
            yield entry
            cursor.advance(entry.stamp)

    async def _persistently(self, cursor: LogCursor, options: dict[str, str]) -> AsyncIterator[Entry]:
        """The hub drops a reader that pauses for long, as a pager does."""
        while True:
            before = replace(cursor)
            try:
                async for entry in self._request(cursor, options):
                    yield entry
                return
            except TransientError:
                if cursor == before:
                    raise

    async def _request(self, cursor: LogCursor, options: dict[str, str]) -> AsyncIterator[Entry]:
        """A gap after the last line has the stamp NEVER."""
        options = options | {"container": self.source.container, "timestamps": "true"}
        if (since := self.since if cursor.stamp == NEVER else cursor.stamp) is not None:
            options["sinceTime"] = timestamp(since.astimezone(UTC))
        if self.tail is not None and not self._position.lines:
            options["tailLines"] = str(self.tail)
        # A pod that is read again begins with a line that is known, unless its file has been rotated.
        expected_by = None if cursor.stamp == NEVER or "archived" in options else cursor.stamp
        is_new, gap = cursor.unread(), b""
        idle = None if "follow" in options else _IDLE_SECONDS
        async with aclosing(self.log_source.lines(self.source.pod, options, idle)) as lines:
            async for line in lines:
                if line.startswith(GAP):
                    gap = gap or line.removeprefix(GAP).rstrip()
                    continue
                stamp, raw = split_stamp(line)
                if expected_by and stamp > expected_by:
                    gap = rotated_away(stamp).encode()
                if is_new(stamp) and self._is_recent(stamp):
                    if gap:
                        yield Entry(stamp, gap, is_gap=True)
                    self.was_read = True
                    yield Entry(stamp, raw)
                    cursor.advance(stamp)
                expected_by, gap = None, b""
        self.was_read = True
        if gap:
            yield Entry(NEVER, gap, is_gap=True)

    def _is_recent(self, stamp: datetime) -> bool:
        return self.since is None or stamp == NEVER or stamp >= self.since


def _goes_past(kept: Tail, cursor: LogCursor) -> bool:
    return any(split_stamp(line)[0] > cursor.stamp for line in BytesIO(kept.text.encode()))
