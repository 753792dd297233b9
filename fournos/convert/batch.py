"""A batch Job. One with several completions becomes a sweep, with a job for each, unless its pods must meet."""

import copy
from typing import Literal

from fournos.convert import batch_gang, pod_failure_policy, pods, sweeps
from fournos.convert.batch_gang import INDEX_KEY, INDEX_VARIABLE
from fournos.convert.kubeflow import DEFAULT_BACKOFF_LIMIT, MAX_WORKERS
from fournos.convert.pod_failure_policy import PodFailurePolicy
from fournos.convert.source import ConversionError, Count, Part, Positive, Source, stated
from hearth.objects import Json, dig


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
    pod_failure_policy: PodFailurePolicy = PodFailurePolicy()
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
    pod, size = _read_pod(source, spec, count)
    pod.put_gpus_first()
    limits = (spec.backoff_limit_per_index, spec.backoff_limit, DEFAULT_BACKOFF_LIMIT)
    run = stated(
        backoffLimit=next(limit for limit in limits if limit is not None),
        **pod_failure_policy.to_run(source, spec.pod_failure_policy, pod.containers[0].get("name")),
        activeDeadlineSeconds=spec.active_deadline_seconds,
        setPythonPath=False,
        launcher={"template": pod.template},
    )
    if size > 1:
        workers = {"replicas": size - 1, "template": pod.template}
        run |= {"runLauncherAsWorker": True, "waitForWorkers": True, "workers": workers}
    fields = stated(
        hardware=pods.hardware(source, [(pod, size)]),
        ttlSecondsAfterFinished=spec.ttl_seconds_after_finished,
        maxRunning=spec.parallelism if 0 < spec.parallelism < count else None,
        run=run,
    )
    job = source.job(fields, suspend=spec.suspend)
    if not spec.parallelism:
        source.warn("spec.parallelism 0 becomes suspend: true")
        job["spec"]["suspend"] = True
    if size > 1 or (count == 1 and not is_indexed):
        return [job]
    if count > 1:
        _warn_of_independence(source, spec, count)
    members = [sweeps.member(source, job, f"{source.name}-{index}", {}) for index in range(count)]
    return [_with_index(each, index) for index, each in enumerate(members)] if is_indexed else members


def _read_pod(source: Source, spec: _Spec, count: int) -> tuple[pods.PodTemplate, int]:
    """The pod, and how many of them one job has."""
    why, subdomain = batch_gang.evidence(spec.template, count), dig(spec.template, "spec", "subdomain")
    pod = pods.read(source, "spec.template", spec.template)
    if not why:
        return pod, 1
    if 0 < spec.parallelism < count or count > MAX_WORKERS + 1:
        raise ConversionError(
            f"its pods seem to reach each other ({why}), so they must run at once; make spec.parallelism equal to "
            f"spec.completions, at most {MAX_WORKERS + 1}, or remove {why} if the pods are independent"
        )
    batch_gang.connect(source, pod, subdomain, why, indexed=spec.completion_mode == "Indexed")
    source.warn(f"its {count} pods reach each other, so they become one job, and start and restart together")
    return pod, count


def _with_index(job: Json, index: int) -> Json:
    job = sweeps.with_values(copy.deepcopy(job), {INDEX_VARIABLE: str(index)})
    metadata = job["spec"]["run"]["launcher"]["template"].setdefault("metadata", {})
    for field in ("labels", "annotations"):  # For the downward API.
        metadata.setdefault(field, {})[INDEX_KEY] = str(index)
    return job


def _warn_of_independence(source: Source, spec: _Spec, count: int) -> None:
    shared = {
        "spec.backoffLimit": spec.backoff_limit_per_index is None and spec.backoff_limit != 0,
        "spec.activeDeadlineSeconds": spec.active_deadline_seconds is not None,
    }
    fields = " and ".join(name for name, is_shared in shared.items() if is_shared)
    each = f", each with its own {fields}" if fields else ""
    source.warn(f"its {count} pods become {count} jobs that start and fail independently{each}")
    if spec.backoff_limit_per_index is not None and spec.backoff_limit not in (None, 2**31 - 1):
        source.leave_out("spec.backoffLimit", "only backoffLimitPerIndex counts")
