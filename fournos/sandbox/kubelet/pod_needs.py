"""What a container needs before it starts: volumes, an image and its environment. The messages are a kubelet's."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from hearth.objects import Json, dig

_NO_CONFIG_KEY = "configmap references non-existent config"
_HOST = r"[a-zA-Z0-9](?:[a-zA-Z0-9.-]*[a-zA-Z0-9])?(?::\d+)?"
_WORD = r"[a-z0-9]+(?:(?:[._]|__|-+)[a-z0-9]+)*"
_IMAGE = re.compile(rf"(?:{_HOST}/)?{_WORD}(?:/{_WORD})*(?::\w[\w.-]{{0,127}})?(?:@sha\d+:[0-9a-f]{{64,}})?", re.ASCII)


@dataclass(frozen=True)
class MountedObject:
    kind: str  # Secret or ConfigMap
    name: str

    @property
    def not_found(self) -> str:
        return f'{self.kind.lower()} "{self.name}" not found'


@dataclass(frozen=True)
class Available:
    """What a pod finds on its cluster. `keys` has an entry for each of its sources that exists."""

    keys: Mapping[MountedObject, Collection[str]]
    broken_images: Collection[str] = ()


@dataclass(frozen=True)
class StartError:
    reason: str
    message: str

    @property
    def event_reason(self) -> str:
        return {"FailedMount": "FailedMount", "InvalidImageName": "InspectFailed"}.get(self.reason, "Failed")


def sources(pod: Json) -> set[MountedObject]:
    """The Secrets and ConfigMaps that the pod cannot do without."""
    spec = pod["spec"]
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    return {source for volume in spec.get("volumes", ()) for source, _ in _of_volume(volume)} | {
        source for container in containers for source, _ in _of_environment(container)
    }


def mount_error(pod: Json, available: Available) -> StartError | None:
    """A kubelet sets up only the volumes that some container mounts."""
    spec = pod["spec"]
    containers = [*spec.get("initContainers", ()), *spec["containers"]]
    mounted = {mount["name"] for container in containers for mount in container.get("volumeMounts", ())}
    for volume in (volume for volume in spec.get("volumes", ()) if volume["name"] in mounted):
        failed = f'MountVolume.SetUp failed for volume "{volume["name"]}" : '
        for source, keys in _of_volume(volume):
            if source not in available.keys:
                return StartError("FailedMount", failed + source.not_found)
            if missing := [key for key in keys if key not in available.keys[source]]:
                what = "references non-existent secret" if source.kind == "Secret" else _NO_CONFIG_KEY
                return StartError("FailedMount", f"{failed}{what} key: {missing[0]}")
    return None


def start_error(pod: Json, container: Json, available: Available, *, backing_off: bool) -> StartError | None:
    image = container["image"]
    if not _IMAGE.fullmatch(image):
        cause = f'couldn\'t parse image name "{image}": invalid reference format'
        return StartError("InvalidImageName", f'Failed to apply default image tag "{image}": {cause}')
    if image in available.broken_images:
        cause = f'failed to pull and unpack image "{image}": not found (simulated)'
        if backing_off:
            return StartError("ImagePullBackOff", f'Back-off pulling image "{image}": ErrImagePull: {cause}')
        return StartError("ErrImagePull", cause)
    for source, key in _of_environment(container):
        if source not in available.keys:
            return StartError("CreateContainerConfigError", source.not_found)
        if key and key not in available.keys[source]:
            where = f"{source.kind} {pod['metadata']['namespace']}/{source.name}"
            return StartError("CreateContainerConfigError", f"couldn't find key {key} in {where}")
    return None


def _of_volume(volume: Json) -> Iterator[tuple[MountedObject, list[str]]]:
    for holder in (volume, *(dig(volume, "projected", "sources") or ())):
        for field, kind in (("secret", "Secret"), ("configMap", "ConfigMap")):
            if (reference := holder.get(field)) and not reference.get("optional"):
                name = reference.get("secretName") or reference["name"]
                yield MountedObject(kind, name), [item["key"] for item in reference.get("items", ())]


def _of_environment(container: Json) -> Iterator[tuple[MountedObject, str | None]]:
    kinds = {
        "secretRef": "Secret",
        "secretKeyRef": "Secret",
        "configMapRef": "ConfigMap",
        "configMapKeyRef": "ConfigMap",
    }
    for holder in (*container.get("envFrom", ()), *(each.get("valueFrom", {}) for each in container.get("env", ()))):
        for field, kind in kinds.items():
            if (reference := holder.get(field)) and not reference.get("optional"):
                yield MountedObject(kind, reference["name"]), reference.get("key")
