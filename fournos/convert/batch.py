"""A batch Job. One with several completions becomes a sweep, with a job for each."""

import copy
from typing import Literal

from fournos.convert import pods, sweeps
from fournos.convert.kubeflow import DEFAULT_BACKOFF_LIMIT
from fournos.convert.source import ConversionError, Count, Part, Positive, Source, stated
from hearth.objects import Json

_INDEX_VARIABLE = "JOB_COMPLETION_INDEX"
_INDEX_KEY = "batch.kubernetes.io/job-completion-index"


class _Spec(Part):
    template: Json
    completions: Positive | None = None
    parallelism: Count = 1
    completion_mode: Literal["NonIndexed", "Indexed"] = "NonIndexed"
    backoff_limit: Count | None = None
    backoff_limit_per_index: Count | None = None
    active_deadline_seconds: Positive | None = None
    ttl_seconds_after_finished: Count | None = None
    suspend: bool = False
    # The API server fills these in, so an exported Job has them.
    selector: Json | None = None
    manual_selector: bool = False
    pod_replacement_policy: str | None = None


def convert(source: Source) -> list[Json]:
    spec = source.spec(_Spec)
    is_indexed, count = spec.completion_mode == "Indexed", spec.completions or spec.parallelism or 1
    if is_indexed and spec.completions is None and "parallelism" in spec.model_fields_set:
        raise ConversionError("spec.completions is required when completionMode is Indexed")
    sweeps.check_size(count)
    if spec.manual_selector:
        source.leave_out("spec.selector and spec.manualSelector", "Fournos labels the pods itself")
    pod = pods.read(source, "spec.template", spec.template)
    pod.put_gpus_first()
    limits = (spec.backoff_limit_per_index, spec.backoff_limit, DEFAULT_BACKOFF_LIMIT)
    run = stated(
        backoffLimit=next(limit for limit in limits if limit is not None),
        activeDeadlineSeconds=spec.active_deadline_seconds,
        setPythonPath=False,
        launcher={"template": pod.template},
    )
    fields = stated(
        hardware=pods.hardware(source, [(pod, 1)]),
        ttlSecondsAfterFinished=spec.ttl_seconds_after_finished,
        maxRunning=spec.parallelism if 0 < spec.parallelism < count else None,
        run=run,
    )
    job = source.job(fields, suspend=spec.suspend)
    if not spec.parallelism:
        source.warn("spec.parallelism 0 becomes suspend: true")
        job["spec"]["suspend"] = True
    if count == 1 and not is_indexed:
        return [job]
    if count > 1:
        _warn_of_independence(source, spec, count)
    members = [sweeps.member(source, job, f"{source.name}-{index}", {}) for index in range(count)]
    return [_with_index(each, index) for index, each in enumerate(members)] if is_indexed else members


def _with_index(job: Json, index: int) -> Json:
    job = sweeps.with_values(copy.deepcopy(job), {_INDEX_VARIABLE: str(index)})
    metadata = job["spec"]["run"]["launcher"]["template"].setdefault("metadata", {})
    for field in ("labels", "annotations"):  # For the downward API.
        metadata.setdefault(field, {})[_INDEX_KEY] = str(index)
    return job


def _warn_of_independence(source: Source, spec: _Spec, count: int) -> None:
    shared = {
        "spec.backoffLimit": spec.backoff_limit_per_index is None and spec.backoff_limit != 0,
        "spec.activeDeadlineSeconds": spec.active_deadline_seconds is not None,
        "spec.ttlSecondsAfterFinished": spec.ttl_seconds_after_finished is not None,
    }
    fields = " and ".join(name for name, is_shared in shared.items() if is_shared)
    each = f", each with its own {fields}" if fields else ""
    source.warn(f"its {count} pods become {count} jobs that start and fail independently{each}")
    if spec.backoff_limit_per_index is not None and spec.backoff_limit not in (None, 2**31 - 1):
        source.leave_out("spec.backoffLimit", "only backoffLimitPerIndex counts")
