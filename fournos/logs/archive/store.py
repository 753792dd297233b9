"""The archive's objects and their keys. No object is ever deleted here: that is left to the bucket's own rules."""

import asyncio
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Self

import obstore
import structlog
from obstore.exceptions import BaseError
from obstore.store import ObjectStore, from_url
from pydantic import TypeAdapter

from fournos.api import Attempt, Job
from fournos.config.environment import StartupError
from fournos.logs.sources import ArchivedLog
from fournos.logs.timestamps import NEVER, LogCursor
from hearth.kube.errors import ServerError
from hearth.redaction import redact_text

log = structlog.get_logger()

_INDEX = TypeAdapter(list[ArchivedLog])
_CHUNK_NAME = re.compile(r"/(\d{12})-(\d{12})-(\d{1,17})-(\d{1,12})(-last)?\.log\.gz$")
_EPOCH, _MICROSECOND = datetime.fromtimestamp(0, UTC), timedelta(microseconds=1)
# A reader waits for the index, and gives up on the hub after 10 s.
_INDEX_SECONDS, _CHUNK_SECONDS, _LIST_SECONDS = 5, 25, 120


class ArchiveUnavailable(ServerError):
    """Users see the message, so the store's own words go only to the daemon's log."""


@dataclass(frozen=True)
class Chunk:
    """The lines of a log from number `first` to just before `end`. Its name is all that a new leader needs."""

    first: int
    end: int
    cursor: LogCursor
    is_last: bool = False
    # Of its object, once it has been listed.
    size: int = field(default=0, compare=False)

    @property
    def name(self) -> str:
        stamp = max((self.cursor.stamp - _EPOCH) // _MICROSECOND, 0)
        return f"{self.first:012}-{self.end:012}-{stamp}-{self.cursor.lines}{'-last' * self.is_last}.log.gz"

    @classmethod
    def parse(cls, key: str, size: int) -> Self | None:
        if not (match := _CHUNK_NAME.search(key)):
            return None
        first, end, stamp, lines = map(int, match.groups()[:4])
        cursor = LogCursor(_EPOCH + stamp * _MICROSECOND if stamp else NEVER, lines)
        return cls(first, end, cursor, bool(match[5]), size)


def connect(url: str) -> ObjectStore | None:
    """Credentials come from the environment, as each cloud's own tools take them. Nothing is asked of it yet."""
    try:
        return from_url(url, retry_config={"max_retries": 2}) if url else None
    except (BaseError, ValueError) as error:
        raise StartupError(f"FOURNOS_LOGS_ARCHIVE={url!r}: {_in_brief(error)}") from None


class AttemptArchive:
    """One attempt's objects. Every method raises ArchiveUnavailable."""

    def __init__(self, store: ObjectStore, job: Job, attempt: Attempt) -> None:
        self._store = store
        self._prefix = f"{job.meta.namespace}/{job.meta.uid}/{attempt.number:06}-{attempt.uid}"

    async def index(self) -> list[ArchivedLog]:
        async with _asking(_INDEX_SECONDS):
            return _INDEX.validate_json(await self._get(f"{self._prefix}/index.json") or b"[]")

    async def put_index(self, logs: list[ArchivedLog]) -> None:
        await self._put(f"{self._prefix}/index.json", _INDEX.dump_json(logs, by_alias=True))

    async def chunks(self, of: ArchivedLog) -> list[Chunk]:
        """In the order of their lines. Two overlap if a leader's last write arrived after its successor had begun."""
        async with _asking(_LIST_SECONDS):
            pages = obstore.list(self._store, self._folder(of), chunk_size=1000)
            found = [Chunk.parse(each["path"], each["size"]) async for page in pages for each in page]
        return sorted(filter(None, found), key=lambda chunk: (chunk.end, chunk.is_last))

    async def last_chunk(self, of: ArchivedLog) -> Chunk | None:
        return next(reversed(await self.chunks(of)), None)

    async def get(self, of: ArchivedLog, chunk: Chunk) -> bytes | None:
        async with _asking(_CHUNK_SECONDS):
            return await self._get(self._folder(of) + chunk.name)

    async def put(self, of: ArchivedLog, chunk: Chunk, gzipped: bytes) -> None:
        await self._put(self._folder(of) + chunk.name, gzipped)

    def _folder(self, of: ArchivedLog) -> str:
        return f"{self._prefix}/{of.pod}/{of.container}/"

    async def _get(self, key: str) -> bytes | None:
        try:
            return bytes(await (await obstore.get_async(self._store, key)).bytes_async())
        except FileNotFoundError:
            return None

    async def _put(self, key: str, content: bytes) -> None:
        async with _asking(_CHUNK_SECONDS):
            await obstore.put_async(self._store, key, content, use_multipart=False)


@asynccontextmanager
async def _asking(seconds: float) -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(seconds):
            yield
    except (BaseError, OSError, ValueError) as error:
        log.warning("a request to the log archive has failed", error=_in_brief(error) or f"no answer in {seconds} s")
        raise ArchiveUnavailable("the log archive is unavailable") from None


def _in_brief(error: Exception) -> str:
    """An address in it may have a signature as its query."""
    return redact_text(re.sub(r"\?\S+", "", " ".join(str(error).partition("Debug source")[0].split())))[:500]
