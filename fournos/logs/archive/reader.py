"""Reads one container's log back from its chunks, and says where lines are missing."""

import asyncio
import gzip
import zlib
from collections.abc import AsyncGenerator, Iterator
from datetime import datetime
from io import BytesIO

from fournos.logs.archive.store import AttemptArchive, Chunk
from fournos.logs.sources import ArchivedLog
from fournos.logs.timestamps import gap_line

# What one reader fetches ahead, and holds for as long as its user is slow.
_CHUNKS_AT_ONCE, _BYTES_AT_ONCE = 16, 256 * 2**10
_PIECE_BYTES = 256 * 2**10


async def read(archive: AttemptArchive, log: ArchivedLog, since: datetime, tail: int | None) -> AsyncGenerator[bytes]:
    """Stamped lines and gap lines. It begins with the whole chunk that holds `since`."""
    chunks = await archive.chunks(log)
    position = max((chunk.end for chunk in chunks if chunk.cursor.stamp < since), default=0)
    if chunks and tail is not None:
        position = max(position, chunks[-1].end - tail)
    wanted, piece = [chunk for chunk in chunks if chunk.end > position], b""
    for batch in _batches(wanted):
        for chunk, gzipped in zip(batch, await asyncio.gather(*(archive.get(log, c) for c in batch)), strict=True):
            text = await asyncio.to_thread(_text, gzipped, max(position - chunk.first, 0))
            if text is None:
                continue
            if chunk.first > position:
                piece += _lost(chunk.first - position)
            piece += text
            position = chunk.end
            if len(piece) >= _PIECE_BYTES:
                yield piece
                piece = b""
        if piece:
            yield piece
            piece = b""
    if chunks and position < chunks[-1].end:
        yield _lost(chunks[-1].end - position)
    elif not (chunks and chunks[-1].is_last):
        yield gap_line("the archive does not have the end of this log, so later lines may be missing")


def _batches(chunks: list[Chunk]) -> Iterator[list[Chunk]]:
    batch: list[Chunk] = []
    for chunk in chunks:
        batch.append(chunk)
        if len(batch) == _CHUNKS_AT_ONCE or sum(each.size for each in batch) >= _BYTES_AT_ONCE or chunk is chunks[-1]:
            yield batch
            batch = []


def _text(gzipped: bytes | None, skipped_lines: int) -> bytes | None:
    """None for a chunk that is gone or damaged."""
    try:
        return b"".join(BytesIO(gzip.decompress(gzipped)).readlines()[skipped_lines:]) if gzipped else None
    except (gzip.BadGzipFile, EOFError, zlib.error):
        return None


def _lost(lines: int) -> bytes:
    return gap_line(f"{lines:,} lines have expired from the archive, or are damaged")
