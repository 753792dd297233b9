"""What a decision wants done, as data. Each can be derived again, so losing one loses nothing."""

from dataclasses import dataclass
from enum import Enum, auto

from fournos.api import Role
from fournos.core.workload import Demand, Priority


@dataclass(frozen=True, slots=True)
class MarkJob:
    """Set the job's finalizer, and the label of the cluster that it holds."""

    finalizer: bool
    holds: str | None


@dataclass(frozen=True, slots=True)
class DeleteJob:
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
class SetPriority:
    value: int


@dataclass(frozen=True, slots=True)
class SetFinalizer:
    """Add or remove the finalizer that keeps a deleted Workload's quota reserved."""

    guarded: bool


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


Goal = Prepare | Launch | Stop
Effect = (
    Goal
    | MarkJob
    | DeleteJob
    | CreateWorkload
    | ReshapeWorkload
    | SetPriority
    | SetFinalizer
    | SetPodsReady
    | ReleaseReservation
    | DeleteWorkload
    | CountConflict
)
