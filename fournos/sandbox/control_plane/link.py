"""A TCP relay in front of an API server, which can fail the ways a network does."""

import asyncio
import socket
import struct
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum

from fournos.sandbox.ports import LOOPBACK, reserve_port

_CHUNK = 65536
_DRIP_SECONDS = 0.1
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class LinkState(StrEnum):
    UP = "up"
    REFUSING = "refusing"
    SILENT = "silent"
    DRIPPING = "dripping"


@dataclass
class _Connection:
    client: socket.socket
    dead: bool


class Link:
    """Relays `url` to a loopback port. Create it, and call it, on the event loop's thread."""

    def __init__(self, upstream_port: int) -> None:
        self._upstream = (LOOPBACK, upstream_port)
        self._loop = asyncio.get_running_loop()
        self._connections: dict[asyncio.Task[None], _Connection] = {}
        self._listener: socket.socket | None = None
        self._reservation = reserve_port()
        self.port: int = self._reservation.getsockname()[1]
        self.url = f"https://{LOOPBACK}:{self.port}"
        self.state = LinkState.UP
        self._listen()

    def refuse(self) -> None:
        """Reset the open connections and refuse new ones, like a host whose API server is down."""
        self.state = LinkState.REFUSING
        if self._listener:
            self._loop.remove_reader(self._listener)
            self._listener.close()
            self._listener = None
        for task, connection in self._connections.items():
            connection.dead = True
            connection.client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            task.cancel()

    def silence(self) -> None:
        """Accept connections and swallow every byte, also on the open ones, like a partition."""
        self.state = LinkState.SILENT
        self._listen()
        for connection in self._connections.values():
            connection.dead = True

    def drop_silently(self) -> None:
        """Swallow the open connections' bytes and relay new ones, like a NAT that has lost its table."""
        for connection in self._connections.values():
            connection.dead = True

    def drip(self) -> None:
        """Pass answers on a byte at a time, which defeats any timeout that is counted for each read."""
        self.state = LinkState.DRIPPING
        self._listen()

    def heal(self) -> None:
        """Relay again. Connections that were silenced stay dead, as behind a real partition."""
        self.state = LinkState.UP
        self._listen()

    async def close(self) -> None:
        self.refuse()
        self._reservation.close()
        await asyncio.gather(*self._connections, return_exceptions=True)

    def _listen(self) -> None:
        if self._listener is None:
            self._listener = socket.create_server((LOOPBACK, self.port), backlog=socket.SOMAXCONN)
            self._listener.setblocking(False)
            self._loop.add_reader(self._listener, self._accept, self._listener)

    def _accept(self, listener: socket.socket) -> None:
        try:
            client, _ = listener.accept()
        except (BlockingIOError, ConnectionAbortedError):
            return
        connection = _Connection(client, dead=self.state is LinkState.SILENT)
        task = self._loop.create_task(self._relay(connection))
        self._connections[task] = connection
        # A callback, because a task that is cancelled before its first step runs no `finally`.
        task.add_done_callback(lambda done: self._connections.pop(done).client.close())

    async def _relay(self, connection: _Connection) -> None:
        with socket.socket() as server, suppress(OSError):
            for end in connection.client, server:
                end.setblocking(False)
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            await self._loop.sock_connect(server, self._upstream)
            async with asyncio.TaskGroup() as group:
                answers = group.create_task(self._pass_answers(connection, server))
                await self._pass_requests(connection, server)
                answers.cancel()

    async def _pass_requests(self, connection: _Connection, server: socket.socket) -> None:
        with suppress(OSError):
            while data := await self._loop.sock_recv(connection.client, _CHUNK):
                if not connection.dead:
                    await self._loop.sock_sendall(server, data)

    async def _pass_answers(self, connection: _Connection, server: socket.socket) -> None:
        with suppress(OSError):
            while data := await self._loop.sock_recv(server, _CHUNK):
                while data and not connection.dead and self.state is LinkState.DRIPPING:
                    await self._loop.sock_sendall(connection.client, data[:1])
                    data = data[1:]
                    await asyncio.sleep(_DRIP_SECONDS)
                if not connection.dead:
                    await self._loop.sock_sendall(connection.client, data)
        # Across a partition, not even the news of a closed connection arrives.
        if not connection.dead:
            with suppress(OSError):
                connection.client.shutdown(socket.SHUT_WR)
