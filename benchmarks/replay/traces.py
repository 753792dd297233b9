"""Reads the two traces, or generates small ones. Times are the traces' own."""

import csv
import json
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

DAY = 86400
NODE_GPUS = 8


class FaultKind(StrEnum):
    """What Kubernetes shows of a fault."""

    LOST = "lost node"
    SHUTDOWN = "shutdown"
    REJECTION = "rejection"
    FEWER_GPUS = "fewer GPUs"
    OUTAGE = "cluster outage"


# By the trace's class, in lower case. Any other is a lost node.
KINDS = {
    "gpu": FaultKind.FEWER_GPUS,
    "nic": FaultKind.REJECTION,
    "parameter plane cable": FaultKind.REJECTION,
    "stress test failure": FaultKind.REJECTION,
    "change": FaultKind.SHUTDOWN,
    "fan": FaultKind.SHUTDOWN,
    "test": FaultKind.SHUTDOWN,
    "training task troubleshooting": FaultKind.SHUTDOWN,
}


@dataclass(frozen=True)
class Fault:
    kind: FaultKind
    # A node, or for an outage a cluster.
    where: str
    start: float
    end: float


@dataclass(frozen=True)
class Job:
    team: str
    gpus: int
    seconds: float
    name: str = ""
    fenced: bool = False

    @property
    def pods(self) -> int:
        """The fewest that divide its GPUs evenly."""
        return next(n for n in range(1, self.gpus + 1) if self.gpus % n == 0 and self.gpus // n <= NODE_GPUS)


def read_faults(path: Path) -> list[Fault]:
    """In the order of their starts. A fault that the trace never ends lasts for ever."""
    events = sorted(json.loads(path.read_bytes()), key=lambda event: event["event_time"])
    ends = defaultdict(deque)
    for event in events:
        if event["event_type"] == "fault_end":
            ends[event["node_id"], event["fault_type"]["Class"]].append(event["event_time"] * DAY)
    faults = []
    for event in events:
        if event["event_type"] == "fault_start":
            node, name, start = event["node_id"], event["fault_type"]["Class"], event["event_time"] * DAY
            while ends[node, name] and ends[node, name][0] < start:
                ends[node, name].popleft()
            end = ends[node, name].popleft() if ends[node, name] else float("inf")
            faults.append(Fault(KINDS.get(name.lower(), FaultKind.LOST), node, start, end))
    if not faults:
        raise ValueError("it has no fault_start")
    return faults


def read_jobs(path: Path) -> list[Job]:
    """Those of a whole node or more."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, restval=""))
    jobs = [Job(f"team-{row['cluster'].lower()}", int(row["num_gpus"]), float(row["duration"])) for row in rows]
    if large := [job for job in jobs if job.gpus >= NODE_GPUS]:
        return large
    raise ValueError(f"it has no job of {NODE_GPUS} GPUs or more")


def generated_faults() -> list[Fault]:
    """Two a day, each of another node."""
    kinds = [FaultKind.REJECTION, *[FaultKind.LOST, FaultKind.FEWER_GPUS, FaultKind.SHUTDOWN] * 2, FaultKind.LOST]
    return [Fault(kind, f"node-{n}", n // 2 * DAY, (n // 2 + 1) * DAY) for n, kind in enumerate(kinds)]


def generated_jobs() -> list[Job]:
    rng = random.Random(1)
    sizes = [8, 8, 16, 8, 8, 12, 8, 24] * 5
    return [Job(rng.choice(("team-vision", "team-speech")), gpus, rng.uniform(0, 2 * DAY)) for gpus in sizes]
