"""What Fournos stores of a job, which is all that it remembers. The CRD is generated from these classes."""

import math
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from enum import StrEnum
from itertools import pairwise
from typing import Annotated, Self

from pydantic import AfterValidator, BeforeValidator, Field

from fournos.api.causes import Cause
from fournos.api.limits import MAX_NUMBER
from hearth.objects import Condition, Doc, Model, find_condition, with_condition

CLUSTERLESS = "[clusterless]"
RESOLVED = "Resolved"
STALLED = "Stalled"
WORKLOAD_ADMITTED = "WorkloadAdmitted"
QUICK = timedelta(minutes=10)


class Phase(StrEnum):
    SCHEDULED = "Scheduled"
    RECURRING = "Recurring"
    RESOLVING = "Resolving"
    PENDING = "Pending"
    ADMITTED = "Admitted"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"


class Role(StrEnum):
    LAUNCHER = "launcher"
    WORKER = "worker"


class NextAction(StrEnum):
    """What follows once an attempt's pods are gone."""

    FINISH = "Finish"
    RESTART = "Restart"
    REQUEUE = "Requeue"
    RELOCATE = "Relocate"
    SHUTDOWN = "Shutdown"
    # The program failed. Once its pods have stopped, or have not, we know whether a dead node made it fail.
    REVIEW = "Review"


@dataclass(frozen=True, slots=True)
class Redirect(Model):
    origin: Annotated[str, Field(alias="from")] = ""
    to: str | None = None
    when: datetime | None = None
    why: str = ""
    undone: bool | None = None


class FenceMode(StrEnum):
    """What the next attempt waits for."""

    # With `fence: true`: the kubelet's word, or else the end of the guard's lease.
    STRICT = "Strict"
    LEASE_OR_PROOF = "LeaseOrProof"
    # It has no guard.
    PROOF = "Proof"
    OFF = "Off"


@dataclass(frozen=True, slots=True)
class PodHost(Model):
    node: str
    boot_id: Annotated[str | None, Field(alias="bootID")] = None


@dataclass(frozen=True, slots=True)
class Fence(Model):
    lease_seconds: Annotated[int, Doc("How far ahead the pods' lease is set.")]
    grace_seconds: Annotated[
        int,
        AfterValidator(lambda seconds: min(seconds, MAX_NUMBER)),  # Or no date could hold the end of the wait.
        Doc("The longest that may pass between SIGTERM and SIGKILL."),
    ]
    mode: Annotated[FenceMode, Doc("What the next attempt waits for. Default Strict.")] = FenceMode.STRICT
    no_guard_reason: Annotated[str | None, Doc("Why a job that allows restarts has no guard here.")] = None
    guard_failure: Annotated[str | None, Doc("Why its guard did not start. Later attempts here have none.")] = None
    clock_lag_seconds: Annotated[int, Doc("Added to the wait, because a clock was found to be this far behind.")] = 0
    requested: Annotated[
        tuple[Role, ...], Doc("The roles whose pods may have been created.", items={"type": "string"})
    ] = ()
    requested_by: Annotated[str | None, Doc("The daemon that was to create the last of them.")] = None
    requested_at_version: Annotated[str | None, Doc("The pods' resourceVersion before they were asked for.")] = None
    hosts: Annotated[tuple[PodHost, ...] | None, Doc("Where the launcher and each worker run.")] = None
    lost_cloud_nodes: Annotated[
        tuple[str, ...] | None, Doc("Its nodes that have a providerID and were last seen not Ready.")
    ] = None
    deleted_at: Annotated[datetime | None, Doc("Since when each pod has been deleted, or has ended.")] = None
    unconfirmed_nodes: Annotated[tuple[str, ...] | None, Doc("Where a program without a guard may still run.")] = None
    awaits_proof: Annotated[str | None, Doc("The same in words, while the job waits because of it.")] = None
    revoked: Annotated[bool | None, Doc("The lease may not be renewed.")] = None
    expires_by: Annotated[datetime | None, Doc("No pod's lease is later than this. Set while it is revoked.")] = None


@dataclass(frozen=True, slots=True)
class AdmittedGpus(Model):
    gpu_type: str
    gpu_count: int


@dataclass(frozen=True, slots=True)
class Attempt(Model):
    uid: str = ""
    number: int = 1
    cluster: str = ""
    workload_uid: Annotated[str | None, Field(alias="workloadUID")] = None
    admitted_at: datetime | None = None
    launched_at: datetime | None = None
    fence: Annotated[Fence | None, Doc("Set at the launch of pods. No edit changes it.")] = None
    active_since: Annotated[datetime | None, Doc("What activeDeadlineSeconds counts from.")] = None
    created: Annotated[
        tuple[Role, ...],
        Doc("The roles whose pods have all been seen. One that goes is lost.", items={"type": "string"}),
    ] = ()
    blocked_since: Annotated[datetime | None, Doc("Since when something has kept a pod from starting.")] = None
    began: Annotated[bool | None, Doc("The program may have begun its work.")] = None
    started_at: Annotated[datetime | None, Doc("When all of its pods had started.")] = None
    launcher_succeeded: Annotated[bool | None, Doc("Under waitForWorkers: the launcher's pod may go.")] = None
    succeeded_workers: Annotated[tuple[int, ...] | None, Doc("The workers whose pods may go.")] = None
    stays_because: Annotated[str | None, Doc("Why the drain of its cluster leaves it there.")] = None
    default_disruption_limit: Annotated[int | None, Doc("The daemon's, for a job that sets none.")] = None
    ending: Annotated[NextAction | None, Doc("What follows once its pods are gone.")] = None
    ending_at: datetime | None = None
    cause: Annotated[Cause | None, Doc("Why it ended.")] = None
    reason: Annotated[str | None, Doc("The same in words.")] = None
    node: Annotated[str | None, Doc("The node of the pod that ended it.")] = None
    pod: Annotated[str | None, Doc("The pod that failed first.")] = None
    evidence: Annotated[str | None, Doc("The line of its log, or the node's verdict, that gave the cause.")] = None
    last_progress_at: Annotated[datetime | None, Doc("When its program last printed, as known at its end.")] = None
    restart_at: Annotated[datetime | None, Doc("After quick failures in a row, when the next attempt may start.")] = (
        None
    )
    node_at_fault: Annotated[bool | None, Doc("No user could have brought that about.")] = None
    finished_at: datetime | None = None
    closed_at: Annotated[datetime | None, Doc("When finishedAt was stored, if that was later.")] = None
    resumed_at: Annotated[datetime | None, Doc("When the job was last resumed, before the next attempt.")] = None
    abandoned: Annotated[bool | None, Doc("Given up without seeing its pods go.")] = None
    workers: Annotated[int | None, Doc("How many it had. The job may have another number by now.")] = None
    gpus: Annotated[AdmittedGpus | None, Doc("What it was admitted with, and its GPU-hours are counted from.")] = None

    @property
    def lease(self) -> Fence | None:
        """Its fence, if its pods have a guard."""
        return self.fence if self.fence and self.fence.mode in (FenceMode.STRICT, FenceMode.LEASE_OR_PROOF) else None

    @property
    def hosts(self) -> list[str]:
        """The nodes of its launcher and workers. Only the last two attempts keep them."""
        return [each.node for each in self.fence.hosts or ()] if self.fence else []

    @property
    def could_not_start(self) -> bool:
        return bool(self.cause and self.cause.prevents_start and not self.began)

    def is_quick(self, now: datetime) -> bool:
        """Whether it made its last progress soon after its start."""
        return (self.last_progress_at or self.ending_at or now) - (self.started_at or self.launched_at or now) < QUICK


@dataclass(frozen=True, slots=True)
class AvoidedCluster(Model):
    name: str
    cause: Cause
    message: str
    until: datetime
    tries: int = 1
    needs_room: Annotated[bool, Doc("All that it lacked was room, which may appear at any time.")] = False


class Exclusion(StrEnum):
    # Not even on empty nodes.
    NEVER_FITS = "NeverFits"
    # Not even if all of our other jobs were gone.
    OUTSIDE_PODS = "OutsidePods"
    NO_ROOM = "NoRoom"


@dataclass(frozen=True, slots=True)
class ExcludedCluster(Model):
    name: str
    reason: Exclusion
    message: str
    since: datetime


@dataclass(frozen=True, slots=True)
class Retry(Model):
    when: datetime
    after_attempt: Annotated[int, Doc("The number of the last attempt that had launched, or 0.")]
    phase: Annotated[Phase, Doc("How the job had ended.")]
    message: str = ""
    completion_time: datetime | None = None


@dataclass(frozen=True, slots=True)
class WorkerCount(Model):
    ready: int = 0
    desired: int = 0


def _known_phase(value: object) -> object:
    """A phase that only another operator knows means that nothing has been queued yet."""
    return value if value in tuple(Phase) else None


@dataclass(frozen=True, slots=True)
class JobStatus(Model):
    phase: Annotated[Phase | None, BeforeValidator(_known_phase), Doc("Where the job is in its life.")] = None
    cluster: Annotated[str | None, Doc("The cluster that the job was admitted to.")] = None
    message: Annotated[str, Doc("What the job waits for, does, or ended with.")] = ""
    observed_generation: Annotated[int | None, Doc("The generation of the spec that this status answers.")] = None
    observed_retry: Annotated[int | None, Doc("The spec.retry that this status answers.")] = None
    retries: Annotated[tuple[Retry, ...] | None, Doc("The last ten retries, each with the end before it.")] = None
    queued_at: Annotated[datetime | None, Doc("When it joined the end of the queue, if not at its creation.")] = None
    queue_sequence: Annotated[int | None, Doc("Orders the jobs that joined the queue in the same second.")] = None
    start_time: Annotated[datetime | None, Doc("When the job first launched something.")] = None
    completion_time: Annotated[datetime | None, Doc("When the job ended.")] = None
    last_scheduled_time: Annotated[datetime | None, Doc("The time of the schedule's latest run.")] = None
    next_scheduled_time: Annotated[datetime | None, Doc("The time of the schedule's next run.")] = None
    starting_run: Annotated[str | None, Doc("The name of the run that is being created.")] = None
    restarts: Annotated[int | None, Doc("Restarts that count against backoffLimit.")] = None
    disruptions: Annotated[int | None, Doc("Attempts that a lost node, an eviction or the like has ended.")] = None
    first_ran_on: Annotated[str | None, Doc("Where it first ran, once a later attempt has been admitted.")] = None
    avoided_clusters: Annotated[tuple[AvoidedCluster, ...] | None, Doc("Where it could not start, and why.")] = None
    excluded_clusters: Annotated[tuple[ExcludedCluster, ...] | None, Doc("Where its pods do not fit, and why.")] = None
    room_kept_on: Annotated[str | None, Doc("The cluster where nodes are kept free for it.")] = None
    sweep_turn: Annotated[bool | None, Doc("Under maxRunning: whether it has its turn, or waits for it.")] = None
    shares_pin: Annotated[bool | None, Doc("It shares its pinned cluster: its team may not take a whole one.")] = None
    gpu_type: Annotated[str | None, Doc("The type of GPU that it has, or waits for.")] = None
    pinned_gpu_memory_gb: Annotated[
        dict[str, int] | None, Field(alias="pinnedGpuMemoryGB"), Doc("By type, the memory that its pin guarantees.")
    ] = None
    redirected_from: Annotated[str | None, Doc("The cluster that the job is being kept away from.")] = None
    redirect_count: Annotated[int, Doc("All redirects so far. It never falls.")] = 0
    redirects_undone: Annotated[int | None, Doc("Redirects that are free: undone, or before a retry.")] = None
    redirects: Annotated[tuple[Redirect, ...] | None, Doc("The last ten redirects.")] = None
    attempt: Annotated[Attempt | None, Doc("The current or last attempt. Each admission and restart is one.")] = None
    past_attempts: Annotated[tuple[Attempt, ...] | None, Doc("The ten attempts before it.")] = None
    workers: Annotated[WorkerCount | None, Doc("How many workers are Ready, of how many.")] = None
    pipeline_run: Annotated[str | None, Doc("The name of the attempt's PipelineRun.")] = None
    dashboard_url: Annotated[str | None, Field(alias="dashboardURL"), Doc("The run in the Tekton Dashboard.")] = None
    notified: Annotated[dict[str, str] | None, Doc("The last end, restart and stall that were announced.")] = None
    conditions: tuple[Condition, ...] = ()

    @property
    def attempts(self) -> tuple[Attempt, ...]:
        """The oldest first."""
        return (*(self.past_attempts or ()), *filter(None, [self.attempt]))

    @property
    def attempts_by_retry(self) -> list[tuple[Attempt, ...]]:
        """The attempts, split wherever the job was retried."""
        bounds = (-math.inf, *(each.after_attempt for each in self.retries or ()), math.inf)
        return [tuple(each for each in self.attempts if low < each.number <= high) for low, high in pairwise(bounds)]

    @property
    def attempts_since_retry(self) -> tuple[Attempt, ...]:
        """Those that count towards the job's limits."""
        return self.attempts_by_retry[-1] if self.retries else self.attempts

    @property
    def ran_on(self) -> str | None:
        """The cluster where its program may first have run."""
        ran = (each.cluster for each in self.attempts_since_retry if each.launched_at and not each.could_not_start)
        return self.first_ran_on or next(ran, None)

    def avoided(self, now: datetime) -> dict[str, AvoidedCluster]:
        return {each.name: each for each in self.avoided_clusters or () if now < each.until}

    @property
    def excluded(self) -> dict[str, ExcludedCluster]:
        return {each.name: each for each in self.excluded_clusters or ()}

    @property
    def ended(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED)

    @property
    def awaits_its_time(self) -> bool:
        """It wants nothing of any cluster for now."""
        return self.phase in (Phase.SCHEDULED, Phase.RECURRING)

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempt if self.attempt and not self.attempt.finished_at else None

    @property
    def awaits_proof(self) -> str | None:
        """Where its last attempt, which had no guard, may still run, while no other starts because of that."""
        fence = self.attempt.fence if self.attempt and not self.ended else None
        return fence.awaits_proof if fence else None

    @property
    def holds_quota(self) -> bool:
        return bool(self.open_attempt) or self.phase in (Phase.ADMITTED, Phase.RUNNING, Phase.STOPPING)

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.conditions, kind)

    def without_condition(self, kind: str) -> Self:
        return replace(self, conditions=tuple(each for each in self.conditions if each.type != kind))

    def with_condition(self, kind: str, holds: bool | None, reason: str, message: str, now: datetime) -> Self:
        return replace(self, conditions=with_condition(self.conditions, kind, holds, reason, message, now))
