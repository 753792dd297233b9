"""From a new job to one that may queue: its spec is sound, resolved, and names things that exist."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import RESOLVED, WORKLOAD_ADMITTED, Phase
from fournos.core.attempts import ending
from fournos.core.effects import ReadFleet, Resolve
from fournos.core.queueing import awaiting_proof, edits, permissions, validation
from fournos.core.queueing.validation import Problem
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import demand_of

# A job that is applied together with its cluster or priority class may reach us first.
SETTLING_TIME = timedelta(seconds=2)
_HELD_BACK = (edits.UNCHECKED, edits.RETRIED, edits.REASON, edits.INTERNAL_ERROR, awaiting_proof.REASON)


def hold_back(s: Snapshot) -> Decision | None:
    """The decision for a job that may not queue, yet or ever. None lets it through."""
    queue, is_edited = s.fleet.queue, s.job.meta.generation > 1
    if _keeps_reservation(s):
        return None
    if refusal := permissions.why_forbidden(s.job, queue.team):
        return edits.refuse(s, refusal) if is_edited else ending.fail(s, s.status, refusal)
    # The administrator's limit may have changed since it was accepted.
    is_checked = _is_checked(s)
    if problem := validation.long_grace(s.spec, queue) if is_checked else validation.of_spec(s.job, queue):
        return edits.refuse(s, problem.message)
    if is_checked:
        return None
    if problems := validation.unknown_names(s.job, s.fleet, s.own_workload):
        return _reject(s, problems[0])
    if _awaits_resolution(s):
        return _resolve(s)
    if _awaits_right_check(s):
        return Decision(s.status, requeue_at=s.job.meta.created + SETTLING_TIME, spec_checked=False)
    workload = s.own_workload
    is_unchanged = workload and workload.demand.requests == demand_of(s.job, s.fleet.queue, s.now).requests
    if not is_unchanged and (problem := validation.unknown_gpu_type(s.job, s.fleet)):
        return _await_discovery(s) if queue.discovering and not edits.was_accepted(s) else _reject(s, problem)
    return None


def _keeps_reservation(s: Snapshot) -> bool:
    """A lock that is held, or a job that restarts in place, goes on when its team loses a permission."""
    workload, unedited = s.own_workload, s.status.observed_generation == s.job.meta.generation
    if not (workload and workload.flavor and not workload.recalled and s.status.holds_quota):
        return False
    if s.traits.locks:
        return unedited or s.fleet.queue.team.allow.locks
    return unedited and not s.status.condition(edits.SPEC_VALID)


def _is_checked(s: Snapshot) -> bool:
    """A job that is already queued waits for a cluster or GPU type that goes away, and does not fail."""
    queued = s.status.condition(WORKLOAD_ADMITTED)
    unedited = s.status.observed_generation in (None, s.job.meta.generation)
    is_sound = queued and queued.reason not in _HELD_BACK and not s.status.condition(edits.SPEC_VALID)
    return bool(is_sound and unedited)


def _awaits_right_check(s: Snapshot) -> bool:
    """A fenced job's arrival makes Hearth look again for a missing right, which may since have been granted."""
    is_new = s.traits.fenced and s.now < s.job.meta.created + SETTLING_TIME
    return is_new and any(each.cannot_fence for each in s.fleet.clusters.values())


def _awaits_resolution(s: Snapshot) -> bool:
    resolved, queued = s.status.condition(RESOLVED), s.status.condition(WORKLOAD_ADMITTED)
    is_new = s.status.phase in (None, Phase.SCHEDULED, Phase.RESOLVING, Phase.SUSPENDED)
    is_new = is_new or bool(queued and queued.reason in _HELD_BACK)
    return is_new and s.traits.resolves and not (resolved and resolved.status == "True")


def _resolve(s: Snapshot) -> Decision:
    result = s.resolution
    if result is None:
        return Decision(s.status, (Resolve(),))
    status = s.status.with_condition(RESOLVED, result.done, result.reason, result.message, s.now)
    if result.done is False:
        return ending.fail(s, status, result.message)
    # Committed by itself: it fails if the spec was patched after we read it, and then we read it afresh.
    return Decision(replace(status, phase=Phase.RESOLVING, message=result.message), () if result.done else (Resolve(),))


def _await_discovery(s: Snapshot) -> Decision:
    message = f"Waiting for a new cluster's GPUs to be counted: no other has {s.traits.gpus}"
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, edits.UNCHECKED, message, s.now)
    return Decision(replace(status, phase=Phase.PENDING, message=message))


def _reject(s: Snapshot, problem: Problem) -> Decision:
    if edits.was_accepted(s):
        return edits.refuse(s, problem.message)
    settled = s.job.meta.created + SETTLING_TIME
    if s.now < settled:
        return Decision(s.status, requeue_at=settled, spec_checked=False)
    if not s.fleet_read_at or s.fleet_read_at < max(settled, s.now - SETTLING_TIME):
        return Decision(s.status, (ReadFleet(),), requeue_at=s.now, spec_checked=False)
    status = s.status
    if problem.reason == "InvalidGPUType" and status.condition(RESOLVED):
        status = status.with_condition(RESOLVED, False, problem.reason, problem.message, s.now)
    return ending.fail(s, status, problem.message)
