"""The measures, from the targets' pods and the injected faults. Of the daemon it hears only that a job has ended.

It is given the time, and does no I/O.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from benchmarks.replay.scenario import GRACE_SECONDS
from benchmarks.replay.traces import NODE_GPUS, Fault, FaultKind, Job
from fournos.api import ATTEMPT_LABEL, JOB_NAME_LABEL, LEASE_ANNOTATION, ROLE_LABEL
from hearth.objects import Json, dig

# An attempt that was given up during an outage runs on until it is swept. One that runs for this long was kept.
KEPT_AFTER_SECONDS = 30


@dataclass(frozen=True)
class Pod:
    uid: str
    job: str
    attempt: str
    cluster: str
    node: str | None
    name: str = ""
    namespace: str = ""
    is_launcher: bool = True
    has_ended: bool = False
    deleting: bool = False
    # Unix seconds. The first two are the kubelet's word on the program.
    started: float | None = None
    finished: float = math.inf
    lease: float = math.inf

    @classmethod
    def of(cls, cluster: str, pod: Json) -> Self:
        meta, labels = pod["metadata"], pod["metadata"]["labels"]
        states = [each["state"] for each in pod["status"].get("containerStatuses", ())]
        times = next((state.get("running") or state.get("terminated") for state in states), None) or {}
        return cls(
            uid=meta["uid"],
            job=labels[JOB_NAME_LABEL],
            attempt=labels[ATTEMPT_LABEL],
            cluster=cluster,
            node=pod["spec"].get("nodeName"),
            name=meta["name"],
            namespace=meta["namespace"],
            is_launcher=labels[ROLE_LABEL] == "launcher",
            has_ended=pod["status"]["phase"] in ("Succeeded", "Failed"),
            deleting="deletionTimestamp" in meta,
            started=_seconds(times.get("startedAt")),
            finished=_seconds(times.get("finishedAt")) or math.inf,
            lease=float(dig(meta, "annotations", LEASE_ANNOTATION) or math.inf),
        )

    @property
    def runs(self) -> bool:
        return self.started is not None and math.isinf(self.finished) and not self.has_ended


@dataclass
class Recovery:
    """From a fault that stopped a job's work to the job's next attempt working."""

    job: str
    kind: FaultKind
    fenced: bool
    attempt: str
    at: float
    seconds: float = 0
    seconds_with_room: float = 0
    # How long the same attempt has worked again.
    resumed: float = 0


@dataclass
class Progress:
    job: Job
    work_left: float
    # By UID, those that have not ended.
    pods: dict[str, Pod] = field(default_factory=dict)
    recovery: Recovery | None = None


@dataclass(frozen=True)
class Sample:
    """In GPUs."""

    at: float
    usable: int
    working: int
    # Free, while a waiting job would fit them.
    idle: int


class Observer:
    def __init__(self, nodes: Mapping[str, str]) -> None:
        """`nodes` gives each node's cluster."""
        self.nodes = nodes
        self.jobs: dict[str, Job] = {}
        self.open: dict[str, Progress] = {}
        self.outcomes: dict[str, str] = {}
        self.recoveries: list[Recovery] = []
        self.ridden_out: Counter[FaultKind] = Counter()
        self.samples: list[Sample] = []
        self.faults: dict[str, list[FaultKind]] = defaultdict(list)
        self._killed: set[str] = set()
        self._occupants: dict[str, Pod] = {}
        # By job and pod UID: the attempt, and from when until when its program may have run.
        self._programs: dict[str, dict[str, tuple[str, float, float]]] = defaultdict(dict)

    def submitted(self, job: Job) -> None:
        self.jobs[job.name], self.open[job.name] = job, Progress(job, job.seconds)

    def ended(self, name: str, phase: str | None) -> None:
        """None stands for a job that has vanished. A success counts only if we saw the work done."""
        if progress := self.open.pop(name, None):
            is_lost = phase is None or (phase == "Succeeded" and progress.work_left > 0)
            self.outcomes[name] = "lost" if is_lost else "succeeded" if phase == "Succeeded" else "failed"
            if progress.recovery and progress.recovery.resumed:
                self.ridden_out[progress.recovery.kind] += 1

    def pod_changed(self, old: Pod | None, new: Pod | None, unix_now: float) -> None:
        pod = new or old
        for pods in (self._occupants, self.open[pod.job].pods if pod.job in self.open else {}):
            pods.pop(old.uid if old else "", None)
            if new and not new.has_ended:
                pods[new.uid] = new
        if pod.started is not None:
            # A guard kills its program whatever the API shows. Without one, the program is taken to go with its pod.
            vanished = unix_now if new is None and math.isinf(pod.lease) else math.inf
            until = min(pod.finished, pod.lease + GRACE_SECONDS, vanished)
            self._programs[pod.job][pod.uid] = pod.attempt, pod.started, until

    def fault_began(self, fault: Fault, now: float) -> list[Pod]:
        """Returns the pods whose programs it ends. Behind a lost node or an outage they run on."""
        struck = [pod for pod in self._occupants.values() if pod.runs and fault.where in (pod.node, pod.cluster)]
        for pod in struck:
            progress = self.open.get(pod.job)
            if progress and progress.work_left > 0 and any(pod in gang for gang in self._working(progress)):
                progress.recovery = Recovery(pod.job, fault.kind, progress.job.fenced, pod.attempt, now)
        self.faults[fault.where].append(fault.kind)
        killed = [] if fault.kind in (FaultKind.LOST, FaultKind.OUTAGE) else struck
        self._killed.update(pod.uid for pod in killed)
        return killed

    def fault_ended(self, fault: Fault) -> None:
        self.faults[fault.where].remove(fault.kind)

    def advance(self, now: float, elapsed: float) -> list[Pod]:
        """Take the fleet to have been as it is for `elapsed` seconds. Returns the launchers whose work is done."""
        free, working, done = self.free_nodes(), 0, []
        for progress in self.open.values():
            gangs = self._working(progress)
            if progress.recovery:
                self._follow_recovery(progress, gangs, free, now, elapsed)
            if gangs:
                working += progress.job.gpus
                progress.work_left -= elapsed
            if progress.work_left <= 0:
                done += [pod for gang in gangs for pod in gang if pod.is_launcher]
        idle = _would_fit([progress.job for progress in self.waiting()], free)
        self.samples.append(Sample(now, sum(map(self._is_usable, self.nodes)) * NODE_GPUS, working, idle))
        return done

    def free_nodes(self) -> Counter[str]:
        """How many usable nodes of each cluster have no pod."""
        taken = {pod.node for pod in self._occupants.values()}
        return Counter(cluster for node, cluster in self.nodes.items() if node not in taken and self._is_usable(node))

    def waiting(self) -> list[Progress]:
        """The jobs with work left that hold no usable node."""
        unfinished = (each for each in self.open.values() if each.work_left > 0)
        return [each for each in unfinished if not self._held(each) and not self._working(each)]

    def overlapping(self) -> list[Job]:
        """The jobs that had programs of two attempts running at once, to the second."""
        return [
            self.jobs[name]
            for name, programs in self._programs.items()
            if any(
                one != other and max(start, other_start) < min(end, other_end)
                for (one, start, end), (other, other_start, other_end) in itertools.combinations(programs.values(), 2)
            )
        ]

    def _follow_recovery(
        self, progress: Progress, gangs: list[list[Pod]], free: Counter[str], now: float, elapsed: float
    ) -> None:
        recovery = progress.recovery
        recovery.seconds = now - recovery.at
        is_back = any(gang[0].attempt != recovery.attempt for gang in gangs)
        if is_back or max((free + self._held(progress)).values(), default=0) >= progress.job.pods:
            recovery.seconds_with_room += min(elapsed, recovery.seconds)
        if is_back:
            self.recoveries.append(recovery)
            progress.recovery = None
        elif gangs:
            recovery.resumed += elapsed
            if recovery.resumed >= KEPT_AFTER_SECONDS:
                self.ridden_out[recovery.kind] += 1
                progress.recovery = None

    def _is_usable(self, node: str) -> bool:
        return not self.faults[node] and not self.faults[self.nodes[node]]

    def _held(self, progress: Progress) -> Counter[str]:
        """How many usable nodes the job has on each cluster."""
        return Counter(pod.cluster for pod in progress.pods.values() if pod.node and self._is_usable(pod.node))

    def _working(self, progress: Progress) -> list[list[Pod]]:
        """The job's attempts whose programs all run, within reach."""
        gangs = defaultdict(list)
        for pod in progress.pods.values():
            is_cut_off = self.faults[pod.cluster] or FaultKind.LOST in self.faults[pod.node]
            if pod.runs and not (pod.deleting or is_cut_off or pod.uid in self._killed):
                gangs[pod.attempt].append(pod)
        return [gang for gang in gangs.values() if len(gang) == progress.job.pods]


def _would_fit(waiting: list[Job], free: Counter[str]) -> int:
    """The GPUs of the waiting jobs that the clusters' free nodes would take, largest first."""
    free, gpus = free.copy(), 0
    for job in sorted(waiting, key=lambda job: -job.gpus):
        if cluster := next((name for name, nodes in free.items() if nodes >= job.pods), None):
            free[cluster] -= job.pods
            gpus += job.gpus
    return gpus


def _seconds(stamp: str | None) -> float | None:
    return datetime.fromisoformat(stamp).timestamp() if stamp else None
