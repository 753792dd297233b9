"""A user's way into a running pod, which is always through the hub."""

from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Self

from aiohttp import ClientWebSocketResponse, WSMsgType

from fournos.api import Attempt, Job, Role
from fournos.apiserver import relay, session_policy
from fournos.apiserver.api import CHANNELS, SessionKind, Subresource, served_jobs
from fournos.apiserver.session_policy import NotRunning
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError, Exit
from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, NotFound, ServerError
from hearth.objects import Json

CHUNK_BYTES = 32 * 2**10
_IDLE_SECONDS = 4 * relay.KEEPALIVE_SECONDS


@dataclass(frozen=True)
class Pod:
    """The launcher or a worker of one attempt."""

    client: Client
    job_path: str
    attempt: Attempt
    name: str

    @classmethod
    async def find(cls, hub: Hub, job: Job, worker: int | None) -> Self:
        check_worker(job, worker)
        attempt = session_policy.current_attempt(job)
        default_team, *_ = await hub.teams()
        served = served_jobs(default_team.namespace)
        path = served.path(job.meta.namespace, job.meta.name)
        query = {"attempt": attempt.uid, "role": Role.LAUNCHER if worker is None else Role.WORKER}
        try:
            pods = (await hub.client.request("GET", f"{path}/{Subresource.PODS}", query=query))["items"]
        except NotFound:
            if await hub.client.served(served.api_version):
                raise
            raise CommandError("the hub serves no sessions (the chart's logs.enabled)") from None
        except ServerError as error:
            raise ServerError(
                f"the hub cannot reach the job now, perhaps because the daemon is down ({error})"
            ) from None
        for name in (pod["metadata"]["name"] for pod in pods):
            if name.endswith(f"-{member(worker)}"):
                return cls(hub.client, path, attempt, name)
        raise NotRunning(f"job {job.meta.name} has no pod for its {member(worker)} now. {job.status.message}")

    async def check(self, kind: SessionKind, options: Json) -> None:
        """Raises what `connect` would, and touches nothing."""
        with _explained(kind):
            query = self._query(options) | {"dryRun": "All"}
            await self.client.request("GET", f"{self.job_path}/{kind}", query=query)

    @asynccontextmanager
    async def connect(
        self, kind: SessionKind, options: Json, protocol: str = CHANNELS
    ) -> AsyncIterator[ClientWebSocketResponse]:
        with _explained(kind):
            async with self.client.websocket(f"{self.job_path}/{kind}", self._query(options), protocol) as socket:
                yield socket

    def _query(self, options: Json) -> Json:
        return options | {"attempt": self.attempt.uid, "pod": self.name}


def member(worker: int | None) -> str:
    return Role.LAUNCHER if worker is None else f"{Role.WORKER}-{worker}"


def check_worker(job: Job, worker: int | None, attempt: Attempt | None = None) -> None:
    if worker is not None and worker not in range(workers := job.workers_of(attempt)):
        has = f"the workers 0 to {workers - 1}" if workers else "no workers"
        raise CommandError(f"job {job.meta.name} has {has}", Exit.USAGE)


async def channels(socket: ClientWebSocketResponse) -> AsyncIterator[tuple[int, bytes]]:
    """Each message with its channel's number, until the socket closes or not even a keepalive comes."""
    try:
        async for message in relay.messages(socket, _IDLE_SECONDS):
            if message.type is WSMsgType.BINARY and message.data:
                yield message.data[0], message.data[1:]
    except TimeoutError:
        return


async def send(socket: ClientWebSocketResponse, channel: int, data: bytes) -> None:
    for start in range(0, len(data), CHUNK_BYTES):
        await socket.send_bytes(bytes([channel]) + data[start : start + CHUNK_BYTES])


@contextmanager
def _explained(kind: SessionKind) -> Iterator[None]:
    try:
        yield
    except Forbidden:
        raise Forbidden(f"your role on the hub does not allow {kind.command}, which is for those who submit") from None
