"""A job keeps off the nodes that it has failed on, as far as it has another choice."""

from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace

from fournos.api import Cause, JobStatus
from fournos.core.scheduling.capacity import Pods

# After one of these, the job rather waits for a busy node than takes that one again.
OF_THE_GPU = (Cause.HARDWARE_FAILED, Cause.DEVICE_ERROR)


def on(status: JobStatus, cluster: str, causes: Collection[Cause] = tuple(Cause)) -> tuple[str, ...]:
    """The latest first."""
    ended = (each for each in reversed(status.attempts) if each.cluster == cluster and each.cause in causes)
    return tuple(dict.fromkeys(each.node for each in ended if each.node))


def off(pods: Pods, nodes: Iterable[str]) -> Pods:
    return tuple((replace(shape, avoided_nodes=shape.avoided_nodes.union(nodes)), count) for shape, count in pods)


def off_most(pods: Pods, nodes: Sequence[str], fits: Callable[[Pods], bool]) -> Pods:
    """The pods, kept off as many of the first of these nodes as they can do without."""
    return next(filter(fits, (off(pods, nodes[:count]) for count in range(len(nodes), 0, -1))), pods)
