"""`make replay`: plays node faults to the real daemon, on simulated nodes. See docs/contributors/performance.md."""

import argparse
import asyncio
import json
import os
import sys
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import structlog

from benchmarks.replay import report, scenario, traces
from benchmarks.replay.plot import plot
from benchmarks.replay.replay import replay
from fournos.daemon.main import collect_garbage_rarely

T = TypeVar("T")


def readable_by(read: Callable[[Path], T]) -> Callable[[str], T]:
    def convert(path: str) -> T:
        try:
            return read(Path(path))
        except KeyError as error:
            raise argparse.ArgumentTypeError(f"{path} lacks the field {error}") from None
        except (OSError, ValueError, TypeError) as error:
            raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None

    return convert


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay", description=__doc__)
    parser.add_argument("--faults", type=readable_by(traces.read_faults), help="a JSON file of node faults")
    parser.add_argument("--jobs", type=readable_by(traces.read_jobs), help="a CSV file of jobs")
    parser.add_argument("--minutes", type=float, help="from the first fault to the last; default 15")
    results = Path(tempfile.gettempdir()) / "fournos-replay"
    parser.add_argument("--results", type=Path, default=results, help=f"a folder; default {results}")
    return parser


def main() -> int:
    options = parser().parse_args()
    if bool(options.faults) != bool(options.jobs):
        parser().error("give both the faults and the jobs, or neither")
    scale = scenario.FULL if options.faults else scenario.SMALL
    if options.minutes is not None:
        if not 0 < options.minutes <= 300:
            parser().error("the minutes must be more than 0, and at most 300")
        scale = replace(scale, span=options.minutes * 60)

    structlog.configure(
        wrapper_class=structlog.make_filtering_bound_logger("warning"),
        logger_factory=structlog.PrintLoggerFactory(sys.stderr),
    )
    # The control plane's programs spend memory to save the cores that they share with the daemon.
    os.environ.setdefault("GOGC", "400")
    collect_garbage_rarely()  # This process relays the probes, so a long collection would be charged to the daemon.
    try:
        faults = scenario.compress(options.faults or traces.generated_faults(), scale)
        options.results.mkdir(parents=True, exist_ok=True)
    except (OSError, ValueError) as error:
        parser().error(str(error))
    # A small run must not overwrite a long one.
    path = options.results / ("recorded.json" if options.faults else "generated.json")
    results = asyncio.run(replay(scale, faults, options.jobs or traces.generated_jobs(), path.with_suffix(".log")))

    path.write_text(json.dumps(results))
    plot(results, path.with_suffix(".svg"))
    print(f"{report.table(results)}\n\nThe results are in {path}, beside their plot and the daemon's log.")
    return int(any(report.violations(results).values()))


if __name__ == "__main__":
    sys.exit(main())
