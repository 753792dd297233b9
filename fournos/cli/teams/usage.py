"""`fournos usage` and `fournos faults`."""

from datetime import UTC, date, datetime

from fournos.cli.flags import Export, Format
from fournos.cli.terminal import Columns, dump, say, warn
from fournos.core.accounting.ledger import RETENTION, Ledger
from fournos.sdk.connection import Hub
from fournos.sdk.usage import read_usage
from fournos.views.faults import FaultReport
from fournos.views.gpu_hours import Report
from fournos.views.grouping import FaultGrouping, Grouping
from hearth.api import duration


async def usage(hub: Hub, since: str, by: Grouping, output: Export | None) -> None:
    ledgers, day = await _read(hub, since)
    report = Report.of({team: each.rows for team, each in ledgers.items()}, by, day)
    _print(report, "GPU-hours" if report.totals else "No GPU-hours", output)


async def faults(hub: Hub, since: str, by: FaultGrouping, output: Export | None) -> None:
    ledgers, day = await _read(hub, since)
    report = FaultReport.of(ledgers, by, day)
    _print(report, "Faults" if report.totals else "No faults", output)


async def _read(hub: Hub, since: str) -> tuple[dict[str, Ledger], date]:
    now = datetime.now(UTC)
    if duration(since) > RETENTION:
        warn(f"figures are kept for {RETENTION.days} days")
    return await read_usage(hub, now, {}), (now - min(duration(since), RETENTION)).date()


def _print(report: Report | FaultReport, title: str, output: Export | None) -> None:
    if output is Export.CSV:
        print(report.to_csv(), end="", flush=True)
    elif output is Export.JSON:
        dump(report.to_json(), Format.JSON)
    else:
        say(f"{title} since {report.since} 00:00 UTC.", stderr=True)
        Columns().print(report.rows())
