"""The guard of a fenced pod: which templates it cannot guard, and what it says in a pod's status."""

import re
from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import dropwhile

from fournos.api import LEASE_ANNOTATION
from hearth.objects import Json, dig

# Its two containers. Its volumes' names begin like the first.
FIRST, SPARE = CONTAINERS = ("fournos-guard", "fournos-spare")
# Beside a privileged container it has a third, which ends as soon as the guard's signal has reached it.
CHECK = "fournos-check"
NAMES = (*CONTAINERS, CHECK)
STATE_VOLUME = f"{FIRST}-state"
DEFAULT_IMAGE = "busybox:1.37"
EXPIRED_EXIT_CODE = 75
REPORT = "The lease expired at "

_APP_ARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"


def obstacles(template: Json, *, insisted: bool = False) -> Iterator[str]:
    """Why a pod of this well-formed template gets no guard.

    For an owner who has `insisted`, only what would let a program outlive its lease, and not what may cost a restart.
    """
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
    inits = spec.get("initContainers") or ()
    for container in (*inits, *spec["containers"]):
        name = container.get("name", "")[:63]
        if name in NAMES:
            yield f"the container name {name} is the guard's"
        for field in filter(container.get, ("restartPolicy", "restartPolicyRules")):
            if not (field == "restartPolicy" and container in inits and is_sidecar(container)):
                yield f"{field} would let the container {name} start again after the guard has stopped it"
        for field in ("appArmorProfile", "seLinuxOptions"):
            if dig(container, "securityContext", field):
                yield f"securityContext.{field} of the container {name} may block the guard's signals"
        if dig(container, "lifecycle", "postStart") and not insisted:
            yield f"the kubelet passes on no renewal of the lease during the postStart hook of the container {name}"


def is_sidecar(init_container: Json) -> bool:
    return init_container.get("restartPolicy") == "Always"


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
    """Why it does not work on this node. No container of the template has started then."""
    if "deletionTimestamp" in pod["metadata"]:
        return None
    ends = (end for status in _statuses(pod, NAMES) if not status.get("started") for end in _seen_ends(status))
    end = next((end for end in ends if end.get("exitCode")), None)
    if end is None or end["exitCode"] == EXPIRED_EXIT_CODE or _has_let_any_start(pod):
        return None
    return (end.get("message") or f"exit code {end['exitCode']}").strip()


def holds_back(waiting: Json) -> bool:
    """Whether a container in this state waits for a renewal of the lease."""
    message = waiting.get("message") or ""
    return waiting.get("reason") == "CreateContainerConfigError" and f'"{STATE_VOLUME}"' in message


def _has_let_any_start(pod: Json) -> bool:
    inits = dig(pod, "status", "initContainerStatuses") or ()
    # What a webhook has put before the guard does not wait for it.
    later = dropwhile(lambda each: each["name"] != FIRST, inits)
    others = (each for each in (*later, *(dig(pod, "status", "containerStatuses") or ())) if each["name"] not in NAMES)
    return any("running" in (each.get("state") or ()) or _seen_ends(each) for each in others)


def _statuses(pod: Json, names: tuple[str, ...] = CONTAINERS) -> list[Json]:
    return [each for each in dig(pod, "status", "initContainerStatuses") or () if each["name"] in names]


def _ends(status: Json) -> list[Json]:
    return [end for field in ("state", "lastState") if (end := dig(status, field, "terminated"))]


def _seen_ends(status: Json) -> list[Json]:
    return [end for end in _ends(status) if end.get("reason") != "ContainerStatusUnknown"]


def _time(seconds: str) -> datetime | None:
    return datetime.fromtimestamp(int(seconds), UTC) if re.fullmatch(r"[1-9][0-9]{0,10}", seconds) else None
