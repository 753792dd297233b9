"""The arguments and help of `fournos doctor`."""

import re
from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub
from fournos.cli.flags import Output

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub


def _check_account(text: str | None) -> str | None:
    if text is not None and not re.fullmatch(r"[^:]+:[^:]+", text):
        raise typer.BadParameter(f"{text!r} is not NAMESPACE:NAME")
    return text


@on_hub()
async def doctor(
    hub: "Hub",
    service_account: Annotated[
        str | None,
        typer.Option(metavar="NS:NAME", callback=_check_account, help="The daemon's. By default, its Deployment's."),
    ] = None,
    output: Output = None,
) -> None:
    """Check the installation, and say how to fix it."""
    from fournos.cli.doctor import report

    await report.doctor(hub, service_account, output)
