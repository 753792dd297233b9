"""Logs on their way into the archive and out of it. The store is obstore's in memory, and the kubelet a stand-in."""

import asyncio
import gzip
import random
from contextlib import asynccontextmanager
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest.mock import AsyncMock

import obstore
import pytest
from hypothesis import given
from hypothesis import strategies as st
from obstore.store import MemoryStore
from prometheus_client import CollectorRegistry

from fournos.logs.archive import container_follower, reader, transcript, uploader
from fournos.logs.archive.chunk_writer import ChunkWriter
from fournos.logs.archive.container_follower import ContainerFollower, Readers
from fournos.logs.archive.store import ArchiveUnavailable, AttemptArchive, Chunk
from fournos.logs.archive.transcript import Transcript
from fournos.logs.archive.uploader import Uploader
from fournos.logs.sources import ArchivedLog, LoggedContainer
from fournos.logs.timestamps import GAP, NEVER, LogCursor, split_stamp
from hearth.kube.errors import NotFound, ServerError, Unreachable
from tests.unit.logs.test_logs import NOON, RUNNING, exited, pod
from tests.unit.snapshots import launched

JOB, LOG = launched().job, ArchivedLog("train-launcher", "main", True)
ENDED = {"terminated": exited(0)["terminated"] | {"startedAt": None}}
SILENCE = object()
ROTATED, NO_END = "no longer had them", "later lines may be missing"


def at(number):
    return NOON + timedelta(seconds=number)


def lines(*numbers):
    return b"".join(f"{at(number).isoformat()} {number}\n".encode() for number in numbers)


def in_brief(text):
    """Each line's number, or the last words of a gap."""
    return [
        " ".join(line.decode().split()[-4 - line.endswith(b"missing") :])
        if line.startswith(GAP)
        else int(line.split()[1])
        for line in text.splitlines()
    ]


async def read(archive, since=NEVER, tail=None):
    return b"".join([piece async for piece in reader.read(archive, LOG, since, tail)])


async def no_pause(*_):
    await asyncio.sleep(0)


@pytest.fixture
def archive():
    return AttemptArchive(MemoryStore(), JOB, JOB.status.attempt)


class Kubelet:
    """Each reading gives its pieces, or raises. After each, the container has the state that comes with it."""

    def __init__(self, *readings):
        self.client, self.readings, self.state, self.asked = self, list(readings), RUNNING, []

    def log_path(self, name):
        return name

    async def pods(self, name):
        return [pod(name, main=self.state)] if self.state else []

    @asynccontextmanager
    async def stream(self, _, options, idle):
        async def pieces():
            for piece in reading:
                if isinstance(piece, Exception):
                    raise piece
                if piece is SILENCE:
                    await asyncio.Event().wait()
                yield piece

        self.asked.append(options)
        *reading, self.state = self.readings.pop(0)
        yield pieces()


async def copy(archive, kubelet, state=RUNNING, readers=None):
    readers = readers or Readers(Uploader(CollectorRegistry()), SimpleNamespace(pace=no_pause))
    writer = ChunkWriter(archive, LOG, readers.uploader, await archive.last_chunk(LOG))
    follower = ContainerFollower(LoggedContainer(LOG.pod, LOG.container), lambda: kubelet, readers, asyncio.Event())
    async with asyncio.TaskGroup() as group:
        group.create_task(writer.run(60))
        writer.close(is_whole=await follower.run(writer, state))
    assert (readers.uploader.pending_bytes, kubelet.readings) == (0, [])
    return await read(archive)


@pytest.mark.parametrize(
    ("readings", "expected"),
    [
        pytest.param([(lines(1, 2), None)], [1, 2], id="its pod is deleted"),
        pytest.param([(lines(1), ENDED), (lines(1, 2), ENDED)], [1, 2], id="a proxy tires just before the end"),
        pytest.param([(lines(1, 2)[:-2], Unreachable(""), RUNNING), (lines(1, 2), None)], [1, 2], id="half a line"),
        pytest.param([(lines(1, 2)[:-1], None)], [1, 2], id="no newline at the end"),
        pytest.param([(lines(1), RUNNING), (lines(5, 6), None)], [1, ROTATED, 5, 6], id="rotated between readings"),
        pytest.param([(lines(1), RUNNING), (NotFound(""), None)], [1], id="its container is removed"),
        pytest.param([(lines(1), RUNNING), (b"unable to retrieve container logs", None)], [1], id="or its file"),
        pytest.param([(lines(1), RUNNING), (ServerError(""), None)], [1, NO_END], id="its node dies"),
        pytest.param([(lines(1), b"too many open files", None)], [1, NO_END], id="the kubelet gives up"),
        pytest.param([(None,)], [], id="it prints nothing"),
    ],
)
async def test_what_is_archived(archive, monkeypatch, readings, expected):
    monkeypatch.setattr(container_follower, "within", no_pause)
    assert in_brief(await copy(archive, Kubelet(*readings))) == expected


@pytest.mark.parametrize(("first", "expected"), [(1, [1]), (100, [ROTATED, 100])])
async def test_a_log_that_is_opened_late_may_have_lost_its_start(archive, first, expected):
    state = {"running": {"startedAt": NOON.isoformat()}}
    assert in_brief(await copy(archive, Kubelet((lines(first), None)), state)) == expected


async def test_a_reader_that_falls_behind_starts_again_to_find_what_was_skipped(archive, monkeypatch):
    clock = iter([at(1), at(60), at(61)])
    monkeypatch.setattr(container_follower, "datetime", SimpleNamespace(now=lambda _: next(clock)))
    kubelet = Kubelet((lines(1), lines(2), lines(50), RUNNING), (lines(50), None))
    assert in_brief(await copy(archive, kubelet)) == [1, 2, ROTATED, 50]


async def test_a_stream_that_is_silent_after_its_backlog_is_opened_again(archive, monkeypatch):
    monkeypatch.setattr(container_follower, "_BACKLOG_BYTES", len(lines(1, 2)))
    monkeypatch.setattr(container_follower, "_SILENCE_SECONDS", 0.01)
    kubelet = Kubelet((lines(1, 2), SILENCE, RUNNING), (lines(3), None))
    assert in_brief(await copy(archive, kubelet)) == [1, 2, ROTATED, 3]


async def test_a_new_leader_goes_on_where_the_archive_ends(archive):
    await copy(archive, Kubelet((lines(1, 2, 2), Unreachable(""), None)))
    kubelet = Kubelet((lines(2, 2, 2, 3), None))
    assert in_brief(await copy(archive, kubelet)) == [1, 2, 2, 2, 3]
    assert kubelet.asked[0]["sinceTime"] == "2026-01-01T12:00:02Z"


async def test_beyond_the_streams_that_it_may_hold_it_polls(archive, monkeypatch):
    monkeypatch.setattr(container_follower, "within", no_pause)
    readers = Readers(Uploader(CollectorRegistry()), following=asyncio.Semaphore(0))
    kubelet = Kubelet((lines(1), RUNNING), (lines(1, 2), ENDED), (lines(2, 3), ENDED))
    assert in_brief(await copy(archive, kubelet, readers=readers)) == [1, 2, 3]
    assert not any(options["follow"] for options in kubelet.asked)


async def test_once_memory_is_full_the_node_keeps_the_rest(archive, monkeypatch):
    monkeypatch.setattr(uploader, "MOST_PENDING_BYTES", 1)
    monkeypatch.setattr(container_follower, "_LONGEST_PAUSE_SECONDS", 0.01)
    failures, put = [ArchiveUnavailable("")], archive.put

    async def put_later(*chunk):
        if failures:
            assert len(kubelet.asked) == 1
            raise failures.pop()
        await put(*chunk)

    archive.put, kubelet = put_later, Kubelet((lines(1), lines(2), RUNNING), (lines(1, 2, 3), None))
    assert in_brief(await copy(archive, kubelet)) == [1, 2, 3, NO_END]


async def test_our_own_tokens_are_not_stored(archive):
    line = b"2026-01-01T12:00:00Z \xff\x1b[1m fournos-token-abc\r\n"
    assert await copy(archive, Kubelet((line, None))) == line.replace(b"fournos-token-abc", b"[redacted]")


@given(st.lists(st.integers(0, 150), max_size=6), st.data())
def test_long_lines_are_cut_alike_however_they_arrive(lengths, data):
    stamp, added = b"2026-01-01T12:00:00Z ", []
    log = b"".join(stamp + b"x" * length + b"|\n" for length in lengths)
    writer = SimpleNamespace(cursor=LogCursor(), add=added.extend)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(transcript, "LONGEST_LINE", 50)
        Transcript(writer, None).feed(log[: data.draw(st.integers(0, len(log)))])
        again, cut = Transcript(writer, None), data.draw(st.integers(0, len(log)))
        again.feed(log[:cut])
        again.feed(log[cut:])
    assert max(map(len, added), default=0) <= 50
    assert b"".join(split_stamp(line)[1][:-1] for line in added) == log.replace(stamp, b"").replace(b"\n", b"")


LOST = "archive, or are damaged"


@pytest.mark.parametrize(
    ("chunks", "choice", "expected"),
    [
        pytest.param([(0, 2), (2, 4)], {}, [0, 1, 2, 3], id="in order"),
        pytest.param([(0, 3), (0, 2), (2, 4)], {}, [0, 1, 2, 3], id="two leaders overlap"),
        pytest.param([(2, 4)], {}, [LOST, 2, 3], id="the start has expired"),
        pytest.param([(0, 1), (1, 3, b"junk"), (3, 4)], {}, [0, LOST, 3], id="one is damaged"),
        pytest.param([(0, 1), (1, 3, b"")], {}, [0, LOST], id="the last is damaged"),
        pytest.param([(1, 2), (2, 4)], {"tail": 3}, [1, 2, 3], id="the last lines"),
        pytest.param([(0, 2), (2, 4)], {"tail": 0}, [], id="no lines"),
        pytest.param([(1, 2), (2, 4)], {"since": at(3)}, [2, 3], id="from the chunk with a time"),
        pytest.param([(each, each + 1) for each in range(40)], {}, [*range(40)], id="many"),
        pytest.param([], {}, [NO_END], id="nothing yet"),
    ],
)
async def test_what_is_read_back(archive, chunks, choice, expected):
    for first, end, *damaged in chunks:
        chunk = Chunk(first, end, LogCursor(at(end - 1), 1), end == chunks[-1][1])
        await archive.put(LOG, chunk, damaged[0] if damaged else gzip.compress(lines(*range(first, end))))
    assert in_brief(await read(archive, **choice)) == expected


async def test_keys_are_as_the_reference_says():
    store, stamp = MemoryStore(), datetime(2026, 3, 2, 9, tzinfo=UTC)
    await AttemptArchive(store, JOB, JOB.status.attempt).put(LOG, Chunk(0, 70, LogCursor(stamp, 1), True), b"")
    name = "000000000000-000000000070-1772442000000000-1-last.log.gz"
    [stored] = await obstore.list(store).collect_async()
    assert stored["path"] == f"{JOB.meta.namespace}/{JOB.meta.uid}/000001-attempt-uid/train-launcher/main/{name}"


@pytest.mark.parametrize(("line_bytes", "fetched"), [(10, 16), (400_000, 1)])
async def test_a_reader_fetches_many_small_chunks_at_once_but_few_large_ones(archive, line_bytes, fetched):
    for number in range(20):
        text = f"{at(number).isoformat()} {random.randbytes(line_bytes).hex()}\n".encode()
        await archive.put(LOG, Chunk(number, number + 1, LogCursor(at(number), 1)), gzip.compress(text, 1))
    archive.get = AsyncMock(wraps=archive.get)
    await anext(reader.read(archive, LOG, NEVER, None))
    assert archive.get.await_count == fetched
