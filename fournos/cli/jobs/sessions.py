"""The arguments and help of `fournos exec` and `fournos port-forward`."""

from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub
from fournos.cli.jobs.commands import JobName

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub

Worker = Annotated[int | None, typer.Option(min=0, metavar="N", help="This worker, not the launcher.")]


@on_hub()
async def execute(
    hub: "Hub",
    name: JobName,
    command: Annotated[list[str], typer.Argument(metavar="-- COMMAND", help="It is not run by a shell.")],
    worker: Worker = None,
    container: Annotated[str | None, typer.Option("--container", "-c", metavar="NAME", help="In this one.")] = None,
    stdin: Annotated[bool, typer.Option("--stdin", "-i", help="Pass stdin on.")] = False,
    tty: Annotated[bool, typer.Option("--tty", "-t", help="With -i, give it a terminal.")] = False,
) -> None:
    """Run a command in a job's running pod, and exit with its code."""
    from fournos.cli.jobs.standard_streams import standard_streams
    from fournos.sdk.exec import execute

    with standard_streams(stdin=stdin, tty=tty) as streams:
        code = await execute(hub, name, command, streams, worker, container)
    raise typer.Exit(code)


@on_hub()
async def port_forward(
    hub: "Hub",
    name: JobName,
    ports: Annotated[list[str], typer.Argument(metavar="[LOCAL:]REMOTE", help="With :REMOTE, LOCAL is a free one.")],
    worker: Worker = None,
) -> None:
    """Forward ports on 127.0.0.1 to a job, across its restarts, until it ends."""
    from fournos.cli.terminal import say
    from fournos.sdk.port_forward import LOOPBACK, Forwarder, Ports
    from fournos.views.cells import cell

    wanted = [Ports.parse(each) for each in ports]
    async with Forwarder.listening(hub, name, wanted, worker, lambda text: say(cell(text), stderr=True)) as forwarder:
        for each in forwarder.ports:
            print(f"Forwarding from {LOOPBACK}:{each.local} -> {each.remote}", flush=True)
        await forwarder.follow()
