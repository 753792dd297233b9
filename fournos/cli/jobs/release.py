"""`fournos release`."""

import typer

from fournos.api import JOBS, Job
from fournos.cli import session
from fournos.cli.terminal import say
from fournos.sdk import changes
from fournos.sdk.connection import Hub
from fournos.sdk.failure import CommandError
from fournos.sdk.options import HubOptions


def release(options: HubOptions, name: str, *, confirmed: bool) -> None:
    """The question is asked between two connections, so that Ctrl-C ends it at once."""
    shown: list[Job] = []

    async def show(hub: Hub) -> None:
        shown.append(job := await hub.load(JOBS, name, Job.of))
        say(
            f"Job {name} waits for proof that its last attempt has stopped on {changes.awaited_proof(job)}.\n"
            "If a pod still runs there, two copies will run at once, and may overwrite each other's checkpoints.",
            stderr=True,
        )

    session.run(options, show)
    if not (confirmed or typer.confirm("Are you sure that its old pods are off?", err=True)):
        raise CommandError(f"job {name} was not released")
    session.run(options, lambda hub: changes.release(hub, shown[0]))
    say(f"job {name} released")
