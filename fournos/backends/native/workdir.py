"""Gives a pod its workdir: an init container unpacks the parts into a volume that all containers share."""

from pathlib import PurePosixPath

from fournos.api import Workdir
from fournos.api.uploads import PART_KEY, digest, part_name
from fournos.backends.native.gang import Gang
from fournos.core.pods import pod_specs
from hearth.objects import Json

PATH = "/workdir"
NAME = "fournos-workdir"
_PARTS_VOLUME, _PARTS_PATH = f"{NAME}-parts", f"/etc/{NAME}"
_MOUNT = {"name": NAME, "mountPath": PATH}


def copy_names(workdir: Workdir, hub: str) -> list[str]:
    """Of its ConfigMaps on a target. Hubs may share a namespace there, and each removes only its own."""
    return [part_name(f"{workdir.name}-{digest(hub.encode())[:8]}", index) for index in range(workdir.parts)]


def with_workdir(spec: Json, gang: Gang) -> Json:
    if gang.run.workdir is None:
        return spec
    main = pod_specs.main_container(spec, gang.run)

    def mounting(container: Json) -> Json:
        # Any other working directory would run the image's code in place of the user's.
        is_moved = container is main and not PurePosixPath(str(main.get("workingDir"))).is_relative_to(PATH)
        mounts = [_MOUNT, *(container.get("volumeMounts") or ())]
        return container | {"volumeMounts": mounts} | ({"workingDir": PATH} if is_moved else {})

    parts = [
        {"configMap": {"name": name, "items": [{"key": PART_KEY, "path": f"{index:02}"}]}}
        for index, name in enumerate(copy_names(gang.run.workdir, gang.hub))
    ]
    volumes = [{"name": NAME, "emptyDir": {}}, {"name": _PARTS_VOLUME, "projected": {"sources": parts}}]
    return spec | {
        "initContainers": [_unpacker(main), *map(mounting, spec.get("initContainers") or ())],
        "containers": list(map(mounting, spec["containers"])),
        "volumes": [*(spec.get("volumes") or ()), *volumes],
    }


def _unpacker(main: Json) -> Json:
    """As the main container's user, who then owns the files. With its resources, the pod asks for no more."""
    resources = {
        kind: {name: amount for name, amount in amounts.items() if name in ("cpu", "memory", "ephemeral-storage")}
        for kind in ("requests", "limits")
        if (amounts := (main.get("resources") or {}).get(kind))
    }
    return {field: main[field] for field in ("image", "imagePullPolicy", "securityContext") if field in main} | {
        "name": NAME,
        "command": ["sh", "-c", f"cat {_PARTS_PATH}/* | tar -xzof - -C {PATH}"],
        "resources": resources,
        "volumeMounts": [_MOUNT, {"name": _PARTS_VOLUME, "mountPath": _PARTS_PATH, "readOnly": True}],
    }
