"""Links, in front of a server that echoes."""

import asyncio
from contextlib import closing, suppress

import pytest

from fournos.sandbox.control_plane.link import Link


class Echo:
    def __init__(self):
        self.received = b""

    async def serve(self, reader, writer):
        with closing(writer), suppress(ConnectionError):
            while data := await reader.read(65536):
                self.received += data
                writer.write(data)
                if data == b"bye":
                    return


@pytest.fixture
def echo():
    return Echo()


@pytest.fixture
async def link(echo):
    with closing(await asyncio.start_server(echo.serve, "127.0.0.1")) as server:
        link = Link(server.sockets[0].getsockname()[1])
        yield link
        await link.close()


@pytest.fixture
async def send(link):
    writers = []

    async def send(data):
        reader, writer = await asyncio.open_connection("127.0.0.1", link.port)
        writers.append(writer)
        writer.write(data)
        return reader, writer

    yield send
    for writer in writers:
        writer.close()


async def test_it_relays_everything_and_the_close(send):
    data = bytes(range(256)) * 8192
    reader, writer = await send(data)
    assert await reader.readexactly(len(data)) == data
    writer.write(b"bye")
    assert await reader.read() == b"bye"


async def test_refusing_resets_and_refuses_until_healed(link, send):
    reader, _ = await send(b"a")
    await reader.readexactly(1)
    link.refuse()
    with pytest.raises(ConnectionResetError):
        await reader.read()
    with pytest.raises(ConnectionRefusedError):
        await send(b"b")
    link.heal()
    reader, _ = await send(b"bye")
    assert await reader.read() == b"bye"


async def test_silenced_connections_stay_dead_after_healing(link, send, echo):
    old_reader, old_writer = await send(b"a")
    await old_reader.readexactly(1)
    link.silence()
    new_reader, new_writer = await send(b"lost")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(new_reader.read(1), 0.1)
    link.heal()
    old_writer.write(b"lost")
    new_writer.write(b"lost")
    reader, _ = await send(b"bye")
    assert await reader.read() == b"bye"
    assert echo.received == b"abye"


async def test_dripping_answers_a_byte_at_a_time_until_healed(link, send):
    link.drip()
    reader, _ = await send(b"x" * 10_000)
    first = await reader.read(10_000)
    assert 0 < len(first) < 10_000
    link.heal()
    assert first + await reader.readexactly(10_000 - len(first)) == b"x" * 10_000
