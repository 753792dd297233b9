"""A job for each combination of some values. Its name follows from them, so a second submission finds it."""

import hashlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fournos.api import SWEEP_LABEL, SWEEP_SIZE_ANNOTATION
from fournos.api.limits import MAX_SWEEP_JOBS
from fournos.api.uploads import named_in
from fournos.convert.source import ConversionError, Source
from hearth.objects import OBJECT_NAME, Json, dig, shorten

_VARIABLE = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})")
_OTHER_RANGE = re.compile(r"-?[0-9][-+0-9.eE]*\.\.[-+0-9.eE]*")
# Values that can stand in a name as they are, without two combinations getting the same one.
_PLAIN = re.compile(r"[a-z0-9]+|[0-9]+(\.[0-9]+)?(e-?[0-9]+)?")


@dataclass(frozen=True)
class Sweep:
    # For each environment variable, the values that it takes.
    values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    max_running: int | None = None

    @classmethod
    def parse(cls, options: Iterable[str], max_running: int | None = None) -> "Sweep":
        """From options such as `LR=1e-3,1e-4` and `SEED=1..5`."""
        values: dict[str, list[str]] = {}
        for option in options:
            name, text = split_assignment(option)
            if name in values:
                raise ConversionError(f"{name} is swept twice; list all of its values at once")
            values[name] = _values(name, text)
        check_size(math.prod(map(len, values.values())))
        return cls(values, max_running)

    @classmethod
    def of(cls, values: Mapping[str, Iterable[object]], max_running: int | None = None) -> "Sweep":
        """From a program's own values, each of which is written as `str` writes it."""
        texts = {name: [*map(str, itertools.islice(each, MAX_SWEEP_JOBS + 1))] for name, each in values.items()}
        for name, each in texts.items():
            split_assignment(f"{name}=")
            if isinstance(values[name], str) or not each or len(set(each)) < len(each):
                raise ConversionError(f"{name} needs a list of values, with none of them twice")
        return cls(texts, max_running)


def split_assignment(option: str) -> tuple[str, str]:
    name, equals, text = option.partition("=")
    if not equals or not _VARIABLE.fullmatch(name):
        raise ConversionError("write NAME=VALUE, with a name of letters, digits and '_'")
    if name.startswith("FOURNOS_"):
        raise ConversionError(f"{name} cannot be set: the names that begin with FOURNOS_ are set by Fournos")
    return name, text


def is_sweep_name(name: str) -> bool:
    """It is a label's value, and the start of its jobs' names."""
    return len(name) <= 63 and bool(OBJECT_NAME.fullmatch(name))


def check_size(count: int) -> None:
    if count > MAX_SWEEP_JOBS:
        raise ConversionError(f"the sweep would have {count} jobs, and the limit is {MAX_SWEEP_JOBS}")


def expand(source: Source, jobs: list[Json], sweep: Sweep) -> list[Json]:
    if sweep.values:
        check_size(len(jobs) * math.prod(map(len, sweep.values.values())))
        combinations = [
            dict(zip(sweep.values, each, strict=True)) for each in itertools.product(*sweep.values.values())
        ]
        stems = [job["metadata"]["name"] if source.sweep else source.name for job in jobs]
        jobs = [
            member(source, job, f"{stem}-{_suffix(values)}", values)
            for job, stem in zip(jobs, stems, strict=True)
            for values in combinations
        ]
    if source.sweep:
        jobs = [annotated(job, {SWEEP_SIZE_ANNOTATION: str(len(jobs))}) for job in jobs]
    if sweep.max_running is None:
        return jobs
    if not source.sweep:
        raise ConversionError("--max-running bounds a sweep, and this is one job; add --sweep NAME=VALUES")
    return [job | {"spec": job["spec"] | {"maxRunning": sweep.max_running}} for job in jobs]


def annotated(job: Json, annotations: Mapping[str, str]) -> Json:
    metadata = job["metadata"]
    return job | {"metadata": metadata | {"annotations": (metadata.get("annotations") or {}) | dict(annotations)}}


def member(source: Source, job: Json, name: str, values: Mapping[str, str]) -> Json:
    """One job of the source's sweep. It shares with `job` whatever is the same."""
    if not is_sweep_name(source.name):
        raise ConversionError("metadata.name names the sweep: use at most 63 lower-case letters, digits, '-' and '.'")
    if dig(job, "spec", "schedule"):
        raise ConversionError("a job with spec.schedule cannot be swept")
    source.sweep = source.name
    metadata = {key: value for key, value in job["metadata"].items() if key != "generateName"}
    _object(metadata, "annotations", "metadata.annotations")
    labels = _object(metadata, "labels", "metadata.labels") | {SWEEP_LABEL: source.sweep}
    return with_values(job | {"metadata": metadata | {"name": shorten(name), "labels": labels}}, values)


def with_values(job: Json, values: Mapping[str, str]) -> Json:
    spec = _object(job, "spec", "spec")
    if not values:
        return job
    # A container's own value would win over spec.env, and every job would run the same.
    run = {"run": _without_variables(spec["run"], values)} if "run" in spec else {}
    return job | {"spec": spec | {"env": _object(spec, "env", "spec.env") | dict(values)} | run}


def _without_variables(part: Any, values: Mapping[str, str]) -> Any:
    if isinstance(part, list):
        return [_without_variables(each, values) for each in part]
    if not isinstance(part, dict):
        return part
    if isinstance(part.get("env"), list):
        for each in part["env"]:
            if (name := str(dig(each, "name"))) in values and named_in(dig(each, "valueFrom")):
                raise ConversionError(f"--sweep and --secret both set {name}; drop one. A sweep's values are no secret")
        return part | {"env": [each for each in part["env"] if str(dig(each, "name")) not in values]}
    return {key: _without_variables(each, values) for key, each in part.items()}


def _object(parent: Json, key: str, path: str) -> Json:
    if not isinstance(value := parent.get(key) or {}, dict):
        raise ConversionError(f"{path} must be an object")
    return value


def _values(name: str, text: str) -> list[str]:
    values: list[str] = []
    for item in re.split(r"(?<!\\),", text):
        values += _spelt_out(name, item.strip().replace("\\,", ","))
        check_size(len(values))
    if len(set(values)) < len(values):
        raise ConversionError(f"{name} has the same value twice")
    return values


def _spelt_out(name: str, item: str) -> Iterator[str]:
    if not item:
        raise ConversionError(f"{name} has an empty value")
    if ends := _RANGE.fullmatch(item):
        first, last = map(int, ends.groups())
        if first > last:
            raise ConversionError(f"{name}={item} is empty; put the smaller number first")
        check_size(last - first + 1)
        width = len(ends[1]) if ends[1].startswith("0") else 0
        yield from (str(number).zfill(width) for number in range(first, last + 1))
    elif _OTHER_RANGE.fullmatch(item):
        raise ConversionError(f"{name}={item} is not a range of whole numbers, such as 1..5; list the values")
    else:
        yield item


def _suffix(values: Mapping[str, str]) -> str:
    pairs = sorted(values.items())
    words = "-".join(_words(text) for pair in pairs for text in pair)
    if all(_PLAIN.fullmatch(value) for _, value in pairs):
        return words
    return f"{words}-{hashlib.sha256(ascii(pairs).encode()).hexdigest()[:8]}"


def _words(text: str) -> str:
    return text if _PLAIN.fullmatch(text) else "-".join(re.findall(r"[a-z0-9]+", text.lower()))
