"""The CRDs, generated from the models. `make crds` writes them into the chart."""

import dataclasses
import sys
import typing
from datetime import datetime
from enum import StrEnum
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal

import yaml
from pydantic.alias_generators import to_camel
from pydantic.fields import FieldInfo

from fournos.api.job import JOBS
from fournos.api.spec import JobSpec
from fournos.api.status import JobStatus
from hearth.api import CLUSTERS, ClusterSpec, ClusterStatus
from hearth.objects import Doc, Json, Resource

_OPAQUE = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_SCALARS: dict[Any, Json] = {
    str: {"type": "string"},
    int: {"type": "integer"},
    bool: {"type": "boolean"},
    datetime: {"type": "string", "format": "date-time"},
}
_EDITABLE_PHASES = ("Scheduled", "Recurring", "Resolving", "Pending", "Suspended")
_FIXED_ONCE_ADMITTED = ("cluster", "hardware", "exclusive", "lockOnly", "clusterless", "run", "pipeline")


def schemas() -> dict[Resource, Json]:
    return {JOBS: _job_schema(), CLUSTERS: _cluster_schema()}


def files() -> dict[str, str]:
    job_columns = [
        _column("Owner", ".spec.owner"),
        _column("Display Name", ".spec.displayName", priority=1),
        _column("Phase", ".status.phase"),
        _column("Cluster", ".status.cluster"),
        _column("Redirects", ".status.redirectCount", type="integer"),
        _column("Message", ".status.message"),
    ]
    cluster_columns = [
        _column("Health", ".status.health"),
        _column("GPUs", ".status.gpuSummary"),
        _column("Kubeconfig", ".status.kubeconfigStatus"),
        _column("Owner", ".spec.owner"),
        _column("Locked", ".status.locked", type="boolean"),
        _column("Lock Expires", ".status.lockExpiresAt", priority=1),
        _column("Message", '.status.conditions[?(@.type=="Healthy")].message', priority=1),
    ]
    return {
        f"{JOBS.plural}.yaml": _manifest(JOBS, ["fj", "fjob", "fjobs"], job_columns),
        f"{CLUSTERS.plural}.yaml": _manifest(CLUSTERS, ["fc", "fcluster"], cluster_columns),
    }


def _job_schema() -> Json:
    status = _schema(JobStatus)
    # Not in the model, so that no status patch of ours can touch it.
    status["properties"]["engineStatus"] = _OPAQUE | {"description": "Written by the execution engine."}
    same = "(has(self.{0}) ? has(oldSelf.{0}) && self.{0} == oldSelf.{0} : !has(oldSelf.{0}))"
    unchanged = " && ".join(same.format(f"spec.{name}") for name in _FIXED_ONCE_ADMITTED)
    # Not while an attempt is open: its pods are counted and stopped by the spec that made them.
    is_replaced = (
        "oldSelf.status.phase in ['Succeeded', 'Failed', 'Stopped'] && "
        "self.spec.?retry.orValue(0) > oldSelf.status.?observedRetry.orValue(0) && "
        "(!has(oldSelf.status.attempt) || has(oldSelf.status.attempt.finishedAt)) && "
        "has(self.spec.run) && has(oldSelf.spec.run)"
    )
    rule = {
        "rule": f"oldSelf.?status.?phase.orValue('Pending') in {list(_EDITABLE_PHASES)} || ({is_replaced}) || "
        f"( {unchanged} && "
        "(self.spec.?lockOnly.orValue(false) || has(self.spec.lockUntil) == has(oldSelf.spec.lockUntil)) && "
        "has(self.spec.executionEngine) == has(oldSelf.spec.executionEngine))",
        "message": f"a job's shape ({', '.join(_FIXED_ONCE_ADMITTED)}, executionEngine) "
        "cannot change once it is admitted or has ended; use `fournos submit --replace`, or delete it first",
    }
    fence_rule = {
        "rule": "!self.spec.?failover.?fence.orValue(false) || oldSelf.spec.?failover.?fence.orValue(false) || "
        "!(oldSelf.?status.?phase.orValue('Pending') in ['Admitted', 'Running', 'Stopping'])",
        "message": "failover.fence cannot be turned on while the job is admitted: its pods have no guard",
    }
    priority_rule = {
        "rule": f"{same.format('spec.priority')} || "
        "!(oldSelf.?status.?phase.orValue('Pending') in ['Admitted', 'Running', 'Stopping'])",
        "message": "priority cannot change while the job is admitted; suspend it first",
    }
    schedule_rule = {
        "rule": "(self.spec.?schedule.orValue('') == '') == (oldSelf.spec.?schedule.orValue('') == '')",
        "message": "a schedule can be changed, but not added or removed; delete the job and submit it again",
    }
    about = "A job for a GPU cluster. Exactly one of run, executionEngine and lockOnly says what it does."
    return _root(about, [rule, schedule_rule, priority_rule, fence_rule], _schema(JobSpec), status) | {
        "required": ["spec"]
    }


def _cluster_schema() -> Json:
    rule = {
        "rule": "size(self.metadata.name) <= 63",
        "message": "a cluster's name becomes a label value, so it may have at most 63 characters",
    }
    about = "A target cluster. Its name is that of its Kueue ResourceFlavor."
    return _root(about, [rule], _schema(ClusterSpec) | {"default": {}}, _schema(ClusterStatus))


def _root(about: str, rules: list[Json], spec: Json, status: Json) -> Json:
    properties = {"spec": spec, "status": status}
    return {"description": about, "type": "object", "x-kubernetes-validations": rules, "properties": properties}


def _schema(hint: Any) -> Json:
    """Pydantic's own schemas have references and nulls, which a CRD may not."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if origin is Annotated:
        docs = (note.schema for note in arguments[1:] if isinstance(note, Doc))
        return _schema(arguments[0]) | {key: value for doc in docs for key, value in doc.items() if value != ""}
    if origin in (UnionType, typing.Union):
        return _schema(next(each for each in arguments if each is not NoneType))
    if origin is tuple:
        return {"type": "array", "items": _schema(arguments[0])}
    if origin is dict:
        return _OPAQUE.copy() if hint == Json else {"type": "object", "additionalProperties": _schema(arguments[1])}
    if origin is Literal or issubclass(hint, StrEnum):
        return {"type": "string", "enum": list(map(str, arguments or hint))}
    if not dataclasses.is_dataclass(hint):
        return _SCALARS[hint].copy()
    fields = {_wire_name(field): field for field in dataclasses.fields(hint)}
    required = [name for name, field in fields.items() if field.default is dataclasses.MISSING]
    properties = {name: _schema(field.type) for name, field in fields.items()}
    return {"type": "object"} | ({"required": required} if required else {}) | {"properties": properties}


def _wire_name(field: dataclasses.Field[Any]) -> str:
    aliases = (note.alias for note in typing.get_args(field.type) if isinstance(note, FieldInfo))
    return next(aliases, None) or to_camel(field.name)


def _column(name: str, path: str, **more: object) -> Json:
    return {"name": name, "type": "string", "jsonPath": path} | more


def _manifest(resource: Resource, short_names: list[str], columns: list[Json]) -> str:
    kind = resource.kind
    names = {"kind": kind, "listKind": f"{kind}List", "plural": resource.plural, "singular": kind.lower()}
    version = {
        "name": "v1",
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "additionalPrinterColumns": [*columns, _column("Age", ".metadata.creationTimestamp", type="date")],
        "schema": {"openAPIV3Schema": schemas()[resource]},
    }
    spec = {"group": resource.group, "scope": "Namespaced", "names": names | {"shortNames": short_names}}
    crd = {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{resource.group}",
            # Helm never deletes a CRD, which would take all of its objects along. Argo CD must be told.
            "annotations": {"argocd.argoproj.io/sync-options": "Prune=false,Delete=false"},
        },
        "spec": spec | {"versions": [version]},
    }
    text = yaml.safe_dump(crd, sort_keys=False, default_flow_style=None, width=120)
    return f"# Generated from the models by `make crds`. Do not edit.\n{text}"


if __name__ == "__main__":
    for file, text in files().items():
        Path(sys.argv[1], file).write_text(text)
