"""Steering a pod to some nodes and away from others, within whatever its template demands."""

from collections.abc import Sequence

from hearth.api import Gpus
from hearth.objects import Json, dig

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def on_gpu_nodes(spec: Json, resource: str, gpus: Gpus | None) -> Json:
    toleration = {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
    spec = spec | {"tolerations": [*(spec.get("tolerations") or ()), toleration]}
    choices = [list(map(_has_label, selector.items())) for selector in (gpus.selectors if gpus else ())]
    return _require(spec, "matchExpressions", choices) if choices else spec


def away_from(spec: Json, barred: Sequence[str], suspect: str | None) -> Json:
    if barred:
        spec = _require(spec, "matchFields", [list(map(_is_not, barred))])
    if suspect:
        preference = {"weight": 100, "preference": {"matchFields": [_is_not(suspect)]}}
        spec = _with(spec, _PREFERRED, [*(dig(spec, "affinity", "nodeAffinity", _PREFERRED) or ()), preference])
    return spec


def _require(spec: Json, field: str, choices: list[list[Json]]) -> Json:
    """A node must meet one of the template's terms, and one of these choices."""
    theirs = dig(spec, "affinity", "nodeAffinity", _REQUIRED, "nodeSelectorTerms") or [{}]
    terms = [term | {field: [*(term.get(field) or ()), *choice]} for term in theirs for choice in choices]
    return _with(spec, _REQUIRED, {"nodeSelectorTerms": terms})


def _with(spec: Json, field: str, value: object) -> Json:
    affinity = spec.get("affinity") or {}
    return spec | {"affinity": affinity | {"nodeAffinity": (affinity.get("nodeAffinity") or {}) | {field: value}}}


def _has_label(label: tuple[str, str]) -> Json:
    key, value = label
    return {"key": key, "operator": "In", "values": [value]} if value else {"key": key, "operator": "DoesNotExist"}


def _is_not(node: str) -> Json:
    return {"key": "metadata.name", "operator": "NotIn", "values": [node]}
