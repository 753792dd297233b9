"""From a new job to one that may queue: its spec is sound, resolved, and names things that exist."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import RESOLVED, WORKLOAD_ADMITTED, Job, Phase
from fournos.core import ending, validation
from fournos.core.snapshot import Decision, Snapshot

# A job that is applied together with its cluster or priority class may reach us first.
SETTLING_TIME = timedelta(seconds=2)
_UNCHECKED = "AwaitingDiscovery"


def awaits_resolution(job: Job) -> bool:
    resolved = job.status.condition(RESOLVED)
    is_new = job.status.phase in (None, Phase.RESOLVING) and not (resolved and resolved.status == "True")
    return is_new and job.kind.resolves


def hold_back(s: Snapshot) -> Decision | None:
    """The decision for a job that may not queue, yet or ever. None lets it through."""
    if decision := screen(s):
        return decision
    if awaits_resolution(s.job):
        return _resolve(s)
    if not _accepted(s.job) and (problem := validation.unknown_gpu_type(s.job, s.fleet)):
        return _await_discovery(s) if s.fleet.queue.discovering else _reject(s, problem.message, problem.reason)
    return None


def screen(s: Snapshot) -> Decision | None:
    """What is checked before anything runs on the job's behalf."""
    if _accepted(s.job):
        return None
    if problem := validation.mistakes(s.spec):
        return ending.fail(s, s.status, problem.message)
    cluster_problem = (
        None
        if s.spec.cluster == s.status.redirected_from
        else validation.unknown_pin(s.spec, s.fleet) or validation.unknown_failover_cluster(s.spec, s.fleet)
    )
    if problem := cluster_problem or validation.unknown_priority(s.spec, s.fleet):
        return _reject(s, problem.message)
    return None


def _accepted(job: Job) -> bool:
    """A job that is already queued waits for a cluster or GPU type that goes away, and does not fail."""
    queued = job.status.condition(WORKLOAD_ADMITTED)
    unedited = job.status.observed_generation in (None, job.meta.generation)
    return bool(queued and queued.reason != _UNCHECKED and unedited)


def _resolve(s: Snapshot) -> Decision:
    result = s.resolution
    if result is None:
        return Decision(s.status)
    status = s.status.with_condition(RESOLVED, result.done, result.reason, result.message, s.now)
    if result.done is False:
        return ending.fail(s, status, result.message)
    # Committed by itself: it fails if the spec was patched after we read it, and then we read it afresh.
    return Decision(replace(status, phase=Phase.RESOLVING, message=result.message))


def _await_discovery(s: Snapshot) -> Decision:
    message = f"Waiting for a new cluster's GPUs to be counted: no other has {s.spec.hardware}"
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, _UNCHECKED, message, s.now)
    return Decision(replace(status, phase=Phase.PENDING, message=message))


def _reject(s: Snapshot, problem: str, resolved_reason: str = "") -> Decision:
    settled = s.job.meta.created + SETTLING_TIME
    if s.now < settled:
        return Decision(s.status, requeue_at=settled)
    status = s.status
    if resolved_reason and status.condition(RESOLVED):
        status = status.with_condition(RESOLVED, False, resolved_reason, problem, s.now)
    return ending.fail(s, status, problem)
