"""`fournos ui`. The server is imported when it runs, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub


@on_hub()
async def ui(
    hub: "Hub",
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1. 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page in your browser.")] = True,
) -> None:
    """Serve a live page of the fleet, the queue and the teams, until it is interrupted."""
    import asyncio
    import threading
    import webbrowser

    from fournos.web.server import serve

    async with serve(hub, port) as address:
        # Not through `say`, which would hide the token.
        print(address, flush=True)
        typer.echo("Whoever has this address acts with your credentials. Ctrl-C stops the page.", err=True)
        if browser:
            # Some browsers return only when they are closed.
            threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
        await asyncio.Event().wait()
