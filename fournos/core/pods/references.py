"""The Secrets, ConfigMaps and volume claims that a pod template names, and which of them may leave the hub."""

import copy
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from fournos.api import PROPAGATE_LABEL, is_labelled_ours
from hearth.api import KUBECONFIG_KEY, KUBECONFIG_LABEL
from hearth.objects import OBJECT_NAME, Json, Meta, dig

SECRET, CONFIG_MAP, CLAIM = "Secret", "ConfigMap", "PersistentVolumeClaim"

# Paths from a pod's spec to a name. A star stands for each entry of a list.
_IN_CONTAINERS = {
    "env.*.valueFrom.secretKeyRef.name": SECRET,
    "env.*.valueFrom.configMapKeyRef.name": CONFIG_MAP,
    "envFrom.*.secretRef.name": SECRET,
    "envFrom.*.configMapRef.name": CONFIG_MAP,
}
_PULL_SECRETS = "imagePullSecrets.*.name"
_PATHS = {
    _PULL_SECRETS: SECRET,
    "volumes.*.secret.secretName": SECRET,
    "volumes.*.configMap.name": CONFIG_MAP,
    "volumes.*.projected.sources.*.secret.name": SECRET,
    "volumes.*.projected.sources.*.configMap.name": CONFIG_MAP,
    "volumes.*.csi.nodePublishSecretRef.name": SECRET,
    "volumes.*.persistentVolumeClaim.claimName": CLAIM,
} | {f"{field}.*.{path}": kind for field in ("containers", "initContainers") for path, kind in _IN_CONTAINERS.items()}

# This driver creates Secrets for a pod only once that pod has mounted its volume.
_SECRETS_STORE = "secrets-store.csi.k8s.io"
_HUB_TOKENS = ("kubernetes.io/service-account-token", "bootstrap.kubernetes.io/token")


class Reference(NamedTuple):
    kind: str
    name: str

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


def references(*templates: Json) -> dict[Reference, bool]:
    """All that the templates name, each with whether a pod cannot start without it."""
    found: dict[Reference, bool] = {}
    for template in templates:
        syncs_secrets = _SECRETS_STORE in _walk(template.get("spec"), ["volumes", "*", "csi", "driver"])
        for reference, path, holder in _uses(template):
            # The node or the ServiceAccount may have credentials of its own for the registry.
            can_lack = holder.get("optional") or path == _PULL_SECRETS or (syncs_secrets and reference.kind == SECRET)
            found[reference] = found.get(reference, False) or not can_lack
    return found


def renamed(template: Json, names: Mapping[Reference, str]) -> Json:
    if not names:
        return template
    result = copy.deepcopy(template)
    for reference, path, holder in list(_uses(result)):
        holder[path.rpartition(".")[2]] = names.get(reference, reference.name)
    return result


def why_it_stays(kind: str, obj: Json, named_as_kubeconfig: bool) -> str | None:
    """Why this Secret or ConfigMap must not leave the hub."""
    meta = Meta.of(obj)
    if kind == SECRET:
        if named_as_kubeconfig or KUBECONFIG_LABEL in meta.labels or KUBECONFIG_KEY in (obj.get("data") or {}):
            return "is a kubeconfig, which never travels"
        if obj.get("type") in _HUB_TOKENS:
            return "is a token for the hub, which never travels"
        if is_labelled_ours(meta):
            return "is a pipeline's copy, which never travels"
    return None if meta.labels.get(PROPAGATE_LABEL, "").lower() == "true" else f"lacks the label {PROPAGATE_LABEL}=true"


def _uses(template: Json) -> Iterator[tuple[Reference, str, Json]]:
    """Each with its path and the object that holds the name. The target refuses what is no name."""
    for path, kind in _PATHS.items():
        *steps, field = path.split(".")
        for holder in _walk(template.get("spec"), steps):
            if isinstance(name := dig(holder, field), str) and OBJECT_NAME.fullmatch(name):
                yield Reference(kind, name), path, holder


def _walk(start: object, steps: list[str]) -> list[Any]:
    found = [start]
    for step in steps:
        if step == "*":
            found = [entry for each in found if isinstance(each, list) for entry in each]
        else:
            found = [dig(each, step) for each in found]
    return found
