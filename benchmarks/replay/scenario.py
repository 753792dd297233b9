"""Fits the traces to a fleet and to a few minutes. The daemon's own timers are not compressed."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import timedelta

from benchmarks.replay.traces import DAY, Bug, Fault, FaultKind, Job
from fournos.convert.launch import LaunchOptions
from fournos.sandbox.pod_script import CRASH, HANG, RUN_SECONDS, SIGTERM_SECONDS
from hearth.objects import Json

RESTARTS = 20
# The defaults, as docs/researchers/fence.md and failures.md state them.
GRACE_SECONDS = 30
NODE_LOST_SECONDS = 30
FENCE_SECONDS = 300 + GRACE_SECONDS + 10 + 1
REJECTED_POD_SECONDS = GRACE_SECONDS + 60
QUARANTINE_SECONDS = 12
# A fault outlasts its timers by this much, as a real one would, so that its end is not what saves the job.
OUTLASTS_SECONDS = 20
BUGS = {
    Bug.EXCEPTION: {CRASH: "KeyError: 'learning_rate'"},
    Bug.BAD_ADDRESS: {CRASH: "RuntimeError: CUDA error: an illegal memory access was encountered"},
    Bug.DEADLOCK: {HANG: "true"},
}


@dataclass(frozen=True)
class Scale:
    """Times are in seconds of the replay."""

    clusters: tuple[str, ...]
    nodes_each: int
    # From the first fault's start to the last one's, and from then until everything is repaired.
    span: float
    tail: float
    # When each begins, as a part of the span, and how long it lasts.
    outages: tuple[tuple[float, float], ...]
    hang_timeout: int
    # A job works for the first, and for the second on top for each day that it took in the trace.
    shortest_job: float
    job_day: float
    # One job in so many has a bug.
    bug_every: int
    # How many new jobs are kept waiting.
    backlog: int

    @property
    def nodes(self) -> dict[str, str]:
        """Each node's cluster."""
        return {f"{cluster}-{index}": cluster for cluster in self.clusters for index in range(self.nodes_each)}

    def timers(self, kind: FaultKind, pods: int) -> float:
        """How long Fournos waits on purpose after such a fault. A gang's leases are renewed until it is given up."""
        return {
            FaultKind.LOST: FENCE_SECONDS + NODE_LOST_SECONDS * (pods > 1),
            FaultKind.HANG: self.hang_timeout,
            FaultKind.OUTAGE: QUARANTINE_SECONDS + FENCE_SECONDS,
        }.get(kind, 0)


FULL = Scale(
    ("east", "west", "north", "south"),
    nodes_each=100,
    span=900,
    tail=30,
    # The first outlasts the fence, and the second ends before any lease does.
    outages=((0.1, 400), (0.75, 75)),
    hang_timeout=60,
    shortest_job=60,
    job_day=600,
    bug_every=20,
    backlog=16,
)
SMALL = Scale(
    ("east", "west"),
    nodes_each=8,
    span=10,
    tail=20,
    outages=((0.5, 12),),
    hang_timeout=8,
    shortest_job=8,
    job_day=8,
    bug_every=6,
    backlog=2,
)


def compress(trace: Sequence[Fault], scale: Scale) -> list[Fault]:
    """The faults on the fleet's nodes and the replay's clock, with the outages, in the order of their starts."""
    theirs, ours = dict.fromkeys(fault.where for fault in trace), list(scale.nodes)
    if len(theirs) > len(ours):
        raise ValueError(f"the faults name {len(theirs)} nodes, and the fleet has {len(ours)}")
    node = dict(zip(theirs, random.Random(1).sample(ours, len(theirs)), strict=True))
    first, factor = trace[0].start, scale.span / ((trace[-1].start - trace[0].start) or DAY)
    faults = []
    for fault in trace:
        start = (fault.start - first) * factor
        end = max((fault.end - first) * factor, start + scale.timers(fault.kind, pods=2) + OUTLASTS_SECONDS)
        faults.append(Fault(fault.kind, node[fault.where], start, end))
    for cluster, (part, seconds) in zip(scale.clusters, scale.outages, strict=False):
        faults.append(Fault(FaultKind.OUTAGE, cluster, part * scale.span, part * scale.span + seconds))
    repaired = (replace(fault, end=min(fault.end, scale.span + scale.tail)) for fault in faults)
    return sorted(repaired, key=lambda fault: fault.start)


def supply(trace: Sequence[Job], scale: Scale) -> Iterator[Job]:
    """The trace's jobs without end, on the replay's clock. Shuffled, so that any part has the trace's mix."""
    bugs = itertools.cycle(Bug)
    for number, job in enumerate(itertools.cycle(random.Random(1).sample(trace, len(trace)))):
        seconds = scale.shortest_job + scale.job_day * job.seconds / DAY
        yield replace(job, name=f"job-{number}", seconds=seconds, bug=None if number % scale.bug_every else next(bugs))


def manifest(job: Job, scale: Scale) -> Json:
    """What `fournos launch` makes, with annotations that script the simulated program. A bug is in its first rank."""
    launched = LaunchOptions(
        image="trainer",
        gpus=f"h100:{job.gpus // job.pods}",
        nodes=job.pods,
        name=job.name,
        restarts=RESTARTS,
        hang_timeout=timedelta(seconds=scale.hang_timeout),
    ).to_job()
    launched["metadata"]["namespace"], run = job.team, launched["spec"]["run"]
    for role in run.keys() & {"launcher", "workers"}:
        bug = BUGS[job.bug] if job.bug and role == "launcher" else {}
        script = {RUN_SECONDS: "forever", SIGTERM_SECONDS: "0"} | bug
        run[role]["template"] = run[role]["template"] | {"metadata": {"annotations": script}}
    return launched
