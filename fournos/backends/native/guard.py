"""Adds the guard to a fenced pod. guard.sh is what it runs."""

from importlib.resources import files

from fournos.api import LEASE_ANNOTATION
from fournos.backends.native.gang import Gang
from fournos.core.pods.guard import CHECK, CONTAINERS, FIRST, SPARE, STATE_VOLUME, grace_seconds, is_sidecar, obstacles
from hearth.kube.errors import Refused
from hearth.objects import Json, dig

_LEASE_VOLUME = f"{FIRST}-lease"
_LEASE, _STATE = "/fournos/lease", "/fournos/state"
# Limits that equal the requests keep a Guaranteed pod Guaranteed.
_RESOURCES = {"cpu": "50m", "memory": "32Mi"}
_AWAIT_A_SIGNAL = (
    "trap 'exit 0' TERM; echo $$ >$STATE/check; end=$((EPOCHSECONDS + 20)); "
    "while [ $EPOCHSECONDS -lt $end ]; do sleep 0.1; done; "
    "echo its signals do not reach an unprivileged container; exit 78"
)


def guarded(pod: Json, gang: Gang) -> Json:
    """The pod of an attempt without a fence stays as it is. Raises Refused if a program could outlive the lease."""
    fence, lease_expires, image = gang.request.fence, gang.request.lease_expires, gang.guard_image
    if fence is None:
        return pod
    assert lease_expires, "a fenced attempt has a lease"
    if obstacle := next(obstacles(pod, insisted=True), None):
        raise Refused(f"it cannot be fenced: {obstacle}")
    metadata, spec = pod["metadata"], pod["spec"]
    inits, mains = spec.get("initContainers") or [], spec["containers"]
    init_gates = [f"gate-{'sidecar' if is_sidecar(each) else 'init'}-{each.get('name')}" for each in inits]
    main_gates = [f"gate-main-{each.get('name')}" for each in mains]
    settings = {
        "FIRST": FIRST,
        "SPARE": SPARE,
        "LEASE": f"{_LEASE}/expires",
        "STATE": _STATE,
        "REPORT": "/dev/termination-log",
        "GRACE": str(min(grace_seconds(spec), fence.grace_seconds)),
        "GATES": " ".join((*init_gates, *main_gates)),
        # Time for the kubelet to pass on a renewal after a slow start. A fresh lease has more left than this.
        "MARGIN": str(fence.lease_seconds // 4),
    }
    # AppArmor and SELinux let no ordinary container signal a privileged one. The reverse is checked on the node.
    privileged = any(dig(each, "securityContext", "privileged") for each in (*inits, *mains))
    own = [_sidecar(name, image, settings, privileged=privileged) for name in CONTAINERS]
    if privileged:
        own.append(_container(CHECK, image, _AWAIT_A_SIGNAL, {"STATE": _STATE}, privileged=False))
    lease = {"path": "expires", "fieldRef": {"fieldPath": f"metadata.annotations['{LEASE_ANNOTATION}']"}}
    additions = {
        "shareProcessNamespace": True,
        "initContainers": [*own, *map(_gated, inits, init_gates)],
        "containers": list(map(_gated, mains, main_gates)),
        "volumes": [
            *(spec.get("volumes") or ()),
            {"name": _LEASE_VOLUME, "downwardAPI": {"items": [lease]}},
            # In memory, so that a disk that is full or hangs does not stop the guard.
            {"name": STATE_VOLUME, "emptyDir": {"medium": "Memory", "sizeLimit": "1Mi"}},
        ],
    }
    annotations = metadata["annotations"] | {LEASE_ANNOTATION: str(int(lease_expires.timestamp()))}
    return {"metadata": metadata | {"annotations": annotations}, "spec": spec | additions}


def _sidecar(name: str, image: str, settings: dict[str, str], *, privileged: bool) -> Json:
    is_armed = f"[ -e {_STATE}/{name}.armed ] && [ ! -e {_STATE}/expired ]"
    # A sidecar gets its SIGTERM last, but its hook runs at once.
    note_the_stop = {"preStop": {"exec": {"command": ["sh", "-c", f"echo yes >{_STATE}/stopping"]}}}
    return _container(name, image, _script(), settings | {"NAME": name}, privileged=privileged) | {
        **({"lifecycle": note_the_stop} if name == SPARE else {}),
        # A cluster without native sidecars refuses these two, or waits for ever for the guard to finish.
        "restartPolicy": "Always",
        "startupProbe": {
            "exec": {"command": ["sh", "-c", is_armed]},
            "periodSeconds": 1,
            "timeoutSeconds": 10,
            "failureThreshold": 600,
        },
    }


def _container(name: str, image: str, script: str, settings: dict[str, str], *, privileged: bool) -> Json:
    env = {"SCRIPT": script.replace("$", "$$")} | settings  # The kubelet would expand `$(NAME)` and `$$`.
    # Only root gets a capability, and KILL reaches the programs of other users.
    least = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"], "add": ["KILL"]}}
    rights = {"privileged": True} if privileged else least
    return {
        "name": name,
        "image": image,
        # Not on the command line, where a program's `pkill -f` could match any word of it.
        "command": ["sh", "-c", 'eval "$SCRIPT"'],
        "env": [{"name": key, "value": value} for key, value in env.items()],
        "volumeMounts": [{"name": _LEASE_VOLUME, "mountPath": _LEASE}, {"name": STATE_VOLUME, "mountPath": _STATE}],
        "resources": {"requests": _RESOURCES, "limits": _RESOURCES},
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "securityContext": {"runAsUser": 0, "runAsNonRoot": False, "readOnlyRootFilesystem": True} | rights,
    }


def _gated(container: Json, gate: str) -> Json:
    """The kubelet makes a subPath's folders just before a container starts, and cannot once a file is in the way."""
    mount = {"name": STATE_VOLUME, "subPath": f"{gate}/open", "mountPath": f"/etc/{FIRST}", "readOnly": True}
    return container | {"volumeMounts": [*(container.get("volumeMounts") or ()), mount]}


def _script() -> str:
    """Without its comments and indentation: every renewal sends the whole pod to all who watch it."""
    lines = map(str.strip, files("fournos.backends.native").joinpath("guard.sh").read_text().splitlines())
    return "\n".join(line for line in lines if line and not line.startswith("#"))
