"""A pod as the scheduler's filters see it, and the nodes that take it. What is not modelled here counts as fitting."""

import re
from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field, ValidationError

from hearth.inventory.nodes import Node, Taint
from hearth.inventory.requests import pod_requests
from hearth.objects import Json, Model, dig

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# Real pods have a handful. Beyond this they are not evaluated, so that one job cannot slow the others down.
MAX_RULES = 256

_CORDON = Taint("node.kubernetes.io/unschedulable")
_INTEGER = re.compile(r"[-+]?[0-9]{1,19}")


@dataclass(frozen=True, slots=True)
class Requirement(Model):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: frozenset[str] = frozenset()

    def holds_for(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        if value is None or not _INTEGER.fullmatch(value):
            return False
        bounds = map(int, filter(_INTEGER.fullmatch, self.values))
        return all(int(value) > bound if self.operator == "Gt" else int(value) < bound for bound in bounds)


@dataclass(frozen=True, slots=True)
class Term(Model):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()

    def matches(self, node: Node) -> bool:
        """An empty term matches no node."""
        return (
            bool(self.match_expressions or self.match_fields)
            and all(each.holds_for(node.labels.get(each.key)) for each in self.match_expressions)
            and all(each.holds_for(node.name) for each in self.match_fields)
        )


@dataclass(frozen=True, slots=True)
class Toleration(Model):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        compares_value = self.operator in ("", "Equal")
        return (
            self.key in ("", taint.key)
            and self.effect in ("", taint.effect)
            and (not compares_value or self.value == taint.value)
        )


_DEFAULT_TOLERATIONS = (
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute"),
)


@dataclass(frozen=True, slots=True)
class PodShape:
    requests: tuple[tuple[str, float], ...] = ()
    node_selector: tuple[Requirement, ...] = ()
    # The required node affinity. A node must match one of them, if there are any.
    terms: tuple[Term, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    node_name: str = ""
    # Its RuntimeClass may bring tolerations, which we cannot see.
    has_runtime_class: bool = False
    # It keeps off these, whatever its template allows.
    avoided_nodes: frozenset[str] = frozenset()

    @property
    def gpu_resource(self) -> str | None:
        return next((resource for resource, _ in self.requests if resource.endswith("/gpu")), None)

    @property
    def label_requirements(self) -> tuple[Requirement, ...]:
        return (*self.node_selector, *(each for term in self.terms for each in term.match_expressions))

    @property
    def named_nodes(self) -> set[str]:
        return {self.node_name}.union(*(each.values for term in self.terms for each in term.match_fields))

    def selects(self, node: Node) -> bool:
        return (
            self.node_name in ("", node.name)
            and all(each.holds_for(node.labels.get(each.key)) for each in self.node_selector)
            and (not self.terms or any(term.matches(node) for term in self.terms))
        )

    def untolerated(self, node: Node) -> Taint | None:
        if self.has_runtime_class:
            return None
        return next((taint for taint in node.taints if not self._tolerates(taint)), None)

    def is_cordoned_off(self, node: Node) -> bool:
        return node.unschedulable and not self._tolerates(_CORDON)

    def _tolerates(self, taint: Taint) -> bool:
        # A pod that names its node bypasses the scheduler, and the kubelet minds only NoExecute.
        binding = ("NoExecute",) if self.node_name else ("NoExecute", "NoSchedule")
        return taint.effect not in binding or any(each.tolerates(taint) for each in self.tolerations)


def accepts(shape: PodShape, node: Node) -> bool:
    """By labels and taints alone."""
    return shape.selects(node) and not shape.untolerated(node)


def shape_of(pod_spec: Json) -> PodShape:
    requests, name = pod_requests(pod_spec), dig(pod_spec, "nodeName")
    # Admission adds these on managed clusters.
    extended = (Toleration(resource, "Exists", effect="NoSchedule") for resource in sorted(requests) if "/" in resource)
    return PodShape(
        requests=tuple(sorted(requests.items())),
        node_selector=_node_selector(pod_spec),
        terms=_terms(pod_spec),
        tolerations=(*_tolerations(pod_spec), *_DEFAULT_TOLERATIONS, *extended),
        node_name=name if isinstance(name, str) else "",
        has_runtime_class=bool(dig(pod_spec, "runtimeClassName")),
    )


@dataclass(frozen=True, slots=True)
class _Rules(Model):
    """The parts of a pod's spec, to be read one at a time."""

    node_selector: Annotated[dict[str, str], Field(max_length=MAX_RULES)] | None = None
    terms: tuple[Term, ...] | None = None
    tolerations: Annotated[tuple[Toleration, ...], Field(max_length=MAX_RULES)] | None = None


def _node_selector(spec: Json) -> tuple[Requirement, ...]:
    try:
        labels = _Rules.parse({"nodeSelector": dig(spec, "nodeSelector")}).node_selector or {}
    except ValidationError:
        return ()
    return tuple(Requirement(key, "In", frozenset([value])) for key, value in sorted(labels.items()))


def _terms(spec: Json) -> tuple[Term, ...]:
    written = dig(spec, "affinity", "nodeAffinity", REQUIRED, "nodeSelectorTerms")
    try:
        terms = _Rules.parse({"terms": written}).terms or ()
    except ValidationError:
        return ()
    rules = sum(len(term.match_expressions) + len(term.match_fields) or 1 for term in terms)
    return terms if rules <= MAX_RULES else ()


def _tolerations(spec: Json) -> tuple[Toleration, ...]:
    try:
        return _Rules.parse({"tolerations": dig(spec, "tolerations")}).tolerations or ()
    except ValidationError:
        return (Toleration(operator="Exists"),)
