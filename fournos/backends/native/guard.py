"""Adds the guard to a fenced pod. guard.sh is what it runs."""

from importlib.resources import files

from fournos.api import LEASE_ANNOTATION
from fournos.backends.native.gang import Gang
from fournos.core.guard import CONTAINERS, FIRST, SPARE, grace_seconds, obstacles
from hearth.kube.errors import Refused
from hearth.objects import Json

_LEASE_VOLUME, _STATE_VOLUME = f"{FIRST}-lease", f"{FIRST}-state"
_LEASE, _STATE = "/fournos/lease", "/fournos/state"
# Limits that equal the requests keep a Guaranteed pod Guaranteed.
_RESOURCES = {"cpu": "50m", "memory": "32Mi"}


def guarded(pod: Json, gang: Gang) -> Json:
    """The pod of an attempt without a fence stays as it is. Raises Refused if a program could outlive the lease."""
    fence, lease_expires, image = gang.request.fence, gang.request.lease_expires, gang.guard_image
    if fence is None:
        return pod
    assert lease_expires, "a fenced attempt has a lease"
    if obstacle := next(obstacles(pod), None):
        raise Refused(f"it cannot be fenced: {obstacle}")
    metadata, spec = pod["metadata"], pod["spec"]
    inits, mains = spec.get("initContainers") or [], spec["containers"]
    settings = {
        "SCRIPT": _script().replace("$", "$$"),  # The kubelet would expand `$(NAME)` and `$$`.
        "FIRST": FIRST,
        "SPARE": SPARE,
        "LEASE": f"{_LEASE}/expires",
        "STATE": _STATE,
        "REPORT": "/dev/termination-log",
        "GRACE": str(min(grace_seconds(spec), fence.grace_seconds)),
        "GATES": " ".join(map(_gate, (*inits, *mains))),
    }
    lease = {"path": "expires", "fieldRef": {"fieldPath": f"metadata.annotations['{LEASE_ANNOTATION}']"}}
    additions = {
        "shareProcessNamespace": True,
        "initContainers": [*(_container(name, image, settings) for name in CONTAINERS), *map(_gated, inits)],
        "containers": list(map(_gated, mains)),
        "volumes": [
            *(spec.get("volumes") or ()),
            {"name": _LEASE_VOLUME, "downwardAPI": {"items": [lease]}},
            # In memory, so that a disk that is full or hangs does not stop the guard.
            {"name": _STATE_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
        ],
    }
    annotations = metadata["annotations"] | {LEASE_ANNOTATION: str(int(lease_expires.timestamp()))}
    return {"metadata": metadata | {"annotations": annotations}, "spec": spec | additions}


def _container(name: str, image: str, settings: dict[str, str]) -> Json:
    is_armed = f"[ -e {_STATE}/{name}.armed ] && [ ! -e {_STATE}/expired ]"
    # A sidecar gets its SIGTERM last, but its hook runs at once.
    note_the_stop = {"preStop": {"exec": {"command": ["sh", "-c", f"echo yes >{_STATE}/stopping"]}}}
    return {
        **({"lifecycle": note_the_stop} if name == SPARE else {}),
        "name": name,
        "image": image,
        # A cluster without native sidecars refuses these two, or waits for ever for the guard to finish.
        "restartPolicy": "Always",
        "startupProbe": {
            "exec": {"command": ["sh", "-c", is_armed]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 600,
        },
        # Not on the command line, where a program's `pkill -f` could match any word of it.
        "command": ["sh", "-c", 'eval "$SCRIPT"'],
        "env": [{"name": key, "value": value} for key, value in (settings | {"NAME": name}).items()],
        "volumeMounts": [{"name": _LEASE_VOLUME, "mountPath": _LEASE}, {"name": _STATE_VOLUME, "mountPath": _STATE}],
        "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        # Only root gets a capability, and KILL reaches the programs of other users.
        "securityContext": {
            "runAsUser": 0,
            "runAsNonRoot": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"], "add": ["KILL"]},
        },
    }


def _gated(container: Json) -> Json:
    """The kubelet makes a subPath's folders just before a container starts, and cannot once a file is in the way."""
    gate = {
        "name": _STATE_VOLUME,
        "subPath": f"{_gate(container)}/open",
        "mountPath": f"/etc/{FIRST}",
        "readOnly": True,
    }
    return container | {"volumeMounts": [*(container.get("volumeMounts") or ()), gate]}


def _gate(container: Json) -> str:
    return f"gate-{container.get('name')}"


def _script() -> str:
    """Without its comments and indentation: every renewal sends the whole pod to all who watch it."""
    lines = map(str.strip, files("fournos.backends.native").joinpath("guard.sh").read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
