"""The arguments and help of the commands for teams. The work is imported late, so that `--help` is quick."""

from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub
from fournos.cli.flags import Export, Output, check_duration
from fournos.views.grouping import FaultGrouping, Grouping

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub


Since = Annotated[
    str, typer.Option(metavar="TIME", callback=check_duration, help="From the start of that day, in UTC.")
]
Exported = Annotated[
    Export | None, typer.Option("--output", "-o", case_sensitive=False, help="Another form of output.")
]
_BY = typer.Option(case_sensitive=False, help="What a row stands for.")


@on_hub()
async def teams(hub: "Hub", output: Output = None) -> None:
    """List teams: their share of the fleet, their GPUs and their waiting jobs."""
    from fournos.cli.teams import table

    await table.teams(hub, output)


@on_hub()
async def usage(
    hub: "Hub", since: Since = "30d", by: Annotated[Grouping, _BY] = Grouping.TEAM, output: Exported = None
) -> None:
    """Show GPU-hours, and those lost to faults."""
    from fournos.cli.teams import usage

    await usage.usage(hub, since, by, output)


@on_hub()
async def faults(
    hub: "Hub", since: Since = "7d", by: Annotated[FaultGrouping, _BY] = FaultGrouping.NODE, output: Exported = None
) -> None:
    """Show bad GPUs, hangs, lost nodes and the like, and the GPU-hours that they cost."""
    from fournos.cli.teams import usage

    await usage.faults(hub, since, by, output)


@on_hub()
async def volumes(hub: "Hub", output: Output = None) -> None:
    """List your team's volume claims on each cluster."""
    from fournos.cli.teams import volumes

    await volumes.volumes(hub, output)
