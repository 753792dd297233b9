"""What a user asks for. The CRD is generated from these classes."""

from dataclasses import dataclass
from datetime import UTC, datetime
from enum import StrEnum
from typing import Annotated

from pydantic import AfterValidator, Field

from fournos.api.limits import MAX_NUMBER
from fournos.api.uploads import MAX_PARTS, WORKDIR_PREFIX
from hearth.objects import Doc, Json, Model, dig

# A larger number that was stored before the CRD had this maximum is read as the maximum.
_Number = Annotated[int, AfterValidator(lambda n: min(n, MAX_NUMBER)), Doc("", format="int32", maximum=MAX_NUMBER)]
Count = Annotated[_Number, Doc("", minimum=0)]
Positive = Annotated[_Number, Doc("", minimum=1)]
Name = Annotated[str, Doc("", maxLength=253)]
ClusterName = Annotated[str, Doc("", maxLength=63)]
GpuType = Annotated[str, Doc("", maxLength=63, pattern="^[a-z0-9]+$")]
_ONE_TYPE = {"rule": "has(self.gpuType) != has(self.gpuTypes)", "message": "set one of gpuType and gpuTypes"}
# The date-time format alone lets the year 0 and the zone +99:99 through. An edit to such a time would make a running
# job unreadable, and then nothing could preempt or stop it.
_TIME = "^[1-9][-0-9]{9}[Tt][0-9]{2}:[0-9]{2}:[0-9]{2}([.][0-9]+)?([Zz]|[-+]([01][0-9]|2[0-3]):[0-5][0-9])$"
_END_OF_TIME = datetime.max.replace(tzinfo=UTC)
Time = Annotated[datetime, AfterValidator(lambda time: min(time, _END_OF_TIME).astimezone(UTC)), Doc("", pattern=_TIME)]
Pattern = Annotated[str, Doc("", maxLength=1024)]
Template = Annotated[Json, Doc("A pod template.")]


class Policy(StrEnum):
    NEVER = "Never"
    PENDING = "Pending"
    ALWAYS = "Always"


class Shutdown(StrEnum):
    STOP = "Stop"
    TERMINATE = "Terminate"


class Notify(StrEnum):
    END = "End"
    RESTART = "Restart"
    STALLED = "Stalled"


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


@dataclass(frozen=True, slots=True)
class Hardware(Model):
    gpu_count: Annotated[Positive, Doc("The total, divided evenly among the pods that work.")]
    gpu_type: Annotated[GpuType, Doc("A short type in lower case, such as h100.")] = ""
    gpu_types: Annotated[
        tuple[GpuType, ...], Doc("Instead of gpuType: any of these, in order of preference.", minItems=1, maxItems=16)
    ] = ()
    min_gpu_memory_gb: Annotated[
        Positive | None, Field(alias="minGpuMemoryGB"), Doc("Only cards that are sold with at least this much.")
    ] = None

    def __str__(self) -> str:
        return f"{self.gpu_count} {' or '.join(self.types)} GPU{'s' * (self.gpu_count != 1)}"

    @property
    def types(self) -> tuple[str, ...]:
        return (self.gpu_type,) if self.gpu_type else tuple(dict.fromkeys(self.gpu_types))


@dataclass(frozen=True, slots=True)
class Failover(Model):
    policy: Annotated[
        Policy, Doc("Never; Pending (default) moves a job that has not run; Always also restarts one elsewhere.")
    ] = Policy.PENDING
    clusters: Annotated[tuple[ClusterName, ...], Doc("Where it may be moved to. Default anywhere.", maxItems=256)] = ()
    max_redirects: Annotated[Count, Doc("How often the job may be moved. Default 3.")] = 3
    lost_after_seconds: Annotated[
        Count, Doc("With Always, how long after the quarantine a launched job is given up. Default 300.")
    ] = 300
    fence: Annotated[
        bool | None,
        Doc("Unset, no attempt starts before the last has stopped. True insists on a guard, and false does not wait."),
    ] = None


@dataclass(frozen=True, slots=True)
class Launcher(Model):
    template: Template


@dataclass(frozen=True, slots=True)
class Workers(Model):
    replicas: Annotated[int, Doc("How many workers, at most 512.", minimum=0, maximum=512)]
    template: Template


class FailureAction(StrEnum):
    RESTART = "Restart"
    FAIL = "Fail"


@dataclass(frozen=True, slots=True)
class FailureRule(Model):
    action: Annotated[FailureAction, Doc("Restart counts as a disruption, and Fail ends the job at once.")]
    exit_codes: Annotated[
        tuple[Annotated[int, Doc("", minimum=1, maximum=255)], ...], Doc("Any of these.", maxItems=255)
    ] = ()
    log_pattern: Annotated[Pattern, Doc("An RE2 pattern for a line near the end of the pod's log.")] = ""


@dataclass(frozen=True, slots=True)
class Workdir(Model):
    name: Annotated[str, Doc("Of the upload, after its content.", pattern=f"^{WORKDIR_PREFIX}[0-9a-f]{{32}}$")]
    parts: Annotated[int, Doc("How many ConfigMaps hold it.", minimum=1, maximum=MAX_PARTS)]


@dataclass(frozen=True, slots=True)
class Run(Model):
    launcher: Annotated[Launcher, Doc("The pod whose exit decides the job's result.")]
    workers: Annotated[Workers | None, Doc("Identical pods beside the launcher.")] = None
    launcher_creation_policy: Annotated[
        CreationPolicy, Doc("AtStartup (default) creates all pods at once; WaitForWorkersReady the launcher last.")
    ] = CreationPolicy.AT_STARTUP
    run_launcher_as_worker: Annotated[bool, Doc("Give the launcher GPUs and a hostfile line.")] = False
    slots_per_worker: Annotated[Positive | None, Doc("Processes a pod. Default 1; for Torch, one a GPU.")] = None
    ssh_auth_mount_path: Annotated[str, Doc("Where MPI's ssh keys go. Default /root/.ssh.", pattern="^/.+")] = (
        "/root/.ssh"
    )
    framework: Annotated[Framework, Doc("Which environment the pods get. Default Plain.")] = Framework.PLAIN
    main_container: Annotated[str, Doc("The container whose exit decides in each pod.", maxLength=63)] = ""
    wait_for_workers: Annotated[bool, Doc("The job succeeds only once its workers have, too. Default false.")] = False
    set_python_path: Annotated[bool, Doc("False leaves the image's PYTHONPATH alone. Default true.")] = True
    backoff_limit: Annotated[Count, Doc("How often the whole job restarts after a failure. Default 0.")] = 0
    disruption_limit: Annotated[
        Count | None, Doc("How often it restarts after a lost node or an eviction, without spending backoffLimit.")
    ] = None
    startup_timeout_seconds: Annotated[Positive, Doc("How long the pods may take to start. Default 1200.")] = 1200
    active_deadline_seconds: Annotated[
        Positive | None, Doc("Fail the job this long after its launch, restarts included. By default, never.")
    ] = None
    failure_rules: Annotated[
        tuple[FailureRule, ...], Doc("The first whose fields all match the first fault decides.", maxItems=20)
    ] = ()
    hang_timeout_seconds: Annotated[
        Positive | None, Doc("End an attempt that has made no progress for this long. By default, never.")
    ] = None
    progress_pattern: Annotated[Pattern, Doc("An RE2 pattern. Only a line that matches is progress.")] = ""
    overrides: Annotated[
        dict[str, Json] | None, Doc("By cluster, a patch to the pod templates. Lists merge by name.", maxProperties=64)
    ] = None
    workdir: Annotated[Workdir | None, Doc("The files that each pod starts in. `--workdir` sets it.")] = None

    @property
    def worker_count(self) -> int:
        return self.workers.replicas if self.workers else 0

    @property
    def launcher_works(self) -> bool:
        return self.run_launcher_as_worker or self.framework is Framework.TORCH or not self.worker_count

    @property
    def working_pods(self) -> int:
        return self.worker_count + self.launcher_works

    @property
    def templates(self) -> dict[str, Json]:
        """By the path of their field."""
        workers = {"run.workers.template": self.workers.template} if self.workers else {}
        return {"run.launcher.template": self.launcher.template} | workers

    @property
    def patches(self) -> dict[str, Json]:
        """The overrides, by the path of their field."""
        return {f"run.overrides.{cluster[:63]}": patch for cluster, patch in (self.overrides or {}).items()}

    def pod_values(self, name: str) -> list[tuple[str, object]]:
        """Each value that a template or an override gives this field of a pod's spec, with where it stands."""
        pods = (self.templates | self.patches).items()
        found = ((field, value) for field, pod in pods for value in (dig(pod, "spec", name), pod.get(name)))
        return [(field, value) for field, value in found if value is not None]


@dataclass(frozen=True, slots=True)
class JobSpec(Model):
    owner: Annotated[str, Doc("The person or team that the job belongs to.")] = ""
    display_name: Annotated[str, Doc("A label for people. It need not be unique.")] = ""
    env: Annotated[dict[str, str] | None, Doc("Environment variables for every container of the job.")] = None
    cluster: Annotated[Name, Doc("Pin the job to this cluster.")] = ""
    clusters: Annotated[tuple[ClusterName, ...], Doc("Where the job may run at all.", maxItems=256)] = ()
    hardware: Annotated[
        Hardware | None, Doc("The GPUs that the job needs.", **{"x-kubernetes-validations": [_ONE_TYPE]})
    ] = None
    exclusive: Annotated[bool | None, Doc("Take the whole cluster. Unset means true when pinned, else false.")] = None
    lock_only: Annotated[bool | None, Doc("Hold the pinned cluster and run nothing, until the job is deleted.")] = None
    lock_until: Annotated[Time | None, Doc("End the lock at this time. It implies lockOnly.")] = None
    priority: Annotated[Name, Doc("The name of a Kueue WorkloadPriorityClass.")] = ""
    shutdown: Annotated[Shutdown | None, Doc("End the job. Stop is graceful, and can be raised to Terminate.")] = None
    suspend: Annotated[bool, Doc("Stop its pods and free its quota, until this is false again.")] = False
    retry: Annotated[Count, Doc("Raise it to run a job again that has ended. Its shape may change with it.")] = 0
    max_running: Annotated[Positive | None, Doc("Queue only while fewer jobs of its sweep queue or run.")] = None
    notify: Annotated[tuple[Notify, ...], Doc("What the team's addresses are told of.", maxItems=3)] = ()
    failover: Annotated[Failover, Doc("What happens when the job's cluster cannot run it.")] = Failover()
    run: Annotated[Run | None, Doc("Run a launcher, and perhaps workers, as pods on the cluster.")] = None
    scheduled_start_time: Annotated[Time | None, Doc("Do not queue before this time.")] = None
    schedule: Annotated[Name, Doc("A cron expression, in UTC. The job runs nothing, and starts copies of itself.")] = ""
    ttl: Annotated[Name, Doc("Delete the job this long after it has ended, such as 90s, 1h30m or 7d.")] = ""
    ttl_seconds_after_finished: Annotated[Count | None, Doc("The same in seconds. Of both, the shorter counts.")] = None
    execution_engine: Annotated[Json | None, Doc("Run a Tekton pipeline on the hub. It is kept as it is.")] = None
    pipeline: Annotated[Name, Doc("The Tekton Pipeline to run.", default="fournos-full")] = "fournos-full"
    secret_refs: Annotated[tuple[str, ...], Doc("Vault entries to mount into the pipeline.", maxItems=256)] = ()
    clusterless: Annotated[bool, Doc("Run the pipeline with no target cluster and no quota.")] = False

    @property
    def is_lock(self) -> bool:
        return bool(self.lock_only or self.lock_until)

    @property
    def allowed_clusters(self) -> tuple[str, ...]:
        """Where it may run when it has no pin or has dropped it. Empty means anywhere."""
        both = tuple(name for name in self.clusters if name in self.failover.clusters)
        return both or self.clusters or self.failover.clusters
