"""The hub's side of `exec` and `port-forward`: it checks the pod, leaves an Event, and joins the user to it."""

import asyncio
import hashlib
import re
import time
from contextlib import suppress

import structlog
from aiohttp import web

from fournos.api import JOBS, Attempt, Job
from fournos.apiserver import session_policy
from fournos.apiserver.api import SessionKind
from fournos.apiserver.relay import Relay
from fournos.apiserver.session_policy import NotRunning
from fournos.logs.log_clients import LogClients
from hearth.health.launch_check import is_allowed
from hearth.kube import events
from hearth.kube.client import Client
from hearth.kube.credentials import Credentials
from hearth.kube.errors import AlreadyExists, Forbidden, KubeError, NotFound, Refused, ServerError
from hearth.kube.informer_group import InformerGroup
from hearth.kube.resources import EVENTS, PODS
from hearth.objects import Event, Json, Key
from hearth.targets.registry import Pool, TargetRegistry

log = structlog.get_logger()

MOST_SESSIONS, MOST_SESSIONS_PER_USER = 64, 32
# A browser makes hundreds of connections, which share one Event for this long.
FORWARD_EVENT_SECONDS = 600
_MOST_MESSAGE_BYTES = 128 * 2**10
_CONNECT_SECONDS = 8
# For a slow reader to take the rest, before the connection is closed on it.
_CLOSE_SECONDS = 60
_CHECK_SECONDS = 1


class Sessions:
    def __init__(self, jobs: InformerGroup[Job], log_clients: LogClients, targets: TargetRegistry) -> None:
        self._jobs, self._log_clients, self._targets = jobs, log_clients, targets
        self._pool = Pool(_connect, outlasts_suspicion=True)
        self._relay = Relay()

    async def serve(
        self, request: web.Request, kind: SessionKind, user: str, job: Job, pod_name: str
    ) -> web.StreamResponse:
        """For a user who is authorized, and a job that has just been read."""
        attempt = session_policy.current_attempt(job)
        if attempt.uid != request.query.get("attempt"):
            raise NotRunning(f"job {job.meta.name} has gone on to attempt {attempt.number}")
        source = self._log_clients.of(job, attempt)
        if not (pods := await source.pods(name=pod_name)):
            raise NotFound(f"the attempt has no pod {pod_name}")
        options = _options(request, kind, pods[0])
        target = self._targets.connect(attempt.cluster).client(self._pool)
        await _check_rights(target, kind, source.namespace, attempt.cluster)
        if "dryRun" in request.query:
            return web.json_response({"kind": "Status", "apiVersion": "v1", "status": "Success"})

        socket = web.WebSocketResponse(
            protocols=kind.protocols,
            autoping=False,
            compress=False,
            max_msg_size=_MOST_MESSAGE_BYTES,
            timeout=_CLOSE_SECONDS,
        )
        # Before the cluster is asked, which starts a command at once.
        if not (protocol := socket.can_prepare(request).protocol):
            raise Refused(f"{kind} takes a WebSocket with the protocol {' or '.join(kind.protocols)}")
        await self._record(job, kind, user, f"pod {pod_name} on {attempt.cluster}", options)
        try:
            async with target.websocket(PODS.path(source.namespace, pod_name, kind), options, protocol) as pod:
                with suppress(ConnectionError):
                    await socket.prepare(request)
                    await self._relay.run(socket, pod, self._attempt_closed(job, attempt))
        except Forbidden as error:  # As a 403, it would read as the user's own lack of a right.
            raise Refused(f"cluster {attempt.cluster} refuses {kind.command}: {error}") from None
        return socket

    async def _record(self, job: Job, kind: SessionKind, user: str, pod: str, options: Json) -> None:
        """No session opens without its Event. The command is left out, as it may hold a secret."""
        if kind is SessionKind.EXEC:
            what = "opened a terminal" if options["tty"] else "ran a command"
            event, suffix = Event("Exec", f"{user} {what} in container {options['container']} of {pod}"), ""
        else:
            event = Event("PortForward", f"{user} forwarded port {options['ports']} of {pod}")
            suffix = hashlib.sha256(f"{event.message} {time.time() // FORWARD_EVENT_SECONDS}".encode()).hexdigest()[:16]
        try:
            await self._log_clients.hub.create(EVENTS, events.manifest(JOBS, job.meta, event, suffix))
        except AlreadyExists:
            return
        except KubeError as error:
            raise ServerError(f"the session's Event cannot be recorded: {error}") from None
        log.info(event.reason, kind=JOBS.kind, name=job.meta.name, message=event.message)

    async def _attempt_closed(self, job: Job, attempt: Attempt) -> None:
        """A dead node would never end its sessions, and nor would the pod of an abandoned attempt."""
        key = Key(job.meta.namespace, job.meta.name)
        while True:
            await asyncio.sleep(_CHECK_SECONDS)
            if not session_policy.is_open(self._jobs.get(key), attempt.uid):
                with suppress(KubeError, ValueError):  # The cache may only be behind.
                    found = await self._log_clients.hub.find(JOBS, key.name, key.namespace)
                    if not session_policy.is_open(Job.of(found) if found else None, attempt.uid):
                        return


def _options(request: web.Request, kind: SessionKind, pod: Json) -> Json:
    """All that is passed on to the cluster."""
    query = request.query
    if kind is SessionKind.PORT_FORWARD:
        port = query.get("port", "")
        if not (re.fullmatch(r"[1-9][0-9]{0,4}", port) and int(port) < 2**16):
            raise Refused("port must be a number from 1 to 65535")
        session_policy.check_running(pod)
        return {"ports": port}
    if not query.get("command"):
        raise Refused("exec takes a command")
    stdin, tty = (query.get(name) == "true" for name in ("stdin", "tty"))
    streams = {"stdin": stdin, "stdout": True, "stderr": not tty, "tty": tty}
    container = session_policy.container_of(pod, query.get("container"))
    return {"command": query.getall("command"), "container": container} | {
        name: "true" if is_wanted else None for name, is_wanted in streams.items()
    }


async def _check_rights(target: Client, kind: SessionKind, namespace: str, cluster: str) -> None:
    """Before Kubernetes 1.35 a WebSocket takes only `get`, but `create` is what an administrator would withhold."""
    if not await is_allowed(target, "create", PODS, namespace, kind):
        raise Refused(
            f"cluster {cluster} does not allow {kind.command}: its administrator has not granted Fournos pods/{kind}"
        )


def _connect(credentials: Credentials) -> Client:
    return Client(credentials, timeout=_CONNECT_SECONDS, attempts=1, watches=MOST_SESSIONS)
