"""The boundary between the policies and whatever runs a job."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Protocol, Self

from fournos.api import ATTEMPT_LABEL, Attempt, Fence, Hardware, Job, Role, Run, job_labels
from fournos.core import feasibility
from fournos.core.diagnosis.log_ends import LogEnd
from fournos.core.effects import StopMode
from fournos.core.fleet import ClusterView
from fournos.core.observation import Failure, Observation, Resolution
from fournos.core.scheduling import failed_nodes
from hearth.api import Gpus
from hearth.kube.errors import KubeError
from hearth.objects import Json, Key, Meta, Resource


@dataclass(frozen=True, slots=True)
class Request:
    """Everything that a backend needs to run one attempt."""

    job: Key
    job_uid: str
    attempt_uid: str
    number: int
    cluster: str
    env: Mapping[str, str] = field(default_factory=dict)
    hardware: Hardware | None = None
    # The cluster's GPUs of the requested type, when they have been discovered.
    gpus: Gpus | None = None
    avoided_nodes: tuple[str, ...] = ()
    pod_patch: Json | None = None
    # The last attempt that ran.
    previous: Attempt | None = None
    # The cluster boots nodes as pods need them.
    autoscales: bool = False
    # The nodes there that have ended one of the job's attempts, the latest first.
    failed_nodes: tuple[str, ...] = ()
    # The job would not survive an eviction, so a drain of its nodes has to wait.
    holds_drain: bool = False
    wants_guard: bool = False
    needs_guard: bool = False
    # The pods' resourceVersion before any of them was asked for, and whether that was by another daemon.
    requested_at_version: str | None = None
    is_inherited: bool = False
    # Both are set once a guarded attempt has launched. A pod that is created now carries this expiry, and its guard
    # may not wait longer than `fence.grace_seconds`, whatever its template says by now.
    fence: Fence | None = None
    lease_expires: datetime | None = None
    run: Run | None = None
    pipeline: str = ""
    secret_refs: tuple[str, ...] = ()

    @classmethod
    def of(cls, job: Job, attempt: Attempt, cluster: ClusterView, avoided: Iterable[str] = ()) -> Self:
        spec, hardware = job.spec, job.traits.gpus
        return cls(
            job=job.meta.key,
            job_uid=job.meta.uid,
            attempt_uid=attempt.uid,
            number=attempt.number,
            cluster=attempt.cluster,
            env=spec.env or {},
            hardware=hardware,
            gpus=feasibility.usable_gpus(job, cluster),
            avoided_nodes=tuple(sorted({*cluster.avoided_nodes, *cluster.team_avoided_nodes, *avoided})),
            pod_patch=cluster.pod_patch,
            previous=next(
                (each for each in reversed(job.status.past_attempts or ()) if not each.could_not_start), None
            ),
            autoscales=bool(cluster.autoscaled),
            failed_nodes=failed_nodes.on(job.status, attempt.cluster),
            needs_guard=job.traits.fenced,
            requested_at_version=attempt.fence.requested_at_version if attempt.fence else None,
            fence=attempt.lease,
            run=spec.run,
            pipeline=spec.pipeline,
            secret_refs=spec.secret_refs,
        )

    @property
    def previous_nodes(self) -> list[str]:
        """Those of the last attempt's pods, if it ran on this cluster."""
        return self.previous.hosts if self.previous and self.previous.cluster == self.cluster else []

    @property
    def labels(self) -> dict[str, str]:
        return job_labels(self.job.name) | {ATTEMPT_LABEL: self.attempt_uid}


class TargetUnavailable(KubeError):
    """The cluster does not take one of an attempt's objects now, through no fault of the job."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


class Listener(Protocol):
    """Where a backend says that its observations have changed."""

    def job_changed(self, job: Key) -> None: ...

    def cluster_changed(self, cluster: str) -> None: ...

    def use_changed(self, cluster: str) -> None:
        """One of our pods there has taken room, or given it back."""

    def access_refused(self, cluster: str, namespace: str) -> None:
        """The cluster does not show the pods of the team that has this namespace on the hub."""

    def all_changed(self) -> None: ...

    def is_undecided(self, job: Key, attempt_uid: str) -> bool:
        """Whether that attempt goes on, with no cause of an end stored yet."""


class Backend(ABC):
    """Every action may be repeated. `Refused` means that it will never work; any other error, not now."""

    @abstractmethod
    async def run(self) -> None:
        """Keep the observations current."""

    @abstractmethod
    def observe(self, request: Request) -> Observation:
        """The attempt as the caches show it. Waits for nothing."""

    @abstractmethod
    def list_attempts(self, job: Key) -> list[Observation]:
        """Every attempt under this name that has left something to remove, in places that answer."""

    @abstractmethod
    async def prepare(self, request: Request) -> str | None:
        """Return once the cluster has answered, with its reason if it would not take a guard. Runs nothing."""

    @abstractmethod
    async def launch(self, request: Request, roles: tuple[Role, ...]) -> None:
        """Create the members of these roles that do not exist."""

    @abstractmethod
    async def inspect(self, request: Request) -> None:
        """Bring the caches up to date for this attempt, by reading from the server."""

    @abstractmethod
    async def stop(self, request: Request, mode: StopMode) -> bool:
        """Stop what runs, and keep what has finished for its logs. True once nothing runs and no secret is left."""

    @abstractmethod
    async def discard(self, job: Key, leftover: Observation) -> None:
        """Remove what is left of an attempt that is not the job's current one."""

    # What only some backends have.

    async def resolve(self, job: Job) -> Resolution:
        return Resolution(True, "Resolved", "")

    async def find_missing(self, request: Request) -> str | None:
        """What the attempt needs and its cluster lacks, in words. Creates nothing."""
        return None

    async def find_missing_claims(self, request: Request) -> str | None:
        """The same for its volume claims alone, which reads nothing from the hub."""
        return None

    async def read_logs(self, request: Request) -> Mapping[str, LogEnd]:
        """By member, for those whose logs can be read at once."""
        return {}

    async def stop_members(self, request: Request, names: tuple[str, ...]) -> None:
        """Stop some members, and let the others go on."""
        return

    async def renew(self, request: Request, names: tuple[str, ...]) -> None:
        """Give these members of a fenced attempt the lease `request.lease_expires`."""
        return

    async def remove_workdirs(self, namespace: str, is_needed: Callable[[str], bool]) -> None:
        """Remove that team's other workdirs from the clusters that answer."""
        return

    def forget(self, job: Key) -> None:
        """The job has no attempt to observe any more."""
        return

    def jobs_on(self, cluster: str) -> Iterable[Key] | None:
        """The jobs with objects on the cluster. None while that is unknown."""
        return ()

    def bound_pods(self, cluster: str) -> Mapping[Key, list[tuple[str, Mapping[str, float]]]] | None:
        """For each job, the node and the requests of its pods that take room there. None while that is unknown."""
        return {}

    def hub_objects(self) -> Iterable[tuple[Resource, Meta, Key]]:
        """Its objects on the hub, each with its job."""
        return ()
