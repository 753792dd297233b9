"""Whose fault it is when a target does not take an object: the job's, or the cluster's for now."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from fournos.api import Cause
from fournos.backends.base import TargetUnavailable
from fournos.core.observation import Failure
from hearth.kube.errors import Forbidden, KubeError, NotFound, Refused, ServerError

_FULL = re.compile(r"exceeded quota|insufficient quota to match")
# A new quota gets its count a moment after it exists.
_PASSING = re.compile(r"is being terminated|status unknown for quota|cannot \w+ resource")
# A template may name what only some clusters have.
_LACKING = re.compile(r"no PriorityClass with name|RuntimeClass \S+ not found|serviceaccount \S+ not found")


@contextmanager
def classify_errors(cluster: str, what: str, *, users_own: bool = False) -> Iterator[None]:
    """`users_own` is for a pod, which is made from the user's template."""
    try:
        yield
    except (Refused, NotFound, ServerError) as error:
        raise classify(error, f"Cluster {cluster} refused {what}: {error}", users_own) from None


def classify(error: KubeError, message: str, users_own: bool) -> KubeError:
    if isinstance(error, Forbidden):
        is_passing = not users_own or any(each.search(message) for each in (_FULL, _PASSING, _LACKING))
    else:
        is_passing = not isinstance(error, Refused)
    if not is_passing:
        return Refused(message)
    return TargetUnavailable(Failure(Cause.TARGET_REFUSED, message, needs_room=bool(_FULL.search(message))))
