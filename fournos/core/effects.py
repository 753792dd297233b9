"""What a decision wants done, as data. Each can be derived again, so losing one loses nothing."""

from dataclasses import dataclass
from datetime import datetime
from enum import Enum, auto

from fournos.api import AvoidedCluster, Role
from fournos.core.observation import Observation
from fournos.core.workload import Demand, Priority


@dataclass(frozen=True, slots=True)
class MarkJob:
    """Set the job's finalizer, the label of the cluster that it holds, and its record."""

    finalizer: bool
    holds: str | None
    record: str | None = None


@dataclass(frozen=True, slots=True)
class DeleteJob:
    pass


@dataclass(frozen=True, slots=True)
class CreateRun:
    """Create a copy of a job that has a schedule."""

    name: str


@dataclass(frozen=True, slots=True)
class ResetTrigger:
    pass


@dataclass(frozen=True, slots=True)
class CreateWorkload:
    demand: Demand
    priority: Priority


@dataclass(frozen=True, slots=True)
class ReshapeWorkload:
    """Change a Workload that has no reservation in place, so that it keeps its place in the queue."""

    demand: Demand
    priority: Priority


@dataclass(frozen=True, slots=True)
class PauseWorkload:
    """Deactivate it until it is reshaped, or Kueue would admit it to the same cluster again in between."""


@dataclass(frozen=True, slots=True)
class SetPriority:
    value: int


@dataclass(frozen=True, slots=True)
class SetFinalizer:
    """Add or remove the finalizer that keeps a deleted Workload's quota reserved."""

    guarded: bool


@dataclass(frozen=True, slots=True)
class MarkFenced:
    """Note on the Workload how long its pods could outlive their job and, once that is gone, until when."""

    seconds: int | None
    until: datetime | None = None


@dataclass(frozen=True, slots=True)
class SetPodsReady:
    pass


@dataclass(frozen=True, slots=True)
class ReleaseReservation:
    """Give the quota back and wait again, in the same place in the queue."""

    message: str


@dataclass(frozen=True, slots=True)
class DeleteWorkload:
    pass


@dataclass(frozen=True, slots=True)
class CountConflict:
    """A redirect has to wait for the old Workload to go."""


@dataclass(frozen=True, slots=True)
class ReadFleet:
    """Read the clusters, queues and priority classes from the hub itself."""


@dataclass(frozen=True, slots=True)
class Resolve:
    """Start or check the step that completes the job's spec."""


@dataclass(frozen=True, slots=True)
class FindMissing:
    """Look whether the cluster still lacks a Secret, ConfigMap or volume claim that the job needs."""

    avoided: AvoidedCluster


@dataclass(frozen=True, slots=True)
class FindMissingClaims:
    """Look which of the job's volume claims each of these clusters lacks."""

    clusters: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Inspect:
    """Read the attempt's members, with their nodes and Events, from the cluster itself."""


@dataclass(frozen=True, slots=True)
class ReadLogs:
    """Read the end of every member's log, to find the first fault."""


@dataclass(frozen=True, slots=True)
class Discard:
    leftover: Observation


@dataclass(frozen=True, slots=True)
class Prepare:
    """Show that the cluster answers, with objects that run nothing."""


@dataclass(frozen=True, slots=True)
class Launch:
    roles: tuple[Role, ...]


class StopMode(Enum):
    GRACEFUL = auto()
    AT_ONCE = auto()
    FOR_DELETION = auto()


@dataclass(frozen=True, slots=True)
class Stop:
    mode: StopMode = StopMode.GRACEFUL


@dataclass(frozen=True, slots=True)
class StopSidecars:
    """Delete these pods, whose main container has succeeded."""

    pods: tuple[str, ...]


AttemptEffect = Prepare | Launch | Inspect | ReadLogs | Stop | StopSidecars
WorkloadEffect = (
    ReshapeWorkload
    | PauseWorkload
    | SetPriority
    | SetFinalizer
    | MarkFenced
    | SetPodsReady
    | ReleaseReservation
    | DeleteWorkload
)
Effect = (
    AttemptEffect
    | WorkloadEffect
    | MarkJob
    | DeleteJob
    | CreateRun
    | ResetTrigger
    | CreateWorkload
    | CountConflict
    | ReadFleet
    | Resolve
    | FindMissing
    | FindMissingClaims
    | Discard
)
