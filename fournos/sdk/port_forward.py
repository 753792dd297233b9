"""Forwards ports on loopback to whichever pod is a job's launcher or worker at the moment."""

import asyncio
import os
import re
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Self

from aiohttp import ClientWebSocketResponse, WSMsgType
from tenacity import AsyncRetrying, retry_if_exception_type, stop_after_delay, wait_fixed

from fournos.api import JOBS, Job
from fournos.apiserver import session_policy
from fournos.apiserver.api import SessionKind
from fournos.apiserver.relay import first_of
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError, Exit
from fournos.sdk.sessions import CHUNK_BYTES, Pod, channels, check_worker, member, send
from hearth.kube.errors import Conflict, KubeError, NotFound, Throttled, TransientError
from hearth.kube.informer import NameInformer

LOOPBACK = "127.0.0.1"
_DATA, _ERROR = 0, 1
_RETRY_SECONDS = 1
# How long a connection waits for its turn, when the hub has too many.
_QUEUE_SECONDS = 10
# The protocol cannot close one direction. When the local end does, the other is read until this long a silence.
_LINGER_SECONDS = 1
# What passes when the job's pod starts, or the way to it heals.
_MAY_PASS = (Conflict, NotFound, TransientError)


@dataclass(frozen=True)
class Ports:
    # 0 takes a free one.
    local: int
    remote: int

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", text)):
            raise CommandError(f"{text!r} is not [LOCAL:]REMOTE, such as 6006 or 8080:6006", Exit.USAGE)
        return cls(int(match[2] if match[1] is None else match[1] or 0), int(match[2]))

    def __post_init__(self) -> None:
        if self.local not in range(2**16) or self.remote not in range(1, 2**16):
            raise CommandError("a port is a number from 1 to 65535", Exit.USAGE)


class Forwarder:
    """Each connection is a session of its own, so none that is open survives a restart, and each new one follows it."""

    def __init__(self, hub: Hub, job: Job, worker: int | None, notify: Callable[[str], None]) -> None:
        self.ports: list[Ports] = []
        self._hub, self._job, self._worker, self._notify = hub, job, worker, notify
        meta = job.meta
        self._jobs = NameInformer(hub.client, JOBS, Job.of, meta.namespace, fields=f"metadata.name={meta.name}")
        self._watch = hub.watch(self._jobs)
        self._connections: set[asyncio.Task[None]] = set()
        self._pod: Pod | None = None
        self._said = ""

    @classmethod
    @asynccontextmanager
    async def listening(
        cls, hub: Hub, name: str, ports: Sequence[Ports], worker: int | None, notify: Callable[[str], None]
    ) -> AsyncIterator[Self]:
        """Raises at once what no waiting would cure. `follow` must run meanwhile."""
        job = await hub.load(JOBS, name, Job.of)
        check_worker(job, worker)
        if job.has_ended:
            raise CommandError(f"job {name} has ended. {job.status.message}")
        forwarder = cls(hub, job, worker, notify)
        async with forwarder._watch, AsyncExitStack() as stack:
            stack.push_async_callback(forwarder._disconnect)
            for each in ports:
                server = await forwarder._listen(each)
                stack.callback(server.close)
                forwarder.ports.append(Ports(server.sockets[0].getsockname()[1], each.remote))
            await forwarder._find_pod()
            yield forwarder

    async def follow(self) -> None:
        """Until the job has ended."""
        while (job := self._current()) and not job.has_ended:
            if self._pod:
                await self._watch.until(partial(self._has_left, self._pod))
                self._pod = None
            elif not await self._find_pod():
                await asyncio.sleep(_RETRY_SECONDS)
        self._say(f"Job {self._job.meta.name} {'has ended' if self._current() else 'was deleted'}.")

    async def _listen(self, ports: Ports) -> asyncio.Server:
        def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            task = asyncio.create_task(self._forward(ports.remote, reader, writer))
            self._connections.add(task)
            task.add_done_callback(self._connections.discard)
            task.add_done_callback(lambda _: writer.close())

        try:
            return await asyncio.start_server(accept, LOOPBACK, ports.local)
        except OSError as error:
            why, fix = os.strerror(error.errno or 0).lower(), f"use :{ports.remote} for a free port"
            raise CommandError(f"cannot listen on {LOOPBACK}:{ports.local}: {why}; {fix}") from None

    async def _disconnect(self) -> None:
        for task in self._connections:
            task.cancel()
        await asyncio.gather(*self._connections, return_exceptions=True)

    async def _find_pod(self) -> bool:
        try:
            pod = await Pod.find(self._hub, self._current() or self._job, self._worker)
            await pod.check(SessionKind.PORT_FORWARD, {"port": self.ports[0].remote})
        except _MAY_PASS as error:
            self._say(f"Waiting: {error}")
            return False
        self._pod, attempt = pod, pod.attempt
        self._say(f"Reached {member(self._worker)} of attempt {attempt.number} on {attempt.cluster}.")
        return True

    async def _forward(self, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A connection that fails is closed, and the others carry on."""
        retrying = AsyncRetrying(
            retry=retry_if_exception_type(Throttled),
            wait=wait_fixed(_RETRY_SECONDS),
            stop=stop_after_delay(_QUEUE_SECONDS),
            reraise=True,
        )

        async def once(pod: Pod) -> None:
            async with pod.connect(SessionKind.PORT_FORWARD, {"port": port}) as socket:
                if problem := await _copy(reader, writer, socket):
                    self._say(f"Port {port}: {'nothing listens there' if 'refused' in problem else problem}")

        if self._pod:
            try:
                await retrying(once, self._pod)
            except KubeError as error:
                self._say(f"Port {port}: {error}")

    def _current(self) -> Job | None:
        job = self._jobs.get(self._job.meta.name)
        return job if job and job.meta.uid == self._job.meta.uid else None

    def _has_left(self, pod: Pod) -> bool:
        return not session_policy.is_open(self._current(), pod.attempt.uid)

    def _say(self, text: str) -> None:
        if text != self._said:
            self._said = text
            self._notify(text)


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, socket: ClientWebSocketResponse) -> str:
    """Returns what the node had to say against the connection."""
    problem, received = bytearray(), 0

    async def to_pod() -> None:
        while chunk := await reader.read(CHUNK_BYTES):
            with suppress(ConnectionError):  # The pod's last words are still to be read.
                await send(socket, _DATA, chunk)
        before = -1
        while before != received or writer.transport.get_write_buffer_size():
            before = received
            await asyncio.sleep(_LINGER_SECONDS)
        # The hub answers once it has passed everything on. To hang up now would lose the end of an upload.
        await socket.send_frame(b"", WSMsgType.CLOSE)
        await asyncio.Future()

    async def from_pod() -> None:
        nonlocal received
        opened = set()
        async for channel, data in channels(socket):
            if channel not in opened:
                opened.add(channel)  # Its first message is the port's number.
            elif channel == _ERROR:
                problem.extend(data)
            else:
                received += len(data)
                writer.write(data)
                await writer.drain()

    with suppress(ConnectionError):
        await first_of(to_pod(), from_pod())
    return problem.decode(errors="replace")
