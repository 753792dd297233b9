"""The FournosJob resource."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Self

from pydantic import Field, field_validator

from hearth.api import JobSummary
from hearth.kueue import MANAGED_BY_LABEL, MANAGER
from hearth.objects import Condition, Json, Meta, Model, Resource, find_condition, shorten, with_condition

JOBS = Resource("fournos.dev/v1", "FournosJob", "fournosjobs")

JOB_NAME_LABEL = "fournos.dev/job-name"
ATTEMPT_LABEL = "fournos.dev/attempt-uid"
ROLE_LABEL = "fournos.dev/role"
HUB_LABEL = "fournos.dev/hub"
EXCLUSIVE_LABEL = "fournos.dev/exclusive-cluster"
# A label value is cut to 63 characters, so the whole name travels as an annotation with the same key.
JOB_NAME_ANNOTATION = JOB_NAME_LABEL
FINALIZER = "fournos.dev/attempt"
CLUSTERLESS = "[clusterless]"

RESOLVED = "Resolved"
WORKLOAD_ADMITTED = "WorkloadAdmitted"


def job_labels(name: str) -> dict[str, str]:
    return {MANAGED_BY_LABEL: MANAGER, JOB_NAME_LABEL: shorten(name)}


def child_metadata(name: str, namespace: str, job_name: str, job_uid: str) -> Json:
    """For an object on the hub that belongs to a job, and goes when the job does."""
    owner = {"apiVersion": "fournos.dev/v1", "kind": "FournosJob", "name": job_name, "uid": job_uid, "controller": True}
    return {"name": name, "namespace": namespace, "labels": job_labels(job_name), "ownerReferences": [owner]}


def is_labelled_ours(meta: Meta) -> bool:
    return meta.labels.get(MANAGED_BY_LABEL) == MANAGER


class Phase(StrEnum):
    RESOLVING = "Resolving"
    PENDING = "Pending"
    ADMITTED = "Admitted"
    RUNNING = "Running"
    STOPPING = "Stopping"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"


class Role(StrEnum):
    LAUNCHER = "launcher"
    WORKER = "worker"


class Policy(StrEnum):
    NEVER = "Never"
    PENDING = "Pending"
    ALWAYS = "Always"


class Shutdown(StrEnum):
    STOP = "Stop"
    TERMINATE = "Terminate"


class CreationPolicy(StrEnum):
    AT_STARTUP = "AtStartup"
    WAIT_FOR_WORKERS = "WaitForWorkersReady"


class Framework(StrEnum):
    PLAIN = "Plain"
    OPEN_MPI = "OpenMPI"
    INTEL_MPI = "IntelMPI"
    MPICH = "MPICH"
    TORCH = "Torch"

    @property
    def is_mpi(self) -> bool:
        return self in (Framework.OPEN_MPI, Framework.INTEL_MPI, Framework.MPICH)


class Ending(StrEnum):
    """What follows once an attempt's pods are gone."""

    FINISH = "Finish"
    RESTART = "Restart"
    REQUEUE = "Requeue"
    RELOCATE = "Relocate"
    SHUTDOWN = "Shutdown"


class Hardware(Model):
    gpu_type: str
    gpu_count: int

    def __str__(self) -> str:
        return f"{self.gpu_count} {self.gpu_type} GPU{'s' * (self.gpu_count != 1)}"


class Failover(Model):
    policy: Policy = Policy.PENDING
    clusters: tuple[str, ...] = ()
    max_redirects: int = 3
    lost_after_seconds: int = 300


class Launcher(Model):
    template: Json


class Workers(Model):
    replicas: int
    template: Json


class Run(Model):
    launcher: Launcher
    workers: Workers | None = None
    launcher_creation_policy: CreationPolicy = CreationPolicy.AT_STARTUP
    run_launcher_as_worker: bool = False
    slots_per_worker: int | None = None
    ssh_auth_mount_path: str = "/root/.ssh"
    framework: Framework = Framework.PLAIN
    backoff_limit: int = 0
    startup_timeout_seconds: int = 1200
    active_deadline_seconds: int | None = None

    @property
    def worker_count(self) -> int:
        return self.workers.replicas if self.workers else 0

    @property
    def launcher_works(self) -> bool:
        return self.run_launcher_as_worker or self.framework is Framework.TORCH or not self.worker_count

    @property
    def working_pods(self) -> int:
        return self.worker_count + self.launcher_works


class JobSpec(Model):
    owner: str = ""
    display_name: str = ""
    env: dict[str, str] | None = None
    cluster: str = ""
    hardware: Hardware | None = None
    exclusive: bool | None = None
    lock_only: bool = False
    priority: str = ""
    shutdown: Shutdown | None = None
    failover: Failover = Failover()
    run: Run | None = None
    ttl_seconds_after_finished: int | None = None
    execution_engine: Json | None = None
    pipeline: str = "fournos-full"
    secret_refs: tuple[str, ...] = ()
    clusterless: bool = False

    @property
    def takes_cluster(self) -> bool:
        return self.lock_only or (bool(self.cluster) if self.exclusive is None else self.exclusive)

    @property
    def has_engine(self) -> bool:
        return self.execution_engine is not None and not self.lock_only

    @property
    def worker_count(self) -> int:
        return self.run.worker_count if self.run else 0


class Redirect(Model):
    origin: str = Field("", alias="from")
    to: str | None = None
    when: datetime | None = None
    why: str = ""
    undone: bool | None = None


class Attempt(Model):
    uid: str = ""
    number: int = 1
    cluster: str = ""
    workload_uid: str | None = Field(None, alias="workloadUID")
    admitted_at: datetime | None = None
    launched_at: datetime | None = None
    # The first launch under this admission, which is what activeDeadlineSeconds counts from.
    active_since: datetime | None = None
    # The roles whose members have all been seen. From then on, one that is missing was lost.
    created: tuple[Role, ...] = ()
    started_at: datetime | None = None
    ending: Ending | None = None
    reason: str | None = None
    finished_at: datetime | None = None
    # Given up without seeing its members go.
    abandoned: bool | None = None


class WorkerCount(Model):
    ready: int = 0
    desired: int = 0


class JobStatus(Model):
    phase: Phase | None = None
    cluster: str | None = None
    message: str = ""
    observed_generation: int | None = None
    start_time: datetime | None = None
    completion_time: datetime | None = None
    restarts: int | None = None
    redirected_from: str | None = None
    redirect_count: int = 0
    redirects_undone: int | None = None
    redirects: tuple[Redirect, ...] | None = None
    attempt: Attempt | None = None
    past_attempts: tuple[Attempt, ...] | None = None
    workers: WorkerCount | None = None
    pipeline_run: str | None = None
    dashboard_url: str | None = Field(None, alias="dashboardURL")
    conditions: tuple[Condition, ...] = ()

    @field_validator("phase", mode="before")
    @classmethod
    def _known_phase(cls, value: object) -> object:
        """Another operator's phase, such as Scheduled, means that nothing has been queued yet."""
        return value if value in tuple(Phase) else None

    @property
    def ended(self) -> bool:
        return self.phase in (Phase.SUCCEEDED, Phase.FAILED, Phase.STOPPED)

    @property
    def open_attempt(self) -> Attempt | None:
        return self.attempt if self.attempt and not self.attempt.finished_at else None

    @property
    def holds_quota(self) -> bool:
        return bool(self.open_attempt) or self.phase in (Phase.ADMITTED, Phase.RUNNING, Phase.STOPPING)

    def condition(self, kind: str) -> Condition | None:
        return find_condition(self.conditions, kind)

    def with_condition(self, kind: str, holds: bool | None, reason: str, message: str, now: datetime) -> Self:
        return self.but(conditions=with_condition(self.conditions, kind, holds, reason, message, now))

    def with_attempt(self, **changes: object) -> Self:
        return self.but(attempt=(self.attempt or Attempt()).but(**changes))


@dataclass(frozen=True, slots=True)
class Job:
    meta: Meta
    spec: JobSpec
    status: JobStatus

    @classmethod
    def of(cls, obj: Json) -> Self:
        spec, status = obj.get("spec") or {}, obj.get("status") or {}
        return cls(Meta.of(obj), JobSpec.model_validate(spec), JobStatus.model_validate(status))

    @property
    def summary(self) -> JobSummary:
        spec, status = self.spec, self.status
        if not spec.lock_only:
            return JobSummary(runs_on=status.cluster if status.holds_quota else None)
        # The label comes last, once the lock can no longer be preempted.
        held = status.phase is Phase.ADMITTED and EXCLUSIVE_LABEL in self.meta.labels and not self.meta.deleting
        return JobSummary(spec.owner, spec.cluster, held, ended=status.ended)
