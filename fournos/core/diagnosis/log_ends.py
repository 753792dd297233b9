"""What is kept of the end of one pod's log, so that no log has to be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from fournos.api import Run, patterns
from fournos.core.diagnosis.first_fault import LogSummary, scan

# torchrun's summary and C++ frames can put hundreds of lines after the telling one.
LINES = 1000
# A rule does not see a line that the program has outlived for longer.
_RULE_WINDOW = timedelta(minutes=2)
# What comes this shortly before an error belongs to it, as a traceback does.
_ERROR_PREFACE = timedelta(seconds=2)


@dataclass(frozen=True)
class LogEnd:
    summary: LogSummary
    # The patterns of the job's failure rules that a recent line matches, each with that line.
    matches: Mapping[str, str]
    # The last line that counts as progress and came before the errors.
    progressed_at: datetime | None
    # The program had not been seen to end when this was read, so its last words may be missing.
    was_running: bool = False


@dataclass(frozen=True)
class LogEnds:
    read_at: datetime
    # A pod whose log could not be read is absent.
    by_pod: Mapping[str, LogEnd]


def summarize(lines: Sequence[tuple[datetime, str]], run: Run, ended_at: datetime | None = None) -> LogEnd:
    """`lines` have the kubelet's timestamps, and the oldest comes first."""
    summary = scan(lines)
    recent = [line for line in lines if (ended_at or lines[-1][0]) - line[0] <= _RULE_WINDOW]
    found = {rule.log_pattern: _last_match(rule.log_pattern, recent) for rule in run.failure_rules if rule.log_pattern}
    first_error = min((each.time for each in summary.errors), default=None)
    sound = [line for line in lines if first_error is None or first_error - line[0] > _ERROR_PREFACE]
    progress = _last_match(run.progress_pattern, sound)
    return LogEnd(summary, {key: line[1] for key, line in found.items() if line}, progress[0] if progress else None)


def _last_match(pattern: str, lines: Sequence[tuple[datetime, str]]) -> tuple[datetime, str] | None:
    index = patterns.last_match(pattern, [text.encode(errors="replace") for _, text in lines])
    return None if index is None else lines[index]
