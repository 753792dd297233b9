"""Carries a session's messages between the user's WebSocket and the cluster's, without reading them."""

import asyncio
from collections.abc import AsyncIterator, Awaitable
from contextlib import suppress

from aiohttp import ClientWebSocketResponse, WSMessage, WSMsgType, web

from fournos.logs.pacing import Pacer

Socket = web.WebSocketResponse | ClientWebSocketResponse

KEEPALIVE_SECONDS = 15
# What a message costs the event loop, however short it is.
_LEAST_BYTES = 2**10
# Timers are coarser than a short message's turn.
_BURST_SECONDS = 0.002


class Relay:
    """All sessions together get only a bounded share of the event loop, which probes and renewals need on time."""

    def __init__(self) -> None:
        self._pacer = Pacer()

    async def run(self, user: Socket, pod: Socket, until: Awaitable[None]) -> None:
        """Returns when either side has closed and all that it sent is passed on, or else after `until`."""
        await first_of(self._copy(messages(user), pod), self._copy(_with_keepalives(pod, user), user), until)

    async def _copy(self, source: AsyncIterator[WSMessage], sink: Socket) -> None:
        async for message in source:
            if message.type is WSMsgType.BINARY:
                # A side that has closed may have last words, such as an exit code, which the other copy still reads.
                with suppress(ConnectionError):
                    await sink.send_bytes(message.data)
            await asyncio.sleep(self._pacer.reserve(max(len(message.data), _LEAST_BYTES)) - _BURST_SECONDS)


async def messages(socket: Socket, idle: float | None = None) -> AsyncIterator[WSMessage]:
    """Until it closes or breaks. Raises TimeoutError after a silence of `idle`."""
    ends = (WSMsgType.CLOSE, WSMsgType.CLOSING, WSMsgType.CLOSED, WSMsgType.ERROR)
    while (message := await socket.receive(idle)).type not in ends:
        if message.type is WSMsgType.PING:
            with suppress(ConnectionError):
                await socket.pong(message.data)
        yield message


async def first_of(*work: Awaitable[None]) -> None:
    """Cancels the others. An error is raised as it is, and not in a group."""
    tasks = [asyncio.ensure_future(each) for each in work]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
    await asyncio.gather(*done)


async def _with_keepalives(pod: Socket, user: Socket) -> AsyncIterator[WSMessage]:
    """The pod's messages. Load balancers drop idle connections, so both sides get a pong while there are none.

    Only then, because a node that has closed would answer it with a reset, and drop the output that it still holds.
    """
    while True:
        with suppress(TimeoutError):
            async for message in messages(pod, KEEPALIVE_SECONDS):
                yield message
            return
        for socket in (pod, user):
            with suppress(ConnectionError, TimeoutError):  # It may be stuck behind unread stdin.
                async with asyncio.timeout(1):  # Python 3.11's wait_for can swallow the session's cancellation.
                    await socket.pong()
