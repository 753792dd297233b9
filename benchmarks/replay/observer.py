"""The measures, from the targets' pods, the injected faults and what a user can see on the hub.

It is given the time, in Unix seconds, and does no I/O.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import dataclass, field
from datetime import datetime
from typing import Self

from benchmarks.replay.scenario import GRACE_SECONDS, REJECTED_POD_SECONDS, Scale
from benchmarks.replay.traces import NODE_GPUS, Fault, FaultKind, Job
from fournos.api import ATTEMPT_LABEL, JOB_NAME_LABEL, LEASE_ANNOTATION
from hearth.objects import Json, dig


@dataclass(frozen=True)
class Pod:
    uid: str
    job: str
    attempt: str
    cluster: str
    node: str | None
    name: str = ""
    namespace: str = ""
    has_ended: bool = False
    is_rejected: bool = False
    deleting: bool = False
    # The first two are the kubelet's word on the program.
    started: float | None = None
    finished: float = math.inf
    lease: float = math.inf

    @classmethod
    def of(cls, cluster: str, pod: Json) -> Self:
        meta, status = pod["metadata"], pod["status"]
        states = [each["state"] for each in status.get("containerStatuses", ())]
        times = next((state.get("running") or state.get("terminated") for state in states), None) or {}
        return cls(
            uid=meta["uid"],
            job=meta["labels"][JOB_NAME_LABEL],
            attempt=meta["labels"][ATTEMPT_LABEL],
            cluster=cluster,
            node=pod["spec"].get("nodeName"),
            name=meta["name"],
            namespace=meta["namespace"],
            has_ended=status["phase"] in ("Succeeded", "Failed"),
            is_rejected=status.get("message", "").startswith("Pod was rejected"),
            deleting="deletionTimestamp" in meta,
            started=_seconds(times.get("startedAt")),
            finished=_seconds(times.get("finishedAt")) or math.inf,
            lease=float(dig(meta, "annotations", LEASE_ANNOTATION) or math.inf),
        )

    @property
    def runs(self) -> bool:
        return self.started is not None and math.isinf(self.finished) and not self.has_ended


@dataclass(frozen=True)
class Status:
    phase: str | None = None
    # Where it holds quota.
    cluster: str | None = None
    restart_at: float = 0

    @classmethod
    def of(cls, job: Json) -> Self:
        status = job.get("status", {})
        return cls(status.get("phase"), status.get("cluster"), _seconds(dig(status, "attempt", "restartAt")) or 0)


@dataclass
class Recovery:
    """From a fault that stopped a job's work until it works again, whatever else strikes it meanwhile."""

    job: str
    kind: FaultKind
    attempt: str
    at: float
    seconds: float = 0
    # The part in which no timer ran and a cluster had the nodes for it.
    beyond_timers: float = 0
    # False if the same attempt outlasted the fault.
    restarted: bool = False


@dataclass
class Progress:
    job: Job
    work_left: float
    status: Status = field(default_factory=Status)
    # By UID, those that have not ended.
    pods: dict[str, Pod] = field(default_factory=dict)
    recovery: Recovery | None = None
    # By node or cluster, until when its fault makes Fournos wait.
    timers: dict[str, float] = field(default_factory=dict)
    # A gang that has begun waits for proof that a rejected pod does not run.
    rejected_at: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Sample:
    """In GPUs."""

    at: float
    usable: int
    working: int
    # Free, while a waiting job would fit them.
    idle: int
    # The same without those whose quota is kept for a job that waits for a timer.
    idle_unclaimed: int


class Observer:
    def __init__(self, scale: Scale) -> None:
        self.scale, self.nodes = scale, scale.nodes
        self.jobs: dict[str, Job] = {}
        self.open: dict[str, Progress] = {}
        self.outcomes: dict[str, str] = {}
        self.recoveries: list[Recovery] = []
        self.samples: list[Sample] = []
        # By job and attempt, the first fault that met it: its kind and its node or cluster.
        self.struck: dict[str, dict[str, tuple[FaultKind, str]]] = defaultdict(dict)
        self.wrongly_avoided: set[str] = set()
        # For each cluster that has returned, the seconds until it had quota again.
        self.quota_back: dict[str, float] = {}
        # By node or cluster: its faults, and the one that shows.
        self.faults: dict[str, list[FaultKind]] = {}
        self.shown: dict[str, FaultKind] = {}
        self._returned_at: dict[str, float] = {}
        self._occupants: dict[str, Pod] = {}
        # By job and pod UID: the attempt, and from when until when its program may have run.
        self._programs: dict[str, dict[str, tuple[str, float, float]]] = defaultdict(dict)

    def submitted(self, job: Job) -> None:
        self.jobs[job.name], self.open[job.name] = job, Progress(job, math.inf if job.bug else job.seconds)

    def job_changed(self, name: str, status: Status | None) -> None:
        """A success counts only if we saw the work done."""
        if name in self.open and status and status.phase not in ("Succeeded", "Failed", "Stopped"):
            self.open[name].status = status
        elif progress := self.open.pop(name, None):
            is_lost = status is None or (status.phase == "Succeeded" and progress.work_left > 0)
            self.outcomes[name] = "lost" if is_lost else status.phase.lower()

    def pod_changed(self, old: Pod | None, new: Pod | None, now: float) -> None:
        pod = new or old
        progress = self.open.get(pod.job)
        for pods in (self._occupants, progress.pods if progress else {}):
            pods.pop(old.uid if old else "", None)
            if new and not new.has_ended:
                pods[new.uid] = new
        if pod.started is not None:
            # A guard kills its program whatever the API shows, and an absent pod proves nothing.
            self._programs[pod.job][pod.uid] = pod.attempt, pod.started, min(pod.finished, pod.lease + GRACE_SECONDS)
        if progress and new and new.is_rejected:
            progress.rejected_at.setdefault(new.attempt, now)
        if progress and new and new.node in self.shown and not (old and old.node):
            self._strike(progress, new, new.node, now)

    def fault_changed(self, fault: Fault, begins: bool, now: float) -> list[Pod]:
        """Returns the pods that it strikes."""
        where, kinds = fault.where, self.faults.setdefault(fault.where, [])
        (kinds.append if begins else kinds.remove)(fault.kind)
        before, kind = self.shown.get(where), next((each for each in FaultKind if each in kinds), None)
        if kind is before:
            return []
        struck = [pod for pod in self._occupants.values() if kind and where in (pod.node, pod.cluster)]
        for progress in self.open.values():
            progress.timers.pop(where, None)
            gang = self._working(progress) if any(pod.job == progress.job.name for pod in struck) else []
            if any(pod in struck for pod in gang) and not (progress.job.bug or progress.recovery):
                progress.recovery = Recovery(progress.job.name, kind, gang[0].attempt, now)
        self.shown.pop(where, None)
        self.shown |= {where: kind} if kind else {}
        for pod in (each for each in struck if each.job in self.open):
            self._strike(self.open[pod.job], pod, where, now)
        if before is FaultKind.OUTAGE:
            self._returned_at[where] = now
        return struck

    def avoided(self, nodes: Collection[str]) -> None:
        self.wrongly_avoided.update(node for node in nodes if node not in self.faults)

    def got_quota(self, cluster: str, now: float) -> None:
        if cluster in self._returned_at:
            self.quota_back[cluster] = now - self._returned_at.pop(cluster)

    def advance(self, now: float, elapsed: float) -> list[Pod]:
        """Take the fleet to have been as it is for `elapsed` seconds. Returns the pods whose work is done."""
        free, working, done = self.free_nodes(), 0, []
        unclaimed = free - self._claimed(now)
        for progress in self.open.values():
            gang = self._working(progress)
            if recovery := progress.recovery:
                recovery.seconds = now - recovery.at
                has_room = gang or max((unclaimed + self._held(progress)).values(), default=0) >= progress.job.pods
                if has_room and not self._awaits_timer(progress, now):
                    recovery.beyond_timers += min(elapsed, recovery.seconds)
                if gang:
                    recovery.restarted, progress.recovery = gang[0].attempt != recovery.attempt, None
                    self.recoveries.append(recovery)
            if gang:
                working += progress.job.gpus
                progress.work_left -= elapsed
                progress.timers.clear()
            done += gang if progress.work_left <= 0 else ()
        waiting, usable = [each.job for each in self.waiting(now)], sum(map(self._is_usable, self.nodes)) * NODE_GPUS
        self.samples.append(Sample(now, usable, working, _would_fit(waiting, free), _would_fit(waiting, unclaimed)))
        return done

    def free_nodes(self) -> Counter[str]:
        """How many usable nodes of each cluster have no pod."""
        taken = {pod.node for pod in self._occupants.values()}
        return Counter(cluster for node, cluster in self.nodes.items() if node not in taken and self._is_usable(node))

    def waiting(self, now: float) -> list[Progress]:
        """The jobs with work left that hold no usable node, and wait for no timer."""
        unfinished = (each for each in self.open.values() if each.work_left > 0)
        return [each for each in unfinished if not self._held(each) and not self._awaits_timer(each, now)]

    def overlapping(self) -> list[str]:
        """The jobs that started a program while one of another attempt ran, to the second."""
        return [
            name
            for name, programs in self._programs.items()
            if any(
                one != other and start <= other_start < end
                for (one, start, end), (other, other_start, _) in itertools.permutations(programs.values(), 2)
            )
        ]

    def attempts(self, job: str) -> set[str]:
        """Those in which a program began."""
        return {attempt for attempt, *_ in self._programs[job].values()}

    def _strike(self, progress: Progress, pod: Pod, where: str, now: float) -> None:
        self.struck[pod.job].setdefault(pod.attempt, (self.shown[where], where))
        progress.timers[where] = now + self.scale.timers(self.shown[where], progress.job.pods)

    def _awaits_timer(self, progress: Progress, now: float) -> bool:
        proofs = (
            at + REJECTED_POD_SECONDS
            for attempt, at in progress.rejected_at.items()
            if attempt in self.attempts(progress.job.name)
        )
        return now < max((progress.status.restart_at, *progress.timers.values(), *proofs))

    def _claimed(self, now: float) -> Counter[str]:
        """For how many nodes, beyond their own, the jobs that wait for a timer keep quota on each cluster."""
        claimed = Counter()
        for each in self.open.values():
            if (cluster := each.status.cluster) and self._awaits_timer(each, now):
                claimed[cluster] += max(0, each.job.pods - self._held(each)[cluster])
        return claimed

    def _is_usable(self, node: str) -> bool:
        return node not in self.shown and self.nodes[node] not in self.shown

    def _held(self, progress: Progress) -> Counter[str]:
        """How many usable nodes the job has on each cluster."""
        return Counter(pod.cluster for pod in progress.pods.values() if pod.node and self._is_usable(pod.node))

    def _working(self, progress: Progress) -> list[Pod]:
        """The pods of the attempt whose programs all run on usable nodes, if there is one."""
        gangs = defaultdict(list)
        for pod in progress.pods.values():
            if pod.runs and not pod.deleting and self._is_usable(pod.node):
                gangs[pod.attempt].append(pod)
        return next((gang for gang in gangs.values() if len(gang) == progress.job.pods), [])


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
