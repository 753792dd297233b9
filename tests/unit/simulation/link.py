"""What stands in for `Client`: the way from one daemon to one simulated API server."""

import asyncio
import json

from hearth.kube.client import Client
from hearth.kube.errors import Forbidden, Unreachable
from tests.unit.simulation.api_server import is_selected

LATENCY = 0.01


class Link(Client):
    def __init__(self, server, daemon):
        """The server is its own credentials."""
        super().__init__(server)
        self._server, self._daemon = server, daemon

    async def request(self, method, path, body=None, *, query=None, content_type=""):
        await asyncio.sleep(LATENCY)
        self._check_connection()
        self._daemon.sends(method)
        return _copy(self._answer(method, *_parse(path), _copy(body), query or {}))

    async def lines(self, path, query, *, idle=None):
        """A watch. It lags the writes, so that a cache can be behind."""
        server, (plural, _), news = self._server, _parse(path), asyncio.Event()
        position, listener = query["resourceVersion"], lambda *_: news.set()
        server.listeners[plural].append(listener)
        try:
            while True:
                await asyncio.sleep(self._daemon.watch_lag)
                self._check_connection()
                news.clear()
                changes, position = server.changes[position:], len(server.changes)
                for kind, change, obj in changes:
                    if kind == plural and is_selected(obj, query):
                        yield json.dumps({"type": change, "object": obj}).encode() + b"\n"
                await news.wait()
        finally:
            server.listeners[plural].remove(listener)

    def _check_connection(self):
        if not (self._server.reachable and self._daemon.alive):
            raise Unreachable(f"cannot reach {self._server.name}")

    def _answer(self, method, plural, name, body, query):
        server = self._server
        if plural in server.forbidden:
            raise Forbidden(f"{plural} is forbidden")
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
