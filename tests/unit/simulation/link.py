"""What stands in for `Client`: the way from one daemon to one simulated API server."""

import asyncio
import json
from contextlib import suppress
from enum import Enum, auto

from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, KubeError, Unreachable
from tests.unit.simulation.api_server import is_selected

LATENCY, TIMEOUT = 0.01, 10


class Mishap(Enum):
    """What may become of a write. Its sender sees a timeout in each case."""

    LOST = auto()
    REPLY_LOST = auto()
    LATE = auto()
    VERY_LATE = auto()


ARRIVES_AFTER = {Mishap.REPLY_LOST: 0, Mishap.LATE: 18, Mishap.VERY_LATE: 70}


class Link(Client):
    def __init__(self, server, daemon):
        """The server is its own credentials."""
        super().__init__(server)
        self._server, self._daemon = server, daemon

    async def request(self, method, path, body=None, *, query=None, content_type="", retry=True):
        await asyncio.sleep(LATENCY)
        await self._daemon.awake.wait()
        self._check_connection()
        self._daemon.sends(method)
        sent = method, *_parse(path), _copy(body), query or {}
        if method != "GET" and self._daemon.mishaps and (mishap := self._daemon.mishaps.pop(0)):
            if mishap in ARRIVES_AFTER:
                asyncio.get_running_loop().call_later(ARRIVES_AFTER[mishap], self._arrive, sent)
            await asyncio.sleep(TIMEOUT)
            raise Unreachable(f"no answer from {self._server.name}")
        return _copy(self._answer(*sent))

    async def lines(self, path, query, *, idle=None):
        """A log, or a watch. That lags the writes, so that a cache can be behind."""
        server, (plural, name), news = self._server, _parse(path), asyncio.Event()
        if path.endswith("/log"):
            await asyncio.sleep(server.log_delays.get(name, LATENCY))
            self._check_connection()
            for line in server.logs[name][-query.get("tailLines", 0) :]:
                yield line
            return
        position, listener = int(query["resourceVersion"]), lambda *_: news.set()
        server.listeners[plural].append(listener)
        try:
            while True:
                await asyncio.sleep(self._daemon.watch_lag)
                await self._daemon.awake.wait()
                self._check_connection()
                news.clear()
                changes, position = server.changes[position:], len(server.changes)
                for kind, change, obj in changes:
                    if kind == plural and is_selected(obj, query):
                        yield json.dumps({"type": change, "object": obj}).encode() + b"\n"
                if query["timeoutSeconds"] == 1:
                    await asyncio.sleep(1)
                    return
                await news.wait()
        finally:
            server.listeners[plural].remove(listener)

    def _arrive(self, sent):
        with suppress(KubeError):
            self._answer(*sent)

    def _check_connection(self):
        if not (self._server.reachable and self._daemon.alive):
            raise Unreachable(f"cannot reach {self._server.name}")

    def _answer(self, method, plural, name, body, query):
        server = self._server
        if plural in server.forbidden:
            raise Forbidden(f"{plural} is forbidden")
        if plural == "selfsubjectaccessreviews":
            return {"status": {"allowed": True}}
        if query.get("dryRun"):
            return body
        if method == "POST":
            return server.create(plural, body)
        if method == "PATCH":
            return server.patch(plural, name, body)
        if name and method == "DELETE":
            return server.delete(plural, name, body["preconditions"]["uid"], body["gracePeriodSeconds"])
        if name:
            return server.get(plural, name)
        items = [obj for obj in server.list(plural) if is_selected(obj, query)]
        for obj in items if method == "DELETE" else ():
            server.delete(plural, obj["metadata"]["name"])
        return {"metadata": {"resourceVersion": str(len(server.changes))}, "items": items}


def _parse(path):
    """The plural, and the name if there is one."""
    steps = path.split("/")[4 if path.startswith("/apis/") else 3 :]
    plural, name, *_ = *(steps[2:] if steps[0] == "namespaces" and len(steps) > 2 else steps), None
    return plural, name


def _copy(obj):
    return json.loads(json.dumps(obj))
