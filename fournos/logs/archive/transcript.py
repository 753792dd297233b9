"""Picks the new lines out of one reading of a container's log, and notices where the node has lost some."""

from datetime import datetime
from io import BytesIO

from fournos.logs.archive.chunk_writer import ChunkWriter
from fournos.logs.timestamps import NEVER, rotated_away, split_stamp

# A progress bar never ends its line. It is cut at the same places in every reading, so that a cursor stays true.
LONGEST_LINE = 256 * 2**10


class Transcript:
    def __init__(self, writer: ChunkWriter, expected_by: datetime | None) -> None:
        """A first line that is later than `expected_by` shows that the file was rotated before this reading."""
        self._writer, self._expected_by = writer, expected_by
        self._is_new, self._rest = writer.cursor.unread(), b""
        # Whether the latest line is a kubelet's own, which says that it cannot serve the log.
        self._has_complained = False

    def feed(self, piece: bytes) -> None:
        whole = []
        for line in BytesIO(self._rest + piece):
            rest = line
            while len(rest) > LONGEST_LINE:
                stamp = rest.removesuffix(split_stamp(rest)[1])
                whole.append(rest[: LONGEST_LINE - 1] + b"\n")
                rest = stamp + rest[LONGEST_LINE - 1 :]
            whole.append(rest)
        self._rest = whole.pop() if whole and not whole[-1].endswith(b"\n") else b""
        self._take(whole)

    @property
    def is_complaint(self) -> bool:
        return split_stamp(self._rest)[0] == NEVER if self._rest else self._has_complained

    def finish(self) -> None:
        """Only once no more can come: until then, a last line without its end is read again."""
        self._take([self._rest + b"\n"] if self._rest else [])
        self._rest = b""

    def _take(self, lines: list[bytes]) -> None:
        cursor, new = self._writer.cursor, []
        for line in lines:
            stamp, _ = split_stamp(line)
            self._has_complained = stamp == NEVER
            if self._has_complained:
                continue
            if self._expected_by and stamp > self._expected_by:
                self._writer.add_gap(rotated_away(stamp))
            self._expected_by = None
            if self._is_new(stamp):
                cursor.advance(stamp)
                new.append(line)
        self._writer.add(new)
