"""GPUs in use over time, above a strip with a mark for each fault."""

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from benchmarks.replay.traces import FaultKind
from hearth.objects import Json

# A second's worth of samples is finer than the page can show.
EVERY = 4


def plot(run: Json, path: Path) -> None:
    figure, samples = Figure(figsize=(10, 4.8), layout="constrained"), run["samples"][::EVERY]
    gpus, marks = figure.subplots(2, sharex=True, height_ratios=(3, 1))
    minutes = [each["at"] / 60 for each in samples]
    gpus.fill_between(minutes, [each["usable"] for each in samples], color="0.88", linewidth=0, label="usable")
    for measure in ("working", "idle"):
        gpus.plot(minutes, [each[measure] for each in samples], label=measure)
    gpus.set(ylabel="Simulated GPUs", ylim=(0, None))
    gpus.legend()

    for row, kind in enumerate(FaultKind):
        starts = [fault["start"] / 60 for fault in run["faults"] if fault["kind"] == kind]
        marks.vlines(starts, row - 0.35, row + 0.35, color="0.2", linewidth=0.6)
    marks.set_yticks(range(len(FaultKind)), list(FaultKind), fontsize=8)
    marks.set(xlabel="Minutes of the replay", xlim=(0, minutes[-1]), ylim=(len(FaultKind), -1))
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "replay"}):
        figure.savefig(path, metadata={"Date": None})
