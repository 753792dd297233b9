"""/metrics, /healthz and /readyz."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from fournos.daemon.settings import StartupError

# Returns what is wrong, or nothing.
Check = Callable[[], str]


@asynccontextmanager
async def serving(host: str, port: int, registry: CollectorRegistry, live: Check, ready: Check) -> AsyncIterator[None]:
    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/healthz", _handler(live))
    app.router.add_get("/readyz", _handler(ready))
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.2)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            fix = "set FOURNOS_HTTP_HOST or FOURNOS_HTTP_PORT"
            raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}; {fix}") from None
        yield
    finally:
        await runner.cleanup()


def _handler(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        problem = check()
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    return handle
