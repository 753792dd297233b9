"""Fits the traces to a fleet and to a few minutes. docs/contributors/performance.md gives the reasons."""

import itertools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from benchmarks.replay.traces import DAY, Fault, FaultKind, Job

NODE_LOST_SECONDS = 5
GRACE_SECONDS = 2
EVICTION_SECONDS = 10
DISCOVERY_SECONDS = 10
CLOCK_SKEW_SECONDS = 10
RESTARTS = 50
FENCE_EVERY = 5
SETTINGS = {
    "HEARTH_PROBE_INTERVAL_SEC": 1,
    # Longer than the default, because five API servers and the daemon share the cores.
    "HEARTH_PROBE_TIMEOUT_SEC": 10,
    "FOURNOS_NODE_LOST_AFTER_SEC": NODE_LOST_SECONDS,
    "FOURNOS_UNSCHEDULABLE_AFTER_SEC": 5,
    "FOURNOS_CANNOT_START_AFTER_SEC": 20,
    "FOURNOS_RESERVE_AFTER_SEC": 150,
    "FOURNOS_CLOCK_SKEW_SEC": CLOCK_SKEW_SECONDS,
}


@dataclass(frozen=True)
class Scale:
    """Times are in seconds of the replay."""

    clusters: tuple[str, ...]
    nodes_each: int
    # From the first fault's start to the last one's.
    span: float
    shortest_fault: float
    outage: float
    lost_after: int
    # A job works for the first, and for the second on top for each day that it took in the trace.
    shortest_job: float
    job_day: float
    # How many new jobs are kept waiting.
    backlog: int

    @property
    def nodes(self) -> dict[str, str]:
        """Each node's cluster."""
        return {f"{cluster}-{index}": cluster for cluster in self.clusters for index in range(self.nodes_each)}


FULL = Scale(
    ("east", "west", "north", "south"),
    nodes_each=100,
    span=1080,
    shortest_fault=20,
    outage=75,
    lost_after=30,
    shortest_job=60,
    job_day=600,
    backlog=16,
)
SMALL = Scale(
    ("east", "west"),
    nodes_each=8,
    span=9,
    shortest_fault=8,
    outage=5,
    lost_after=1,
    shortest_job=4,
    job_day=4,
    backlog=4,
)


def compress(trace: Sequence[Fault], scale: Scale) -> list[Fault]:
    """The faults on the fleet's nodes and the replay's clock, with two outages, in the order of their starts."""
    theirs, ours = dict.fromkeys(fault.where for fault in trace), list(scale.nodes)
    if len(theirs) > len(ours):
        raise ValueError(f"the faults name {len(theirs)} nodes, and the fleet has {len(ours)}")
    node = dict(zip(theirs, random.Random(1).sample(ours, len(theirs)), strict=True))
    first, factor = trace[0].start, scale.span / ((trace[-1].start - trace[0].start) or DAY)
    faults = []
    for fault in trace:
        start, end = (fault.start - first) * factor, min((fault.end - first) * factor, scale.span)
        faults.append(Fault(fault.kind, node[fault.where], start, max(end, start + scale.shortest_fault)))
    for cluster, part in zip(scale.clusters, (0.25, 0.7), strict=False):
        faults.append(Fault(FaultKind.OUTAGE, cluster, part * scale.span, part * scale.span + scale.outage))
    return sorted(faults, key=lambda fault: fault.start)


def supply(trace: Sequence[Job], scale: Scale) -> Iterator[Job]:
    """The trace's jobs without end, on the replay's clock. Shuffled, so that any part has the trace's mix."""
    for number, job in enumerate(itertools.cycle(random.Random(1).sample(trace, len(trace)))):
        seconds = scale.shortest_job + scale.job_day * job.seconds / DAY
        yield replace(job, name=f"job-{number}", seconds=seconds, fenced=number % FENCE_EVERY == 0)
