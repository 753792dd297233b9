"""`python -m benchmarks.replay.report FILE`: the Markdown table of a run's results."""

import itertools
import json
import math
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from benchmarks.replay.traces import FaultKind
from benchmarks.returning import TARGET_SECONDS as QUOTA_TARGET
from hearth.objects import Json

IDLE_TARGET, RECOVERY_TARGET, ATTEMPTS_TARGET = 0.05, 60, 3


def share(results: Json, measure: str) -> float:
    """The part of the usable GPU time that was `idle`, `idle_unclaimed` or `working`."""
    spans = [(now["at"] - before["at"], now) for before, now in itertools.pairwise(results["samples"])]
    return sum(span * now[measure] for span, now in spans) / sum(span * now["usable"] for span, now in spans)


def violations(results: Json) -> dict[str, list[str]]:
    """The jobs or nodes that miss each of the targets that do not depend on the machine's speed."""
    jobs = results["jobs"]
    return {
        "Sound jobs that failed, were lost or got stuck": [
            job["name"] for job in jobs if not job["bug"] and job["outcome"] != "succeeded"
        ],
        f"Jobs with a bug that did not fail within {ATTEMPTS_TARGET} attempts that met no fault": [
            job["name"]
            for job in jobs
            if job["bug"] and (job["outcome"] != "failed" or job["undisturbed_attempts"] > ATTEMPTS_TARGET)
        ],
        "Jobs with two live attempts": results["overlapping"],
        "Nodes that were avoided before they had any fault": results["wrongly_avoided"],
    }


def table(results: Json) -> str:
    rows = (
        f"| {what} | {cell} | {target}{'' if met else ': **missed**'} |" for what, cell, target, met in _rows(results)
    )
    return "\n".join(["| What | Measured | Target |", "|---|---|---|", *rows])


def _rows(run: Json) -> Iterator[tuple[str, object, str, bool]]:
    kinds, bugs = Counter(fault["kind"] for fault in run["faults"]), sum(bool(job["bug"]) for job in run["jobs"])
    counts = ", ".join(f"{kind} {count}" for kind, count in kinds.most_common())
    yield f"Faults in {run['samples'][-1]['at'] / 60:.1f} minutes", counts, "", True
    yield "Sound jobs; jobs with a bug", f"{len(run['jobs']) - bugs}; {bugs}", "", True
    for what, names in violations(run).items():
        yield what, len(names), "0", not names

    idle = share(run, "idle")
    yield "GPU time idle while a waiting job would fit", f"{idle:.1%}", f"{IDLE_TARGET:.0%}", idle < IDLE_TARGET
    yield "… without GPUs kept for a job that waits for a timer", f"{share(run, 'idle_unclaimed'):.1%}", "", True
    yield "GPU time in which jobs worked", f"{share(run, 'working'):.1%}", "", True

    restarts = [each for each in run["recoveries"] if each["restarted"]]
    times = [each["beyond_timers"] for each in restarts]
    what = "From a fault to running again, with room and beyond the timers: median, 99th percentile, worst"
    yield what, _spread(times), f"{RECOVERY_TARGET} s", not times or _percentile(times, 0.99) <= RECOVERY_TARGET
    for kind in FaultKind:
        yield (
            f"… after a {kind}",
            _spread([each["beyond_timers"] for each in restarts if each["kind"] == kind]),
            "",
            True,
        )
    yield "The same with the timers and the wait for room", _spread([each["seconds"] for each in restarts]), "", True
    yield "Attempts that outlasted their fault", len(run["recoveries"]) - len(restarts), "", True

    for cluster, seconds in run["quota_back"].items():
        yield (
            f"From the return of {cluster} to its quota",
            f"{seconds:.1f} s",
            f"{QUOTA_TARGET} s",
            seconds <= QUOTA_TARGET,
        )
    outages = kinds[FaultKind.OUTAGE]
    yield "Quarantines", run["quarantines"], f"{outages}, one for each outage", run["quarantines"] <= outages
    yield "Exits of the daemon", run["daemon_exits"], "0", not run["daemon_exits"]
    yield "The machine's processors were busy", f"{run['cpu_percent']:.0f}%", "", True


def _percentile(times: Sequence[float], part: float) -> float:
    return sorted(times)[math.ceil(part * len(times)) - 1]


def _spread(times: Sequence[float]) -> str:
    if not times:
        return "No case"
    return f"{', '.join(f'{_percentile(times, part):.1f}' for part in (0.5, 0.99, 1))} s, of {len(times)}"


if __name__ == "__main__":
    print(table(json.loads(Path(sys.argv[1]).read_bytes())))
