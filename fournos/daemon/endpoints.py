"""The daemon's two ports: /metrics, /healthz and /readyz on one, and the logs API on the other."""

import asyncio
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

from aiohttp import web
from obstore.store import ObjectStore
from prometheus_client import CollectorRegistry
from prometheus_client.aiohttp import make_aiohttp_handler

from fournos.api import Job
from fournos.apiserver.api import MOST_COMMAND_BYTES, api_service
from fournos.apiserver.certificate import ServingCertificate
from fournos.apiserver.front_proxy import FrontProxy
from fournos.apiserver.reviews import Reviews
from fournos.apiserver.server import LogsServer
from fournos.apiserver.sessions import Sessions
from fournos.apiserver.uploads import UploadsApi
from fournos.apiserver.volume_claims import ClaimLister
from fournos.config.environment import StartupError
from fournos.controller.uploads.store import UploadStore
from fournos.logs.log_clients import LogClients
from hearth.kube.informer_group import InformerGroup

# Returns what is wrong, or nothing.
Check = Callable[[], str]
# The API server sends a header for each of a user's groups, and a directory may put a person into hundreds.
_LIMITS = {"max_headers": 4096, "max_field_size": 64 * 2**10, "max_line_size": 4 * MOST_COMMAND_BYTES}


@asynccontextmanager
async def serving(host: str, port: int, registry: CollectorRegistry, live: Check, ready: Check) -> AsyncIterator[None]:
    app = web.Application()
    app.router.add_get("/metrics", make_aiohttp_handler(registry))
    app.router.add_get("/healthz", _handler(live))
    app.router.add_get("/readyz", _handler(ready))
    async with _listening(app, host, port, "FOURNOS_HTTP_PORT"):
        yield


@asynccontextmanager
async def serving_logs(
    host: str,
    port: int,
    jobs: InformerGroup[Job],
    log_clients: LogClients,
    reviews: Reviews,
    sessions: Sessions,
    uploads: UploadStore,
    claims: ClaimLister,
    archive: ObjectStore | None,
) -> AsyncIterator[None]:
    """On every replica, leader or not."""
    certificate = ServingCertificate(log_clients.hub, api_service(jobs.main_namespace))
    front_proxy = FrontProxy(log_clients.hub, certificate)
    tasks = [asyncio.create_task(each.run()) for each in (front_proxy.informer, certificate.informer, uploads)]
    try:
        await front_proxy.informer.settled()
        await certificate.informer.settled()
        await certificate.publish()  # Before the replica is ready, and so before the hub sends it anyone.
        tasks.append(asyncio.create_task(certificate.keep_published()))
        app = LogsServer(
            jobs, log_clients, reviews, sessions, UploadsApi(uploads, front_proxy), claims, archive, front_proxy
        ).app
        async with _listening(app, host, port, "FOURNOS_LOGS_PORT", front_proxy.context, **_LIMITS):
            yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)


@asynccontextmanager
async def _listening(
    app: web.Application, host: str, port: int, setting: str, tls: ssl.SSLContext | None = None, **limits: Any
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.2, **limits)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, ssl_context=tls).start()
        except OSError as error:
            fix = f"set FOURNOS_HTTP_HOST or {setting}"
            raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}; {fix}") from None
        yield
    finally:
        await runner.cleanup()


def _handler(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def handle(_: web.Request) -> web.Response:
        problem = check()
        return web.Response(text=f"{problem or 'ok'}\n", status=503 if problem else 200)

    return handle
