"""`python -m benchmarks.replay.report`: one Markdown table and one plot from the results of one or more runs."""

import argparse
import itertools
import json
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from pathlib import Path

from benchmarks.replay import scenario
from benchmarks.replay.plot import plot
from benchmarks.replay.traces import FaultKind
from fournos.core.failover.fence import SHORTEST_LEASE_SECONDS
from hearth.objects import Json

IDLE_TARGET = 0.05
# A cluster that returns has its abandoned attempts removed, and is filled again.
REFILL_SECONDS = 150


def share(results: Json, measure: str, counts: Callable[[float], bool] = lambda _: True) -> float:
    """The part of the usable GPU time that was `idle`, or `working`, at the moments that count."""
    pairs = itertools.pairwise(results["samples"])
    spans = [(now["at"] - before["at"], now) for before, now in pairs if counts(now["at"])]
    return sum(span * now[measure] for span, now in spans) / sum(span * now["usable"] for span, now in spans)


def is_correct(results: Json) -> bool:
    """The two targets that do not depend on the machine's speed."""
    return not (results["unsuccessful"] or results["fenced_overlapping"])


def table(runs: Sequence[Json]) -> str:
    lines = [["What", *(run["version"] for run in runs), "Target"], ["---"] * (len(runs) + 2)]
    lines += [[what, *map(cell, runs), target] for what, cell, target in _rows(runs[0]["scale"]["lost_after"])]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _rows(lost_after: int) -> Iterator[tuple[str, Callable[[Json], str], str]]:
    yield "Node faults and cluster outages", _faults, ""
    yield "Jobs failed, lost or stuck", _outcomes, "None"
    yield "Fenced jobs with two live attempts", _fenced, "None"
    yield "Other jobs with two live attempts", lambda run: str(len(run["others_overlapping"])), "Allowed"
    yield "GPU time idle while a waiting job would fit", _idle, f"Under {IDLE_TARGET:.0%}"
    yield f"… leaving out the {REFILL_SECONDS} s after each outage", _idle_apart_from_refills, ""
    yield "GPU time in which jobs worked", lambda run: f"{share(run, 'working'):.1%}", ""
    yield "A fault, to its job running again while there is room: median, 99th percentile, worst", _recoveries(), ""

    grace, lease = scenario.GRACE_SECONDS, max(lost_after, SHORTEST_LEASE_SECONDS)
    fence = f"{lease} s lease, {grace} s grace, {scenario.CLOCK_SKEW_SECONDS} s skew and 1 s"
    not_ready = f"{scenario.NODE_LOST_SECONDS} s not Ready"
    crashes = (FaultKind.FEWER_GPUS, FaultKind.REJECTION, FaultKind.SHUTDOWN)
    for what, kinds, fenced, timers in (
        ("a fault that ends the program", crashes, False, "none"),
        ("a fault that ends the program, fenced", crashes, True, f"none, but after a rejected pod {fence}"),
        ("a lost node", [FaultKind.LOST], False, f"{not_ready} and {grace} s grace"),
        ("a lost node, fenced", [FaultKind.LOST], True, f"{not_ready}, then {fence}, or the node's return"),
        ("an outage", [FaultKind.OUTAGE], False, f"three failed probes and {lost_after} s"),
        ("an outage, fenced", [FaultKind.OUTAGE], True, f"one failed probe, {fence}"),
    ):
        yield f"… after {what}", _recoveries(kinds, fenced), f"Timers: {timers}"
    yield "The same for all, the wait for room included", _recoveries(clock="seconds"), ""
    yield "Attempts that outlasted their fault", lambda run: str(sum(run["ridden_out"].values())), ""
    yield "Quarantines", _quarantines, "Two; more mean an overloaded machine"
    yield "Cores used: the daemon; everything", _cores, ""


def _faults(run: Json) -> str:
    outages = sum(fault["kind"] == FaultKind.OUTAGE for fault in run["faults"])
    return f"{len(run['faults']) - outages} and {outages}, in {run['samples'][-1]['at'] / 60:.1f} minutes"


def _outcomes(run: Json) -> str:
    counts = [f"{count} {outcome}" for outcome, count in run["outcomes"].items() if outcome != "succeeded"]
    return _judged(f"{', '.join(counts) or 'None'} of {sum(run['outcomes'].values()):,}", not counts)


def _fenced(run: Json) -> str:
    count = len(run["fenced_overlapping"])
    return _judged(f"{count or 'None'} of {run['fenced']}{'' if run['has_fence'] else ', with no fence'}", not count)


def _idle(run: Json) -> str:
    return _judged(f"{share(run, 'idle'):.1%}", share(run, "idle") < IDLE_TARGET)


def _idle_apart_from_refills(run: Json) -> str:
    ends = [fault["end"] for fault in run["faults"] if fault["kind"] == FaultKind.OUTAGE]
    return f"{share(run, 'idle', lambda at: not any(0 <= at - end < REFILL_SECONDS for end in ends)):.1%}"


def _recoveries(
    kinds: Collection[FaultKind] = tuple(FaultKind), fenced: bool | None = None, clock: str = "seconds_with_room"
) -> Callable[[Json], str]:
    def cell(run: Json) -> str:
        chosen = (each for each in run["recoveries"] if each["kind"] in kinds)
        times = sorted(each[clock] for each in chosen if fenced in (None, each["fenced"]))
        if not times:
            return "No case"
        ranks = (times[math.ceil(part * len(times)) - 1] for part in (0.5, 0.99, 1))
        return f"{', '.join(f'{seconds:.1f}' for seconds in ranks)} s, of {len(times)}"

    return cell


def _quarantines(run: Json) -> str:
    return "Unknown" if run["quarantines"] is None else str(sum(run["quarantines"].values()))


def _cores(run: Json) -> str:
    cpu, seconds = run["cpu_seconds"], run["samples"][-1]["at"]
    return f"{cpu['daemon'] / seconds:.2f}; {sum(cpu.values()) / seconds:.2f}"


def _judged(text: str, is_met: bool) -> str:
    return text if is_met else f"{text}: **missed**"


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.replay.report", description=__doc__)
    parser.add_argument("results", nargs="+", type=Path, help="the JSON files that `make replay` wrote")
    parser.add_argument("--plot", type=Path, required=True, help="the SVG file to write")
    options = parser.parse_args()
    try:
        runs = [json.loads(path.read_bytes()) for path in options.results]
    except (OSError, ValueError) as error:
        parser.error(f"cannot read the results: {error}")
    if any(run["faults"] != runs[0]["faults"] for run in runs):
        parser.error("these runs replayed different faults")
    print(table(runs))
    plot(runs, options.plot)


if __name__ == "__main__":
    main()
