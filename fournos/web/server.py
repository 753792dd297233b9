"""Serves the page's files and its API on loopback."""

import os
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.web import guards
from fournos.web.mirror import mirror
from fournos.web.routes import MIRROR, explain_errors, routes

_LOOPBACK = "127.0.0.1"
_STATIC = Path(__file__).parent / "static"
# The machine's own table may be wrong, and a browser runs no module of the wrong type.
_TYPES = {".html": "text/html", ".js": "text/javascript", ".css": "text/css", ".svg": "image/svg+xml"}
_VIEWS = ("/", "/jobs", "/jobs/{namespace}/{name}", "/teams")


@asynccontextmanager
async def serve(hub: Hub, port: int = 0) -> AsyncIterator[str]:
    """Gives the address to open, which holds this run's token. Port 0 stands for any that is free."""
    token = secrets.token_urlsafe(24)
    without_slash = web.normalize_path_middleware(append_slash=False, remove_slash=True, redirect_class=web.HTTPFound)
    app = web.Application(middlewares=[guards.guard(token), _explain_unknown_path, without_slash, explain_errors])
    app.on_response_prepare.append(guards.add_headers)
    app.add_routes(routes)
    app.add_routes(web.get(path, _file(_STATIC / "index.html")) for path in _VIEWS)
    app.add_routes(web.get(f"/static/{file.name}", _file(file)) for file in _shipped_files())
    async with mirror(hub) as app[MIRROR]:
        # A log is followed for as long as its reader stays, and no longer.
        runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)
        await runner.setup()
        try:
            await _listen(runner, port)
            yield f"http://{_LOOPBACK}:{runner.addresses[0][1]}/?token={token}"
        finally:
            await runner.cleanup()


@web.middleware
async def _explain_unknown_path(request: web.Request, handler: Handler) -> web.StreamResponse:
    try:
        return await handler(request)
    except web.HTTPNotFound:
        if request.match_info.http_exception is None:
            raise
        raise web.HTTPNotFound(text=f"Fournos has no such page. It has: {', '.join(_VIEWS)}") from None


async def _listen(runner: web.AppRunner, port: int) -> None:
    try:
        await web.TCPSite(runner, _LOOPBACK, port).start()
    except OSError as error:
        raise CommandError(
            f"cannot listen on port {port}: {os.strerror(error.errno or 0)}; try another --port"
        ) from None


def _shipped_files() -> list[Path]:
    return [file for file in _STATIC.iterdir() if file.suffix in _TYPES]


def _file(path: Path) -> Handler:
    async def send(_request: web.Request) -> web.StreamResponse:
        return web.FileResponse(path, headers={"Content-Type": f"{_TYPES[path.suffix]}; charset=utf-8"})

    return send
