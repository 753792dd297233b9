"""Where output goes. Text from a cluster stays text: it is never read as markup, and loses its escape codes."""

import json
from collections.abc import Sequence

import yaml
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from fournos.cli.flags import Format
from fournos.views.cells import Cell, Row, Tone, cell
from hearth.documents.scalars import Dumper
from hearth.redaction import printable, redact_text

# Wider than any row, so that a pipe gets one line for each.
_UNLIMITED = 10_000
_LEAST_OF_LAST_COLUMN = 12


def console(*, stderr: bool = False) -> Console:
    made = Console(stderr=stderr, markup=False, highlight=False, emoji=False)
    if not made.is_terminal:
        made.width = _UNLIMITED
    return made


def say(*parts: str | Cell, stderr: bool = False) -> None:
    line = Text.assemble(*(redact_text(part) if isinstance(part, str) else _safe(part) for part in parts))
    console(stderr=stderr).print(line, soft_wrap=True)


def _safe(part: Cell) -> Cell:
    return part._replace(text=printable(part.text))


def complain(problem: object) -> None:
    say(Cell("error: ", Tone.BAD), cell(problem), stderr=True)


def warn(problem: object) -> None:
    say(Cell("warning: ", Tone.WARNING), cell(problem), stderr=True)


class Columns:
    """Prints rows as kubectl does. It remembers its widths, so that a later row lines up with the earlier ones."""

    def __init__(self, *, header: bool = True, indent: int = 0, clip: bool = False) -> None:
        self._console = console()
        self._widths: dict[str, int] = {}
        self._header, self._indent, self._clip = header, indent, clip

    def print(self, rows: Sequence[Row]) -> None:
        rows = [{name: _safe(each) for name, each in row.items()} for row in rows]
        if rows and self._header and not self._widths:
            rows = [{name: Cell(name, Tone.STRONG) for name in rows[0]}, *rows]
        for row in rows:
            self._widths = {name: max(cell_len(each.text), self._widths.get(name, 0)) for name, each in row.items()}
        if rows:
            self._console.print(Text("\n").join(map(self._line, rows)), soft_wrap=True)

    def _line(self, row: Row) -> Text:
        *first, (_, last) = row.items()
        line = Text(" " * self._indent)
        for name, each in first:
            line.append(*each).append(" " * (self._widths[name] - cell_len(each.text) + 2))
        least = line.cell_len + _LEAST_OF_LAST_COLUMN
        line.append(*last).rstrip()
        if self._clip:
            line.truncate(max(least, self._console.width), overflow="ellipsis")
        return line


def dump(value: object, form: Format) -> None:
    """Both forms write control characters as escapes."""
    if form is Format.JSON:
        print(json.dumps(value, indent=2), flush=True)
    else:
        print(yaml.dump(value, Dumper=Dumper, explicit_start=True, sort_keys=False), end="", flush=True)
