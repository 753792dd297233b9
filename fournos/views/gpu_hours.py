"""GPU-hours as a table, as CSV and as JSON."""

import csv
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from io import StringIO
from typing import Self

from fournos.core.accounting.ledger import Account, GpuTime
from fournos.views.cells import SHORT, Cell, Row, Tone, cell
from fournos.views.grouping import Grouping
from hearth.objects import Json
from hearth.redaction import redact_text

OTHERS = "(others)"
# A spreadsheet runs a cell that begins with one of these, or with its full-width form.
_FORMULA_STARTS = tuple("=+-@\uff1d\uff0b\uff0d\uff20")


@dataclass(frozen=True)
class Report:
    by: Grouping
    since: date
    # The largest first. None stands for the owners that a ledger has merged.
    totals: Mapping[str | None, GpuTime]

    @classmethod
    def of(cls, rows_by_team: Mapping[str, Mapping[Account, GpuTime]], by: Grouping, since: date) -> Self:
        totals: dict[str | None, GpuTime] = {team: GpuTime() for team in rows_by_team if by is Grouping.TEAM}
        for team, rows in rows_by_team.items():
            for account, used in rows.items():
                if account.day >= since:
                    name = _group(by, team, account)
                    totals[name] = used.plus(totals.get(name, GpuTime()))
        return cls(by, since, dict(sorted(totals.items(), key=lambda each: (-each[1].seconds, each[0] or ""))))

    def rows(self) -> list[Row]:
        return [
            {
                self.by.upper(): name_cell(name),
                "GPU-HOURS": cell(f"{hours(used.seconds):.2f}"),
                "LOST": cell(f"{hours(used.lost):.2f}", Tone.WARNING if used.lost else Tone.PLAIN),
            }
            for name, used in self.totals.items()
        ]

    def to_json(self) -> Json:
        field = "gpuType" if self.by is Grouping.GPU_TYPE else self.by.value
        rows = [
            {field: name, "gpuHours": hours(used.seconds), "lostGpuHours": hours(used.lost)}
            for name, used in self.totals.items()
        ]
        return {"since": f"{self.since}T00:00:00Z", "by": self.by.value, "rows": rows}

    def to_csv(self) -> str:
        rows = ([name, hours(used.seconds), hours(used.lost)] for name, used in self.totals.items())
        return to_csv([self.by.replace("-", "_"), "gpu_hours", "lost_gpu_hours"], rows)


def to_csv(header: Sequence[str], rows: Iterable[Sequence[str | float | None]]) -> str:
    text = StringIO()
    csv.writer(text, lineterminator="\n").writerow(header)
    # Every name is quoted: some spreadsheets also split at semicolons and tabs.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    for row in rows:
        writer.writerow(OTHERS if each is None else _as_text(each) if isinstance(each, str) else each for each in row)
    return text.getvalue()


def name_cell(name: str | None) -> Cell:
    return cell(name, most=SHORT) if name else cell(OTHERS if name is None else "(none)", Tone.FAINT)


def by_day(rows_by_team: Mapping[str, Mapping[Account, GpuTime]], first: date, last: date) -> list[Json]:
    """Every day, also one without any use."""
    days = {first + timedelta(days=offset): GpuTime() for offset in range((last - first).days + 1)}
    for rows in rows_by_team.values():
        for account, used in rows.items():
            if account.day in days:
                days[account.day] = used.plus(days[account.day])
    return [
        {"day": str(day), "gpuHours": hours(used.seconds), "lostGpuHours": hours(used.lost)}
        for day, used in days.items()
    ]


def _group(by: Grouping, team: str, account: Account) -> str | None:
    names = {Grouping.OWNER: account.owner, Grouping.CLUSTER: account.cluster, Grouping.GPU_TYPE: account.gpu_type}
    return names.get(by, team)


def hours(seconds: int) -> float:
    return round(seconds / 3600, 4)


def _as_text(name: str) -> str:
    text = redact_text(name)
    return f"'{text}" if text[:1].isspace() or text.startswith(_FORMULA_STARTS) else text
