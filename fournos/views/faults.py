"""Faults, and the GPU-hours that they cost, as a table, as CSV and as JSON."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import date
from typing import Self

from fournos.core.accounting.ledger import Ledger
from fournos.views.cells import Row, Tone, cell
from fournos.views.gpu_hours import hours, name_cell, to_csv
from fournos.views.grouping import FaultGrouping
from hearth.objects import Json

Names = tuple[str | None, ...]


@dataclass
class Total:
    causes: Counter[str] = field(default_factory=Counter)
    lost: int = 0

    @property
    def in_words(self) -> str:
        return ", ".join(f"{count} {cause}" for cause, count in self.causes.most_common() if count)


@dataclass(frozen=True)
class FaultReport:
    by: FaultGrouping
    since: date
    # By the values of `columns`. The most faults first.
    totals: Mapping[Names, Total]

    @classmethod
    def of(cls, ledgers_by_team: Mapping[str, Ledger], by: FaultGrouping, since: date) -> Self:
        totals: defaultdict[Names, Total] = defaultdict(Total)
        for team, ledger in ledgers_by_team.items():
            for account, cost in ledger.faults.items():
                if account.day >= since:
                    names = account._asdict() | {"team": team}
                    total = totals[tuple(names[column] for column in _columns(by))]
                    total.causes[account.cause] += cost.faults
                    total.lost += cost.lost
        ranked = sorted(totals.items(), key=lambda each: (-each[1].causes.total(), -each[1].lost, str(each[0])))
        return cls(by, since, dict(ranked))

    def of_nodes(self) -> Self:
        """Of a report by node, only the rows that name one."""
        return replace(self, totals={names: total for names, total in self.totals.items() if names[0]})

    def rows(self) -> list[Row]:
        return [
            {column.upper(): name_cell(name) for column, name in zip(_columns(self.by), names, strict=True)}
            | {
                "FAULTS": cell(str(total.causes.total())),
                "LOST GPU-HOURS": cell(f"{hours(total.lost):.2f}", Tone.WARNING if total.lost else Tone.PLAIN),
            }
            | ({} if self.by is FaultGrouping.CAUSE else {"CAUSES": cell(total.in_words)})
            for names, total in self.totals.items()
        ]

    def to_json(self) -> Json:
        rows = [
            dict(zip(_columns(self.by), names, strict=True))
            | {"faults": total.causes.total(), "lostGpuHours": hours(total.lost), "causes": dict(total.causes)}
            for names, total in self.totals.items()
        ]
        return {"since": f"{self.since}T00:00:00Z", "by": self.by.value, "rows": rows}

    def to_csv(self) -> str:
        rows = ([*names, each.causes.total(), hours(each.lost), each.in_words] for names, each in self.totals.items())
        return to_csv([*_columns(self.by), "faults", "lost_gpu_hours", "causes"], rows)


def _columns(by: FaultGrouping) -> tuple[str, ...]:
    """Two clusters may have nodes of the same name."""
    return ("node", "cluster") if by is FaultGrouping.NODE else (by.value,)
