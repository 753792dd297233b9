"""What GPU-hours and faults can be summed by. It imports nothing of ours, because `--help` needs it."""

from enum import StrEnum


class Grouping(StrEnum):
    TEAM = "team"
    OWNER = "owner"
    CLUSTER = "cluster"
    GPU_TYPE = "gpu-type"


class FaultGrouping(StrEnum):
    NODE = "node"
    CAUSE = "cause"
    CLUSTER = "cluster"
    TEAM = "team"
