"""Why an attempt ended. The group of a cause says what follows from it."""

from enum import StrEnum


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
    def prevents_start(self) -> bool:
        return self in (Cause.UNSCHEDULABLE, Cause.IMAGE_PULL, Cause.MOUNT, Cause.NODE_REJECTED, Cause.TARGET_REFUSED)

    @property
    def is_disruption(self) -> bool:
        from_outside = (Cause.NODE_LOST, Cause.NODE_SHUTDOWN, Cause.EVICTED, Cause.LEASE_EXPIRED)
        return self in (*from_outside, Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR, Cause.HUNG)
