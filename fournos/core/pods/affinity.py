"""Steering a pod to some nodes and away from others, within whatever its template demands."""

from collections.abc import Mapping, Sequence

from fournos.api import PACKED_LABEL
from fournos.core.pods.shapes import REQUIRED
from hearth.api import Gpus
from hearth.inventory.nodes import HOSTNAME_LABEL, Node
from hearth.objects import Json, dig

_KARPENTER_LABEL = "karpenter.sh/nodepool"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def on_gpu_nodes(spec: Json, resource: str, gpus: Gpus | None) -> Json:
    toleration = {"key": resource, "operator": "Exists", "effect": "NoSchedule"}
    spec = spec | {"tolerations": [*(spec.get("tolerations") or ()), toleration]}
    choices = [list(map(_has_label, selector.items())) for selector in (gpus.selectors if gpus else ())]
    return _require(spec, "matchExpressions", choices) if choices else spec


def away_from(spec: Json, avoided: Sequence[str], suspects: Sequence[str], *, required: bool = True) -> Json:
    """Of the `suspects`, the first is the last choice."""
    if avoided and required:
        spec = _require(spec, "matchFields", [list(map(_is_not, avoided))])
    elif avoided:
        spec = _prefer(spec, 100, {"matchFields": list(map(_is_not, avoided))})
    for index, node in enumerate(suspects):
        spec = _prefer(spec, max(100 - 5 * index, 50), {"matchFields": [_is_not(node)]})
    return spec


def back_to(spec: Json, hostnames: Sequence[str]) -> Json:
    """These nodes have the image, and perhaps the data, and are known to work."""
    requirement = {"key": HOSTNAME_LABEL, "operator": "In", "values": list(hostnames)}
    return _prefer(spec, 40, {"matchExpressions": [requirement]}) if hostnames else spec


def may_require(nodes: Mapping[str, Node], avoided: Sequence[str], failed: Sequence[str], autoscales: bool) -> bool:
    """Whether a pod may demand other nodes. Karpenter boots none for a pod that names any in a required term.

    Where a cluster autoscales and has no node of Karpenter's, a preference is tried first, in case it is Karpenter.
    """
    if any(_KARPENTER_LABEL in node.pool_labels for node in nodes.values()):
        return False
    return not autoscales or any(name in failed and name in nodes and nodes[name].ready for name in avoided)


def packed(spec: Json) -> Json:
    """Prefer the nodes that other small pods use, of any team, so that whole nodes stay free."""
    term = {"labelSelector": {"matchLabels": {PACKED_LABEL: "true"}}, "namespaceSelector": {}}
    preference = {"weight": 100, "podAffinityTerm": term | {"topologyKey": HOSTNAME_LABEL}}
    theirs = dig(spec, "affinity", "podAffinity", _PREFERRED) or ()
    # The scheduler spreads the pods of one Service unless they have a constraint. This one selects no pod.
    no_spreading = {"maxSkew": 1, "topologyKey": HOSTNAME_LABEL, "whenUnsatisfiable": "ScheduleAnyway"}
    spec = spec | {"topologySpreadConstraints": spec.get("topologySpreadConstraints") or [no_spreading]}
    return _with(spec, _PREFERRED, [*theirs, preference], "podAffinity")


def _prefer(spec: Json, weight: int, term: Json) -> Json:
    theirs = dig(spec, "affinity", "nodeAffinity", _PREFERRED) or ()
    return _with(spec, _PREFERRED, [*theirs, {"weight": weight, "preference": term}])


def _require(spec: Json, field: str, choices: list[list[Json]]) -> Json:
    """A node must meet one of the template's terms, and one of these choices."""
    theirs = dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms") or [{}]
    terms = [term | {field: [*(term.get(field) or ()), *choice]} for term in theirs for choice in choices]
    return _with(spec, REQUIRED, {"nodeSelectorTerms": terms})


def _with(spec: Json, field: str, value: object, kind: str = "nodeAffinity") -> Json:
    affinity = spec.get("affinity") or {}
    return spec | {"affinity": affinity | {kind: (affinity.get(kind) or {}) | {field: value}}}


def _has_label(label: tuple[str, str]) -> Json:
    key, value = label
    return {"key": key, "operator": "In", "values": [value]} if value else {"key": key, "operator": "DoesNotExist"}


def _is_not(node: str) -> Json:
    return {"key": "metadata.name", "operator": "NotIn", "values": [node]}
