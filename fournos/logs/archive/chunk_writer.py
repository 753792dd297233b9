"""Gathers one container's lines into chunks, and stores those in order. Adding a line never waits."""

import asyncio
import random
import zlib
from collections import deque
from dataclasses import replace
from functools import partial

from fournos.logs.archive.store import AttemptArchive, Chunk
from fournos.logs.archive.uploader import Uploader
from fournos.logs.pacing import within
from fournos.logs.sources import ArchivedLog
from fournos.logs.timestamps import LogCursor, gap_line
from hearth.redaction import without_own_tokens

CHUNK_BYTES = 2**20
# gzip with a small window, whose state takes 64 KiB for each open log and not 256.
_new_compressor = partial(zlib.compressobj, level=3, wbits=16 + 13, memLevel=6)


class ChunkWriter:
    def __init__(self, archive: AttemptArchive, log: ArchivedLog, uploader: Uploader, after: Chunk | None) -> None:
        self._archive, self._log, self._uploader = archive, log, uploader
        # Whoever adds lines advances it first.
        self.cursor = replace(after.cursor) if after else LogCursor()
        self._first = self._end = after.end if after else 0
        self._compressor, self._open, self._open_size = _new_compressor(), bytearray(), 0
        self._sealed: deque[tuple[Chunk, bytes]] = deque()
        self._is_due, self._is_closed = asyncio.Event(), False

    def add(self, lines: list[bytes]) -> None:
        text = without_own_tokens(b"".join(lines))
        self._keep(self._compressor.compress(text))
        self._end += len(lines)
        self._open_size += len(text)
        if self._open_size >= CHUNK_BYTES:
            self.flush()

    def add_gap(self, why: str) -> None:
        self._uploader.gaps.inc()
        self.add([gap_line(why)])

    def flush(self, *, is_last: bool = False) -> None:
        if self._end > self._first or is_last:
            self._keep(self._compressor.flush())
            self._sealed.append((Chunk(self._first, self._end, replace(self.cursor), is_last), bytes(self._open)))
            self._first, self._compressor, self._open, self._open_size = self._end, _new_compressor(), bytearray(), 0
        self._is_due.set()

    def close(self, *, is_whole: bool) -> None:
        self._uploader.gaps.inc(not is_whole)
        self.flush(is_last=is_whole)
        self._is_closed = True

    async def run(self, interval: float) -> None:
        """Returns once it is closed and all is stored."""
        try:
            while self._sealed or not self._is_closed:
                # At random, or the pods of a gang would all write at once.
                if not await within(interval * random.uniform(0.5, 1), self._is_due):
                    self.flush()
                self._is_due.clear()
                while self._sealed:
                    await self._uploader.until_done(partial(self._archive.put, self._log, *self._sealed[0]))
                    self._uploader.pending_bytes -= len(self._sealed.popleft()[1])
        finally:
            self._uploader.pending_bytes -= len(self._open) + sum(len(gzipped) for _, gzipped in self._sealed)

    async def save(self) -> None:
        """One last try, for a daemon that stops."""
        self.flush()
        for chunk, gzipped in self._sealed:
            await self._archive.put(self._log, chunk, gzipped)

    def _keep(self, compressed: bytes) -> None:
        self._open += compressed
        self._uploader.pending_bytes += len(compressed)
