"""Why an attempt ended, and what follows from each cause."""

from enum import Enum, StrEnum, auto
from typing import assert_never


class Action(Enum):
    """What follows from a failure. `core/attempts/failure_policy.py` carries it out."""

    # Give the cluster up, and spend no limit.
    MOVE = auto()
    # Restart, and spend disruptionLimit.
    DISRUPT = auto()
    # The same, but once that limit is used up, spend backoffLimit.
    DISRUPT_OR_RETRY = auto()
    # The same for what may be the program's doing, which spends only a limit that the owner wrote.
    SUSPECT = auto()
    # Restart, and spend backoffLimit.
    RETRY = auto()
    FAIL = auto()


class Cause(StrEnum):
    # The job's own doing.
    SUCCEEDED = "Succeeded"
    PROGRAM_FAILED = "ProgramFailed"
    INVALID = "Invalid"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    # It could not start on this cluster.
    UNSCHEDULABLE = "Unschedulable"
    IMAGE_PULL = "ImagePull"
    MOUNT = "Mount"
    NODE_REJECTED = "NodeRejected"
    TARGET_REFUSED = "TargetRefused"
    # A disruption.
    NODE_LOST = "NodeLost"
    NODE_SHUTDOWN = "NodeShutdown"
    EVICTED = "Evicted"
    LEASE_EXPIRED = "LeaseExpired"
    # A crash or a hang on nodes that stay Ready. Programs can cause the last two as well.
    HARDWARE_FAILED = "HardwareFailed"
    DEVICE_ERROR = "DeviceError"
    HUNG = "Hung"
    # Somebody asked for it, or the whole cluster went.
    STOPPED = "Stopped"
    SUSPENDED = "Suspended"
    PREEMPTED = "Preempted"
    DRAINED = "Drained"
    CLUSTER_LOST = "ClusterLost"

    @property
    def action(self) -> Action | None:
        """None for an end that is no failure."""
        match self:
            case Cause.UNSCHEDULABLE | Cause.IMAGE_PULL | Cause.MOUNT | Cause.NODE_REJECTED | Cause.TARGET_REFUSED:
                return Action.MOVE
            case Cause.NODE_LOST | Cause.NODE_SHUTDOWN | Cause.EVICTED | Cause.LEASE_EXPIRED:
                return Action.DISRUPT
            case Cause.HARDWARE_FAILED:
                return Action.DISRUPT_OR_RETRY
            case Cause.DEVICE_ERROR | Cause.HUNG:
                return Action.SUSPECT
            case Cause.PROGRAM_FAILED | Cause.DEADLINE_EXCEEDED:
                return Action.RETRY
            case Cause.INVALID:
                return Action.FAIL
            case (
                Cause.SUCCEEDED | Cause.STOPPED | Cause.SUSPENDED | Cause.PREEMPTED | Cause.DRAINED | Cause.CLUSTER_LOST
            ):
                return None
        assert_never(self)

    @property
    def prevents_start(self) -> bool:
        return self.action is Action.MOVE

    @property
    def is_disruption(self) -> bool:
        return self.action in (Action.DISRUPT, Action.DISRUPT_OR_RETRY, Action.SUSPECT)
