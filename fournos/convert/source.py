"""The manifest that is being converted, and what its owner must be told."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator
from pydantic.alias_generators import to_camel

from fournos.api import JOBS
from hearth.objects import Json

Count = Annotated[int, Field(ge=0, lt=2**31)]
Positive = Annotated[int, Field(ge=1, lt=2**31)]

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
_PRIORITY_LABEL = "kueue.x-k8s.io/priority-class"
# What an API server or a controller has added to an exported object.
_SERVER_FIELDS = {"uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "selfLink"}
_SERVER_KEYS = {
    "controller-uid",
    "job-name",
    "batch.kubernetes.io/controller-uid",
    "batch.kubernetes.io/job-name",
    "batch.kubernetes.io/job-tracking",
    "kubectl.kubernetes.io/last-applied-configuration",
}


class ConversionError(ValueError):
    """The message is one line, and names the field."""


class Part(BaseModel):
    """A part of another project's manifest. Any field that it does not declare is reported as left out."""

    model_config = ConfigDict(alias_generator=to_camel, extra="allow")

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        return {key: each for key, each in value.items() if each is not None} if isinstance(value, dict) else value


P = TypeVar("P", bound=Part)


class _Metadata(Part):
    name: str = ""
    generate_name: str = ""
    namespace: str = ""
    labels: dict[str, str] = Field(default_factory=dict)
    annotations: dict[str, str] = Field(default_factory=dict)


class _Document(Part):
    api_version: str
    kind: str
    metadata: Json
    spec: Json
    status: Any = None


@dataclass
class Source:
    document: Json
    gpu_type: str | None = None
    warnings: list[str] = field(default_factory=list)
    # Set once its jobs have become a sweep.
    sweep: str | None = None

    @property
    def name(self) -> str:
        metadata = self.document["metadata"]
        return str(metadata.get("name") or metadata["generateName"]).rstrip("-.")

    def warn(self, warning: str) -> None:
        self.warnings.append(warning)

    def leave_out(self, path: str, why: str = "a FournosJob has nothing like it") -> None:
        self.warn(f"{path} is left out: {why}")

    def warn_of_own_type(self, own: str) -> None:
        if self.gpu_type not in (None, own):
            self.warn(f"the GPU type {self.gpu_type} is not used: the manifest names its own ({own})")

    def spec(self, model: type[P]) -> P:
        return self.read(model, self.read(_Document, self.document, "").spec, "spec")

    def read(self, model: type[P], value: object, path: str) -> P:
        try:
            part = model.model_validate(value)
        except ValidationError as error:
            problem = error.errors()[0]
            text = "Input should be an object" if problem["type"] in ("model_type", "dict_type") else problem["msg"]
            raise ConversionError(f"{_join(path, *problem['loc'][:2])}: {text}") from None
        for unknown in _undeclared(part, path):
            self.leave_out(unknown)
        return part

    def job(self, spec: Json, *, suspend: bool) -> Json:
        """The FournosJob with this spec, and with the source's name, labels and annotations."""
        theirs = {key: value for key, value in self.document["metadata"].items() if key not in _SERVER_FIELDS}
        metadata = self.read(_Metadata, theirs, "metadata")
        labels = users_own(metadata.labels)
        if labels.pop(QUEUE_LABEL, None) is not None:
            self.leave_out(f"the label {QUEUE_LABEL}", "the job waits in the queue of its namespace on the hub")
            if suspend:
                self.leave_out("suspend", "beside that label, it only leaves the start to Kueue")
                suspend = False
        named = {"name": metadata.name, "generateName": metadata.generate_name, "namespace": metadata.namespace}
        spec = stated(priority=labels.pop(_PRIORITY_LABEL, None), suspend=suspend or None) | spec
        marked = named | {"labels": labels, "annotations": users_own(metadata.annotations)}
        return manifest({key: value for key, value in marked.items() if value}, spec)


def manifest(metadata: Json, spec: Json) -> Json:
    return {"apiVersion": JOBS.api_version, "kind": JOBS.kind, "metadata": metadata, "spec": spec}


def stated(**fields: object) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def users_own(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key not in _SERVER_KEYS}


def _undeclared(part: Part, path: str) -> Iterator[str]:
    yield from (_join(path, name) for name in part.model_extra or ())
    for name, declared in type(part).model_fields.items():
        if isinstance(child := getattr(part, name), Part):
            yield from _undeclared(child, _join(path, declared.alias))


def _join(*steps: object) -> str:
    return ".".join(str(step)[:100] for step in steps if step != "")
