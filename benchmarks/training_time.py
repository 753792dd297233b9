"""`python -m benchmarks.training_time`: a model of the part of its time in which one large job trains.

Nothing is run. Faults come at the recorded trace's rate, and each costs a wait, a start-up and the work since the last
checkpoint. docs/contributors/performance.md says where the waits were measured. Times are in seconds.
"""

from collections.abc import Mapping

from benchmarks.replay.traces import DAY, NODE_GPUS, FaultKind

GPUS = 2048
# The trace, as the replay reads it.
NODE_SECONDS = 400 * 348 * DAY
FAULTS = {
    FaultKind.LOST: 95,
    FaultKind.SHUTDOWN: 98,
    FaultKind.REJECTION: 97,
    FaultKind.BAD_GPU: 78,
    FaultKind.DEVICE_ERROR: 93,
    FaultKind.HANG: 123,
}

# Assumed.
CHECKPOINT_EVERY, CHECKPOINT, START_UP = 1800, 10, 300
# PyTorch gives a collective up after this long by default, and the job under Fournos has the same hang timeout.
HANG_TIMEOUT = 600
# Kubernetes takes this long to miss a silent node, and then this long to evict its pods.
NOT_READY, EVICTION = 50, 300
# Without Fournos, somebody notices that the job has stopped, takes the node out and submits the job again.
PERSON = 3600

# Measured, until the new pods run. The first two are means of the replay, and the last is from the part `failures`.
CRASH, AFTER_HANG, LOST_NODE = 4, 5, 370.6


def waits(crash: float, hang: float, lost: float) -> dict[FaultKind, float]:
    return dict.fromkeys(FAULTS, crash) | {FaultKind.HANG: hang, FaultKind.LOST: lost}


CASES = {
    "Instant recovery, the limit": waits(0, 0, 0),
    "Fournos": waits(CRASH, HANG_TIMEOUT + AFTER_HANG, NOT_READY + LOST_NODE),
    "No Fournos, and a person who resubmits": waits(PERSON, HANG_TIMEOUT + PERSON, NOT_READY + EVICTION + PERSON),
}


def effective(wait: Mapping[FaultKind, float], faults: Mapping[FaultKind, int] = FAULTS, gpus: int = GPUS) -> float:
    """The job runs from one fault to the next, and then stands still. Spare nodes are taken to be free."""
    count = sum(faults.values())
    between = NODE_SECONDS / count / (gpus / NODE_GPUS)
    standing = START_UP + sum(wait[kind] * each for kind, each in faults.items()) / count
    period = CHECKPOINT_EVERY + CHECKPOINT
    return (between - period / 2) * CHECKPOINT_EVERY / period / (between + standing)


if __name__ == "__main__":
    print(f"| {GPUS:,} GPUs | Effective training time |\n|---|---|")
    for case, wait in CASES.items():
        print(f"| {case} | {effective(wait):.1%} |")
