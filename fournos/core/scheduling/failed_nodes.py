"""A job keeps off the nodes that it has failed on, as far as it has another choice."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from datetime import datetime

from fournos.api import Cause, JobStatus
from fournos.core.scheduling.capacity import Pods

# After one of these, the job rather waits for a busy node than takes that one again.
OF_THE_GPU = (Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR)
# Hardware and programs both cause these.
AMBIGUOUS = (Cause.DEVICE_ERROR, Cause.HUNG)


def on(status: JobStatus, cluster: str, causes: Collection[Cause] = tuple(Cause)) -> tuple[str, ...]:
    """The latest first. A retry forgives all nodes but those with a bad GPU."""
    recent = status.attempts_since_retry
    counted = (each for each in reversed(status.attempts) if each.cause in OF_THE_GPU or each in recent)
    ended = (each for each in counted if each.cluster == cluster and each.cause in causes)
    return tuple(dict.fromkeys(each.node for each in ended if each.node))


def in_doubt(status: JobStatus, cluster: str, now: datetime) -> tuple[str, ...]:
    """All nodes of the last attempt, if a failure that names no node has come back at once.

    Only an attempt on other nodes can tell a bad node from a bad program. One such failure alone moves no gang.
    """
    match [each for each in status.attempts_since_retry if each.cause and not each.could_not_start]:
        case [*_, before, last] if before.cause in AMBIGUOUS and last.cause in AMBIGUOUS:
            if last.cluster == cluster and not last.node and last.is_quick(now):
                return tuple(dict.fromkeys(last.hosts))
    return ()


def off(pods: Pods, nodes: Iterable[str]) -> Pods:
    return tuple((replace(shape, avoided_nodes=shape.avoided_nodes.union(nodes)), count) for shape, count in pods)


def off_most(pods: Pods, nodes: Sequence[str], fits: Callable[[Pods], bool]) -> Pods:
    """The pods, kept off as many of the first of these nodes as they can do without."""
    return next(filter(fits, (off(pods, nodes[:count]) for count in range(len(nodes), 0, -1))), pods)
