"""From the manifests that people already have to FournosJobs. It is pure, and needs no hub."""

import json
from collections.abc import Callable
from dataclasses import dataclass

from fournos.api import JOBS
from fournos.convert import batch, mpi, pytorch, sweeps
from fournos.convert.source import ConversionError, Source
from hearth.objects import Json, dig

__all__ = ["Conversion", "ConversionError", "to_jobs"]

_Converter = Callable[[Source], list[Json]]


@dataclass(frozen=True)
class Conversion:
    jobs: list[Json]
    # Each names a field that was left out, or that means something else now.
    warnings: list[str]
    # The sweep that the jobs make up, if they do.
    sweep: str | None = None


def to_jobs(document: Json, gpu_type: str | None = None, sweep: sweeps.Sweep | None = None) -> Conversion:
    """The document is not changed. `gpu_type` is for one that names none. Raises ConversionError."""
    convert = _converter(document)
    if not (dig(document, "metadata", "name") or dig(document, "metadata", "generateName")):
        raise ConversionError("metadata needs a name or a generateName")
    try:
        # Unlike deepcopy, this also separates the parts that a YAML alias has joined.
        source = Source(json.loads(json.dumps(document, allow_nan=False)), gpu_type and gpu_type.lower())
    except (TypeError, ValueError):
        raise ConversionError(
            "it holds a value that JSON cannot, such as .inf or !!binary; put that in quotes"
        ) from None
    jobs = sweeps.expand(source, convert(source), sweep or sweeps.Sweep())
    return Conversion(jobs, list(dict.fromkeys(source.warnings)), source.sweep)


def _as_it_is(source: Source) -> list[Json]:
    hardware = dig(source.document, "spec", "hardware")
    if isinstance(hardware, dict) and source.gpu_type:
        if hardware.get("gpuType") or hardware.get("gpuTypes"):
            source.warn_of_own_type(str(hardware.get("gpuType") or "hardware.gpuTypes"))
        else:
            hardware["gpuType"] = source.gpu_type
    return [source.document]


_KINDS: dict[str, tuple[tuple[str, ...], _Converter]] = {
    JOBS.kind: ((JOBS.api_version,), _as_it_is),
    "PyTorchJob": (("kubeflow.org/v1",), pytorch.convert),
    "MPIJob": (("kubeflow.org/v2beta1", "kubeflow.org/v1"), mpi.convert),
    "Job": (("batch/v1",), batch.convert),
}


def _converter(document: Json) -> _Converter:
    kind = _one_of(document, "kind", tuple(_KINDS))
    versions, convert = _KINDS[kind]
    _one_of(document, "apiVersion", versions)
    return convert


def _one_of(document: Json, field: str, choices: tuple[str, ...]) -> str:
    value = document.get(field)
    if isinstance(value, str) and value in choices:
        return value
    wanted = " or ".join(filter(None, (", ".join(choices[:-1]), choices[-1])))
    found = f"not {value[:100]!r}" if isinstance(value, str) else "and is missing"
    raise ConversionError(f"{field} must be {wanted}, {found}")
