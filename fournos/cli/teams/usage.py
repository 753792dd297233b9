"""`fournos usage`."""

from datetime import UTC, datetime

from fournos.cli.terminal import Columns, say, warn
from fournos.core.accounting.ledger import RETENTION
from fournos.sdk.connection import Hub
from fournos.sdk.usage import read_usage
from fournos.views.gpu_hours import Report
from fournos.views.grouping import Grouping
from hearth.api import duration


async def read_report(hub: Hub, since: str, by: Grouping) -> Report:
    now = datetime.now(UTC)
    if duration(since) > RETENTION:
        warn(f"figures are kept for {RETENTION.days} days")
    return Report.of(await read_usage(hub, now, {}), by, (now - min(duration(since), RETENTION)).date())


def print_table(report: Report) -> None:
    say(f"{'GPU' if report.totals else 'No GPU'}-hours since {report.since} 00:00 UTC.", stderr=True)
    Columns().print(report.rows())
