"""The answer to one check."""

from dataclasses import dataclass
from enum import StrEnum

UPGRADE_CHART = "run `helm upgrade` with the chart of this version"


class Level(StrEnum):
    OK = "ok"
    SKIPPED = "skipped"
    WARNING = "warning"
    PROBLEM = "problem"


@dataclass(frozen=True)
class Finding:
    level: Level
    message: str
    fix: str = ""
