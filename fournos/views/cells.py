"""The parts of a table. Text from a cluster is made safe here: one line, without escape codes or credentials."""

from collections.abc import Mapping
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple

from hearth.redaction import redact_text

# A column is as wide as its widest cell, so one huge value would otherwise pad every row.
SHORT, LONG = 80, 4000


class Tone(StrEnum):
    """What a cell means to the eye, and how a terminal shows that."""

    PLAIN = ""
    FAINT = "dim"
    STRONG = "bold"
    GOOD = "green"
    ACTIVE = "cyan"
    WARNING = "yellow"
    BAD = "bold red"
    MOVED = "bold magenta"


class Cell(NamedTuple):
    text: str
    tone: Tone = Tone.PLAIN


Row = Mapping[str, Cell]


def cell(value: object, tone: Tone = Tone.PLAIN, most: int = LONG) -> Cell:
    """Never empty, so that columns can be counted."""
    line = " ".join(redact_text(str(value or "")).split())
    if not line:
        return Cell("-", Tone.FAINT)
    return Cell(line if len(line) <= most else line[: most - 3] + "...", tone)


def lines(text: str) -> list[str]:
    """Of a message that may end in a traceback, whose indentation means something."""
    return [line.rstrip()[:LONG] for line in redact_text(text).splitlines() if line.strip()]


def span(length: timedelta) -> str:
    """As kubectl writes an age."""
    seconds = max(0, int(length.total_seconds()))
    for unit, size in (("d", 86400), ("h", 3600), ("m", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size}{unit}"
    return f"{seconds}s"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"
