"""What all Kubernetes objects have in common: metadata, conditions, times and quantities."""

import hashlib
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import Any, Literal, NamedTuple, Self
from urllib.parse import quote

from pydantic import ConfigDict, TypeAdapter, ValidationError
from pydantic.alias_generators import to_camel

Json = dict[str, Any]

DNS_LABEL = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")
OBJECT_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?")

_SUFFIXES = (
    {"n": Decimal("1e-9"), "u": Decimal("1e-6"), "m": Decimal("1e-3")}
    | {letter: Decimal(1000) ** power for power, letter in enumerate("kMGTPE", 1)}
    | {f"{letter}i": Decimal(1024) ** power for power, letter in enumerate("KMGTPE", 1)}
)


def quantity(value: str | int) -> Decimal:
    """The number that a Kubernetes Quantity stands for. The API server writes 1000 back as `1k`."""
    text = str(value)
    number = text.rstrip("numkKMGTPEi")
    return Decimal(number) * _SUFFIXES.get(text[len(number) :], 1)


def dig(obj: Any, *path: str) -> Any:
    """The value at `path`, or None when any step is absent."""
    for step in path:
        obj = obj.get(step) if isinstance(obj, dict) else None
    return obj


def shorten(name: str, limit: int = 63) -> str:
    """`name` if it fits. Otherwise its start and a digest, so that different names stay different."""
    if len(name) <= limit:
        return name
    return f"{name[: limit - 9].rstrip('-.')}-{hashlib.sha256(name.encode()).hexdigest()[:8]}"


def listing(names: Iterable[str], most: int = 10) -> str:
    """Names for a message: sorted, and cut short when there are many."""
    ordered = sorted(names)
    more = f" and {len(ordered) - most} more" if len(ordered) > most else ""
    return (", ".join(ordered[:most]) or "none") + more


def timestamp(moment: datetime) -> str:
    try:
        return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    except OverflowError:  # In UTC it would fall before the year 1 or after 9999.
        return moment.isoformat(timespec="seconds")


def true_condition(obj: Json, kind: str) -> Json | None:
    """The object's condition of this type, when it is True."""
    conditions: list[Json] = dig(obj, "status", "conditions") or []
    return next((c for c in conditions if c["type"] == kind and c["status"] == "True"), None)


@dataclass(frozen=True, slots=True)
class Resource:
    """A kind of object, and its URLs."""

    api_version: str
    kind: str
    plural: str

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def path(self, namespace: str | None = None, name: str | None = None, subresource: str | None = None) -> str:
        scope = ("namespaces", namespace) if namespace else ()
        steps = (quote(step, safe="") for step in (*scope, self.plural, name, subresource) if step)
        return "/".join(("/apis" if self.group else "/api", self.api_version, *steps))


class Key(NamedTuple):
    namespace: str
    name: str

    def __str__(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name


@dataclass(frozen=True, slots=True)
class Meta:
    name: str
    namespace: str = ""
    uid: str = ""
    # Left out of comparisons, so that a write which changes nothing we read wakes nobody.
    version: str = field(default="", compare=False)
    generation: int = 0
    created: datetime = datetime(1970, 1, 1, tzinfo=UTC)
    deleting: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    finalizers: tuple[str, ...] = ()
    owners: tuple[str, ...] = ()

    @classmethod
    def of(cls, obj: Json) -> Self:
        meta = obj["metadata"]
        return cls(
            name=meta["name"],
            namespace=meta.get("namespace", ""),
            uid=meta["uid"],
            version=meta["resourceVersion"],
            generation=meta.get("generation", 0),
            created=datetime.fromisoformat(meta["creationTimestamp"]),
            deleting="deletionTimestamp" in meta,
            labels=meta.get("labels") or {},
            finalizers=tuple(meta.get("finalizers") or ()),
            owners=tuple(owner["uid"] for owner in meta.get("ownerReferences") or ()),
        )

    @property
    def key(self) -> Key:
        return Key(self.namespace, self.name)


@dataclass(frozen=True, slots=True)
class Unreadable:
    """An object that exists, and that we cannot make sense of. It must never be taken for an absent one."""

    meta: Meta
    reason: str

    @classmethod
    def of(cls, obj: Json, error: Exception) -> Self:
        """The reason names the field and never quotes its value, which may be a secret."""
        if not isinstance(error, ValidationError):
            return cls(Meta.of(obj), f"its content is not as expected ({type(error).__name__})")
        problem = error.errors()[0]
        return cls(Meta.of(obj), f"{'.'.join(map(str, problem['loc']))[:200]}: {problem['msg']}")


class Doc:
    """In a field's annotation: its description, and whatever else the CRD's schema says of it."""

    def __init__(self, description: str, **schema: Any) -> None:
        self.schema = {"description": description} | schema


class Model:
    """The base of a custom resource's parts: snake_case here, camelCase on the wire.

    They are frozen dataclasses, so that mypy checks the field names in every `dataclasses.replace`.
    """

    __slots__ = ()
    __pydantic_config__ = ConfigDict(alias_generator=to_camel, validate_by_name=True)

    @classmethod
    def parse(cls, obj: Json) -> Self:
        parsed: Self = _adapter(cls).validate_python(obj)
        return parsed

    def to_json(self) -> Json:
        return dict(_adapter(type(self)).dump_python(self, mode="json", by_alias=True, exclude_none=True))

    def to_patch(self) -> Json:
        """A merge patch that sets or clears each field that we model, and leaves all others alone."""
        return dict(_adapter(type(self)).dump_python(self, mode="json", by_alias=True))


_adapter: Callable[[type], TypeAdapter[Any]] = cache(TypeAdapter)


@dataclass(frozen=True, slots=True)
class Condition(Model):
    type: str
    status: Literal["True", "False", "Unknown"]
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


def find_condition(conditions: Iterable[Condition], kind: str) -> Condition | None:
    return next((condition for condition in conditions if condition.type == kind), None)


def with_condition(
    conditions: tuple[Condition, ...], kind: str, holds: bool | None, reason: str, message: str, now: datetime
) -> tuple[Condition, ...]:
    """Set one condition. Its transition time moves only when its status does."""
    status: Literal["True", "False", "Unknown"] = "Unknown" if holds is None else "True" if holds else "False"
    old = find_condition(conditions, kind)
    if old and (old.status, old.reason, old.message) == (status, reason, message):
        return conditions
    since = old.last_transition_time if old and old.status == status else now.replace(microsecond=0)
    new = Condition(type=kind, status=status, reason=reason, message=message, last_transition_time=since)
    return tuple(new if condition is old else condition for condition in conditions) if old else (*conditions, new)


@dataclass(frozen=True, slots=True)
class Event:
    """Something that deserves a Kubernetes Event."""

    reason: str
    message: str
    warning: bool = False
