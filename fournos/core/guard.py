"""The guard of a fenced pod: which templates it cannot guard, and what it says in a pod's status."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime

from fournos.api import LEASE_ANNOTATION
from hearth.objects import Json, dig

# Its two containers. Its volumes' names begin like the first.
FIRST, SPARE = CONTAINERS = ("fournos-guard", "fournos-spare")
DEFAULT_IMAGE = "busybox:1.37"
EXPIRED_EXIT_CODE = 75
REPORT = "The lease expired at "

_APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"


def obstacles(template: Json) -> Iterator[str]:
    """What in a well-formed template would let a program outlive its lease."""
    spec = template["spec"]
    if spec.get("hostPID"):
        yield "hostPID would show the guard the whole node's processes"
    if spec.get("shareProcessNamespace") is False:
        yield "shareProcessNamespace: false would hide the program from the guard"
    if dig(spec, "os", "name") == "windows":
        yield "the guard needs Linux"
    if not isinstance(grace := grace_seconds(spec), int) or isinstance(grace, bool) or grace < 0:
        yield "terminationGracePeriodSeconds must be a whole number, 0 or more"
    if any(str(volume.get("name")).startswith(FIRST) for volume in spec.get("volumes") or ()):
        yield f"volume names that begin with {FIRST} are the guard's"
    if any(key.startswith(_APP_ARMOR_ANNOTATION) for key in dig(template, "metadata", "annotations") or ()):
        yield "an AppArmor annotation may block the guard's signals; set the pod's securityContext.appArmorProfile"
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        name = container.get("name", "")[:63]
        if name in CONTAINERS:
            yield f"the container name {name} is the guard's"
        for field in filter(container.get, ("restartPolicy", "restartPolicyRules")):
            yield f"{field} would let the container {name} start again after the guard has stopped it"
        for field in ("privileged", "appArmorProfile", "seLinuxOptions"):
            if dig(container, "securityContext", field):
                yield f"securityContext.{field} of the container {name} may block the guard's signals"


def grace_seconds(spec: Json) -> int:
    grace: int | None = spec.get("terminationGracePeriodSeconds")
    return 30 if grace is None else grace


def lease_of(pod: Json) -> datetime | None:
    return _time(dig(pod, "metadata", "annotations", LEASE_ANNOTATION) or "")


def reported_expiry(pod: Json) -> datetime | None:
    messages = (end.get("message") or "" for status in _statuses(pod) for end in _ends(status))
    times = (_time(each.removeprefix(REPORT).strip()) for each in messages if each.startswith(REPORT))
    return min(filter(None, times), default=None)


def is_down(pod: Json) -> bool:
    """Both containers have died, and the kubelet has not restarted either at once."""
    down = [each for each in _statuses(pod) if dig(each, "state", "waiting") and _ends(each)]
    return len(down) == len(CONTAINERS)


def complaint(pod: Json) -> str | None:
    """Why it does not work on this node."""
    ends = (end for status in _statuses(pod) if not status.get("started") for end in _ends(status))
    end = next((end for end in ends if end.get("exitCode")), None)
    return (end.get("message") or f"exit code {end['exitCode']}").strip() if end else None


def _statuses(pod: Json) -> list[Json]:
    return [each for each in dig(pod, "status", "initContainerStatuses") or () if each["name"] in CONTAINERS]


def _ends(status: Json) -> list[Json]:
    return [end for field in ("state", "lastState") if (end := dig(status, field, "terminated"))]


def _time(seconds: str) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if re.fullmatch(r"[1-9][0-9]{0,10}", seconds) else None
