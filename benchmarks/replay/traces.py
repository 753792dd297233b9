"""Reads the two traces, or generates small ones. Times are the traces' own."""

import csv
import itertools
import json
import random
from collections import defaultdict, deque
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

DAY = 86400
NODE_GPUS = 8


class FaultKind(StrEnum):
    """What a job and Kubernetes see of a fault. Of several faults of one node, the first in this order shows."""

    # The node goes silent, and nothing proves that it is off.
    LOST = "lost node"
    SHUTDOWN = "shutdown"
    # The program crashes, and the kubelet rejects new pods.
    REJECTION = "rejection"
    # The program crashes with an ECC error, and the node offers one GPU fewer.
    BAD_GPU = "bad GPU"
    # In these two the node looks well, and takes the next pod. Programs cause both as well.
    DEVICE_ERROR = "device error"
    HANG = "hang"
    OUTAGE = "cluster outage"


class Bug(StrEnum):
    """What a job's own program does just after each start."""

    EXCEPTION = "exception"
    BAD_ADDRESS = "illegal memory access"
    DEADLOCK = "deadlock"


# The first row decides that has a word of the fault's class and description, in lower case.
KINDS = {
    FaultKind.REJECTION: ("stress test",),
    FaultKind.BAD_GPU: ("ecc", "xid", "gpu lost", "gpu device not found"),
    FaultKind.DEVICE_ERROR: ("gpu device", "data corruption"),
    FaultKind.HANG: ("nic lost", "gid error", "link down", "nvidia-smi", "file system"),
    # What is slow, hot or due for maintenance is switched off by its operators.
    FaultKind.SHUTDOWN: ("low", "temperature", "fan", "redundancy", "change", "offline", "firmware", "configuration"),
    FaultKind.LOST: ("power", "motherboard", "cpu", "card", "crash", "panic", "kubelet"),
}
# Faults that the trace does not explain take turns.
UNEXPLAINED = (FaultKind.LOST, FaultKind.HANG, FaultKind.DEVICE_ERROR)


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
    bug: Bug | None = None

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
    faults, unexplained = [], itertools.cycle(UNEXPLAINED)
    for event in events:
        if event["event_type"] == "fault_start":
            node, name, start = event["node_id"], event["fault_type"]["Class"], event["event_time"] * DAY
            while ends[node, name] and ends[node, name][0] < start:
                ends[node, name].popleft()
            end = ends[node, name].popleft() if ends[node, name] else float("inf")
            said = f"{name} {event['fault_type'].get('Desc', '')}".lower()
            kind = next((kind for kind, words in KINDS.items() if any(word in said for word in words)), None)
            faults.append(Fault(kind or next(unexplained), node, start, end))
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
    """One of each kind, a day apart."""
    return [Fault(kind, f"node-{n}", n * DAY, (n + 1) * DAY) for n, kind in enumerate(KINDS)]


def generated_jobs() -> list[Job]:
    rng = random.Random(1)
    sizes = [8, 8, 16, 8, 8, 12, 8, 24] * 5
    return [Job(rng.choice(("team-vision", "team-speech")), gpus, rng.uniform(0, 2 * DAY)) for gpus in sizes]
