"""GPUs in use over time, above a strip with a mark for each fault."""

from collections.abc import Sequence
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.replay.traces import FaultKind
from hearth.objects import Json

COLOURS = ("#0072b2", "#d55e00", "#009e73")
# A second's worth of samples is finer than the page can show.
EVERY = 4


def plot(runs: Sequence[Json], path: Path) -> None:
    figure = Figure(figsize=(10, 4.8), layout="constrained")
    gpus, marks = figure.subplots(2, sharex=True, height_ratios=(4, 1))
    gpus.fill_between(*_series(runs[0], "usable"), color="0.88", linewidth=0, label="usable")
    for index, run in enumerate(runs):
        style = {"color": COLOURS[index % len(COLOURS)], "linewidth": 1.2, "zorder": 10 - index}
        gpus.plot(*_series(run, "working"), label=f"in use, {run['version']}", **style)
    gpus.set(ylabel="Simulated GPUs", ylim=(0, None))
    gpus.legend(loc="lower left", ncols=len(runs) + 1, framealpha=1, edgecolor="none")

    for row, kind in enumerate(FaultKind):
        faults = [fault for fault in runs[0]["faults"] if fault["kind"] == kind]
        starts, ends = ([fault[edge] / 60 for fault in faults] for edge in ("start", "end"))
        if kind is FaultKind.OUTAGE:
            marks.hlines([row] * len(faults), starts, ends, color="0.2", linewidth=6)
        else:
            marks.vlines(starts, row - 0.35, row + 0.35, color="0.2", linewidth=0.6)
    marks.set_yticks(range(len(FaultKind)), list(FaultKind), fontsize=8)
    marks.set(xlabel="Minutes of the replay", xlim=(0, runs[0]["samples"][-1]["at"] / 60), ylim=(len(FaultKind), -1))
    for axes in (gpus, marks):
        axes.spines[["top", "right"]].set_visible(False)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "replay"}):
        figure.savefig(path, metadata={"Date": None})


def _series(run: Json, measure: str) -> tuple[list[float], list[int]]:
    samples = run["samples"][::EVERY]
    return [each["at"] / 60 for each in samples], [each[measure] for each in samples]
