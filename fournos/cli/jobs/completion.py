"""The names that the shell offers after Tab."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields
from typing import TYPE_CHECKING, Any

import typer

from fournos.sdk.failure import CommandError
from fournos.sdk.options import HubOptions

if TYPE_CHECKING:
    from hearth.objects import Json

PATIENCE_SECONDS = 3


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    return _offer(ctx, incomplete, lambda metadata: metadata["name"])


def sweep_names(ctx: typer.Context, incomplete: str) -> list[str]:
    from fournos.api import SWEEP_LABEL

    return _offer(ctx, incomplete, lambda metadata: metadata.get("labels", {}).get(SWEEP_LABEL))


def _offer(ctx: typer.Context, incomplete: str, name_in: Callable[["Json"], str | None]) -> list[str]:
    """Nothing if the hub does not answer: an error would land in the middle of what is being typed."""
    import asyncio
    from pathlib import Path

    from fournos.api import JOBS
    from fournos.config.environment import StartupError
    from fournos.sdk.connection import connect
    from hearth.kube.errors import KubeError

    flags: dict[str, Any] = {each.name: ctx.params.get(each.name) for each in fields(HubOptions)}
    flags["kubeconfig"] = flags["kubeconfig"] and Path(flags["kubeconfig"]).expanduser()
    options = HubOptions(**flags)

    async def read() -> list["Json"]:
        async with asyncio.timeout(PATIENCE_SECONDS), connect(options, lambda warning: None) as hub:
            return await hub.client.list(JOBS, hub.namespaces.jobs)

    with suppress(CommandError, KubeError, StartupError, TimeoutError):
        names = {name_in(job["metadata"]) for job in asyncio.run(read())}
        return sorted(name for name in names if name and name.startswith(incomplete))
    return []
