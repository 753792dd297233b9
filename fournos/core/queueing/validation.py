"""Jobs that the schema lets through and that can never run. The daemon and `submit` both ask here."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from fournos.api import SWEEP_LABEL, Job, JobSpec, Role, Run, cron, durations, patterns
from fournos.api.limits import MAX_DEPTH, MAX_NUMBER, MAX_SPEC_BYTES
from fournos.core.fleet import Fleet, QueueConfig
from fournos.core.pods import guard, patches, pod_specs, templates
from fournos.core.queueing import permissions
from fournos.core.workload import Workload
from hearth.documents import is_deeper
from hearth.inventory.node_gpus import PRODUCT_LABELS
from hearth.objects import OBJECT_NAME, dig, listing
from hearth.teams import Team


@dataclass(frozen=True, slots=True)
class Problem:
    message: str
    # For a pipeline job's condition Resolved.
    reason: str = "Invalid"


def check(job: Job, fleet: Fleet) -> Problem | None:
    """What the daemon would fail a new job for."""
    if problem := of_spec(job, fleet.queue):
        return problem
    # A pipeline's resolver may still change the hardware, and a new cluster may still bring the type.
    gpu_type_is_final = not job.traits.resolves and not fleet.queue.discovering
    found = [*unknown_names(job, fleet, None), unknown_gpu_type(job, fleet) if gpu_type_is_final else None]
    return Problem(". ".join(each.message for each in found if each)) if any(found) else None


def of_spec(job: Job, queue: QueueConfig) -> Problem | None:
    """All that is wrong with the job whatever clusters and priority classes there are."""
    return for_team(job, queue.team) or long_grace(job.spec, queue)


def for_team(job: Job, team: Team) -> Problem | None:
    """What the spec and the team's permissions tell, without anything that must be read from the hub."""
    if refusal := permissions.why_forbidden(job, team):
        return Problem(refusal)
    return mistakes(job.spec) or bound_without_sweep(job)


def long_grace(spec: JobSpec, queue: QueueConfig) -> Problem | None:
    """A job that is preempted keeps its GPUs for that long."""
    for field, seconds in spec.run.pod_values("terminationGracePeriodSeconds") if spec.run else ():
        if type(seconds) is not int or not 0 <= seconds <= queue.max_grace_seconds:
            return Problem(
                f"Invalid job: terminationGracePeriodSeconds in {field} must be a whole number from 0 to "
                f"{queue.max_grace_seconds}, the most that the administrator allows"
            )
    return None


def mistakes(spec: JobSpec) -> Problem | None:
    found = [*_past_limits(spec)] or [
        *_conflicts(spec),
        *_time_mistakes(spec),
        *(_run_mistakes(spec, spec.run) if spec.run else ()),
    ]
    if not found and spec.run and spec.failover.fence:
        found = [*_unguardable(spec.run)][:1]
    return Problem("Invalid job: " + "; ".join(found)) if found else None


def bound_without_sweep(job: Job) -> Problem | None:
    if job.spec.max_running and not job.meta.labels.get(SWEEP_LABEL):
        return Problem(f"Invalid job: maxRunning bounds a sweep, and the job has no label {SWEEP_LABEL}")
    return None


def unknown_names(job: Job, fleet: Fleet, workload: Workload | None) -> list[Problem]:
    """The clusters and the priority class that do not exist. Once it has a Workload, only what an edit has changed."""
    spec = job.spec
    old_pins = (job.status.redirected_from, job.status.ran_on, workload and workload.demand.pin)
    old_priority = workload and workload.priority and workload.priority.class_name
    pin = {"cluster": () if spec.cluster in old_pins else (spec.cluster,)}
    allowed = {} if workload else {"clusters": spec.clusters, "failover.clusters": spec.failover.clusters}
    overrides = () if workload else (job.traits.pods and job.traits.pods.overrides) or ()
    found = (
        _unknown_cluster({**pin, **allowed}, fleet),
        _unknown_cluster({"run.overrides": [name[:63] for name in overrides]}, fleet),
        None if spec.priority == old_priority else _unknown_priority(spec, fleet),
    )
    return list(filter(None, found))


def _unknown_priority(spec: JobSpec, fleet: Fleet) -> Problem | None:
    known = fleet.queue.priorities
    if not spec.priority or spec.priority in known:
        return None
    return Problem(f"WorkloadPriorityClass '{spec.priority}' not found (priority). Known classes: {listing(known, 64)}")


def unknown_gpu_type(job: Job, fleet: Fleet) -> Problem | None:
    known, gpus = fleet.queue.gpu_types, job.traits.gpus
    if known is None or gpus is None or job.spec.clusterless or known.intersection(job.traits.gpu_types):
        return None
    message = f"GPU type '{', '.join(job.traits.gpu_types)}' not available. Valid types: {listing(known, 64)}"
    return Problem(message + _gpu_type_hint(job.traits.gpu_types[0], known), "InvalidGPUType")


def _gpu_type_hint(name: str, known: Collection[str]) -> str:
    """Other tools keep a card's brand, form factor or memory in its name: teslat4, b200sxm, gh200480gb."""
    if name in PRODUCT_LABELS:
        return f". GPUs are named by model, and count once their nodes have the label {PRODUCT_LABELS[name][0]}"
    model = max((each for each in known if each in name), key=len, default=None)
    return f". Did you mean '{model}'?" if model else ""


def _unknown_cluster(names_by_field: Mapping[str, Iterable[str]], fleet: Fleet) -> Problem | None:
    for field, names in names_by_field.items():
        for name in names:
            if name and name not in fleet.clusters:
                return Problem(f"Cluster '{name}' not found ({field}). Known clusters: {listing(fleet.clusters, 64)}")
    return None


def _past_limits(spec: JobSpec) -> Iterator[str]:
    pods, overrides = (spec.run.templates, spec.run.patches) if spec.run else ({}, {})
    for field, value in (pods | overrides | {"executionEngine": spec.execution_engine}).items():
        if is_deeper(value, MAX_DEPTH):
            yield f"{field} is nested more than {MAX_DEPTH} levels deep"
            return
    lists = (dig(template, "spec", field) for template in pods.values() for field in ("containers", "initContainers"))
    copies = max(1, sum(len(containers) for containers in lists if isinstance(containers, list)))
    copies += len(pods) * max((patches.added_containers(each) for each in overrides.values()), default=0)
    size = len(json.dumps(spec.to_json())) + (copies - 1) * len(json.dumps(spec.env or {}))
    if size > MAX_SPEC_BYTES:
        yield (
            f"its spec has {size // 1024} KiB, counting env once for each container, and the limit is "
            f"{MAX_SPEC_BYTES // 1024} KiB; put large data into a volume"
        )


def _conflicts(spec: JobSpec) -> Iterator[str]:
    lock = _set_fields(lockOnly=spec.lock_only, lockUntil=spec.lock_until)[:1]
    kinds = _set_fields(run=spec.run, executionEngine=spec.execution_engine is not None) + lock
    if not kinds:
        yield "one of run, executionEngine and lockOnly is required"
    if spec.run and len(kinds) > 1:
        yield f"{' and '.join(kinds)} cannot be combined; keep one"
    clashes = _set_fields(cluster=spec.cluster, clusters=spec.clusters, exclusive=spec.exclusive, run=spec.run) + lock
    if spec.clusterless and clashes:
        yield f"clusterless: true cannot be combined with {', '.join(clashes)}"
    if not spec.cluster:
        for field in _set_fields(lockOnly=spec.lock_only, exclusive=spec.exclusive):
            yield f"{field}: true requires cluster to be set"
        if lock == ["lockUntil"]:
            yield "lockUntil requires cluster to be set"
    if spec.is_lock and spec.exclusive is False:
        yield f"{'lockOnly: true' if spec.lock_only else 'lockUntil'} cannot be combined with exclusive: false"
    if spec.lock_until and spec.lock_only is False:
        yield "lockUntil cannot be combined with lockOnly: false"
    if spec.failover.fence and kinds and not spec.run:
        yield f"failover.fence needs pods to guard, and cannot be combined with {kinds[0]}"
    if spec.run and spec.secret_refs:
        yield "secretRefs is for executionEngine and cannot be combined with run"
    for field, names in {"clusters": spec.clusters, "failover.clusters": spec.failover.clusters}.items():
        if not all(map(OBJECT_NAME.fullmatch, names)):
            yield f"{field} must hold cluster names: lower-case letters, digits, '-' and '.'"
    if spec.clusters and spec.cluster and spec.cluster not in spec.clusters:
        yield f"cluster is {spec.cluster}, which is not among clusters"
    if spec.clusters and spec.failover.clusters and not set(spec.clusters) & set(spec.failover.clusters):
        yield "clusters and failover.clusters have no cluster in common"


def _time_mistakes(spec: JobSpec) -> Iterator[str]:
    if spec.schedule:
        if why := cron.why_invalid(spec.schedule):
            yield f"schedule {spec.schedule!r} is an invalid cron expression: {why}"
        for field in _set_fields(scheduledStartTime=spec.scheduled_start_time, lockUntil=spec.lock_until):
            yield f"schedule and {field} are mutually exclusive"
    if spec.lock_until and spec.scheduled_start_time and spec.lock_until <= spec.scheduled_start_time:
        yield "lockUntil must be later than scheduledStartTime"
    if spec.ttl and durations.parse(spec.ttl) is None:
        yield f"invalid ttl {spec.ttl!r}: write a duration such as 90s, 1h30m or 7d"


def _set_fields(**fields: Any) -> list[str]:
    return [name for name, value in fields.items() if value]


def _run_mistakes(spec: JobSpec, run: Run) -> Iterator[str]:
    if spec.hardware and spec.hardware.gpu_count % run.working_pods:
        pods = f"run.workers.replicas is {run.worker_count}{', and the launcher works too' * run.launcher_works}"
        yield (
            f"hardware.gpuCount {spec.hardware.gpu_count} cannot be divided evenly "
            f"among the {run.working_pods} pods that work ({pods})"
        )
    for field, template in run.templates.items():
        yield from templates.mistakes(field, template, run.main_container)
    for field, claims in run.pod_values("resourceClaims"):
        if claims:
            yield f"{field} has resourceClaims, which no quota would count; remove them and set hardware.gpuCount"
    for field, seconds in run.pod_values("activeDeadlineSeconds"):
        if type(seconds) is not int or not 0 < seconds <= MAX_NUMBER:
            yield f"activeDeadlineSeconds in {field} must be a whole number from 1 to {MAX_NUMBER}"
    rules = {f"run.failureRules[{index}].logPattern": rule.log_pattern for index, rule in enumerate(run.failure_rules)}
    for field, pattern in ({"run.progressPattern": run.progress_pattern} | rules).items():
        if why := pattern and patterns.why_invalid(pattern):
            yield f"{field} is no RE2 pattern: {why}"
    known = patches.container_names(*run.templates.values())
    for field, patch in run.patches.items():
        yield from patches.override_mistakes(field, patch, known)


def _unguardable(run: Run) -> Iterator[str]:
    for role, field in zip((Role.LAUNCHER, Role.WORKER), run.templates, strict=False):
        for cluster in ("", *(run.overrides or ())):
            patched = f" with run.overrides.{cluster[:63]}" if cluster else ""
            for obstacle in guard.obstacles(pod_specs.template_on(run, role, cluster, None), insisted=True):
                yield f"failover.fence cannot guard {field}{patched}: {obstacle}"
