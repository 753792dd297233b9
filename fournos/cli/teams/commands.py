"""The arguments and help of `teams` and `usage`. The work is imported when one runs, so that `--help` is quick."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from fournos.cli.command import on_hub
from fournos.cli.flags import Output, check_duration
from fournos.views.grouping import Grouping

if TYPE_CHECKING:
    from fournos.sdk.connection import Hub


class Export(StrEnum):
    CSV = "csv"
    JSON = "json"


@on_hub()
async def teams(hub: "Hub", output: Output = None) -> None:
    """List teams: their share of the fleet, their GPUs and their waiting jobs."""
    from fournos.cli.teams import table

    await table.teams(hub, output)


@on_hub()
async def usage(
    hub: "Hub",
    since: Annotated[
        str, typer.Option(metavar="TIME", callback=check_duration, help="From the start of that day, in UTC.")
    ] = "30d",
    by: Annotated[Grouping, typer.Option(case_sensitive=False, help="What a row stands for.")] = Grouping.TEAM,
    output: Annotated[
        Export | None, typer.Option("--output", "-o", case_sensitive=False, help="Another form of output.")
    ] = None,
) -> None:
    """Show GPU-hours, and those lost to disruptions."""
    from fournos.cli.flags import Format
    from fournos.cli.teams import usage
    from fournos.cli.terminal import dump

    report = await usage.read_report(hub, since, by)
    if output is Export.CSV:
        print(report.to_csv(), end="", flush=True)
    elif output is Export.JSON:
        dump(report.to_json(), Format.JSON)
    else:
        usage.print_table(report)
