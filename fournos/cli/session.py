"""Runs a command's coroutine on the hub."""

import asyncio
from collections.abc import Awaitable, Callable

import structlog

from fournos.cli import terminal
from fournos.config.environment import StartupError
from fournos.sdk.connection import Hub, connect
from fournos.sdk.failure import CommandError
from fournos.sdk.options import HubOptions
from hearth.kube.errors import KubeError


def run(options: HubOptions, body: Callable[[Hub], Awaitable[None]], *, about_clusters: bool = False) -> None:
    async def connected() -> None:
        async with connect(options, terminal.warn, about_clusters=about_clusters) as hub, hub.heartbeat.watched():
            await body(hub)

    # The plumbing's log is for the daemon. Here it would land in the middle of the output.
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    try:
        asyncio.run(connected())
    except (KubeError, StartupError) as error:
        raise CommandError(str(error)) from None
