"""A launched attempt: start its members in order, ride out outages, and notice its end."""

from dataclasses import replace

from fournos.api import FINALIZER, Attempt, Ending, JobStatus, Phase, WorkerCount
from fournos.core import ending, launch, outcome, redirect, startup, takeover
from fournos.core.effects import Effect, Launch, SetFinalizer, SetPodsReady, SetPriority
from fournos.core.observation import State
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event


def follow(s: Snapshot, attempt: Attempt) -> Decision:
    seen, called_off = s.observation, s.job.meta.deleting or s.spec.shutdown
    result = outcome.result(seen) if seen.reachable else None
    relocation = redirect.relocation_time(s)
    if result and (result.succeeded or not (called_off or relocation)):
        return _conclude(s, attempt, result)
    if called_off:
        return ending.begin(s, s.status, Ending.SHUTDOWN, ending.STOPPED_BY_USER)
    # A run that fails while its cluster is lost has most likely failed of that, and leaves nothing to wait for.
    if relocation and (result or s.now >= relocation):
        return ending.relocate(s)
    if not seen.reachable:
        return Decision(
            replace(s.status, message=ending.outage(s) or s.status.message), _upkeep(s, attempt), (), relocation
        )
    if reason := launch.quota_lost(s, attempt):
        return ending.begin(s, s.status, Ending.REQUEUE, reason)
    if mishap := outcome.mishap(s, attempt):
        return _conclude(s, attempt, mishap)
    decision = _progress(s, attempt)
    deadlines = (relocation, startup.deadline(s, attempt), outcome.active_deadline(s, attempt))
    return replace(decision, requeue_at=min(filter(None, deadlines), default=None))


def _progress(s: Snapshot, attempt: Attempt) -> Decision:
    kind, seen, launcher = s.kind, s.observation, s.observation.launcher
    formed = attempt.started_at is not None or startup.has_formed(kind, seen)
    attempt = replace(
        attempt,
        created=startup.created_roles(kind, attempt, seen),
        started_at=attempt.started_at or (s.stamp if formed else None),
    )
    is_running = s.status.phase is Phase.RUNNING or bool(launcher and launcher.state is not State.STARTING)
    roles = startup.roles_to_create(kind, attempt, seen)
    if formed:
        message = f"Running on cluster {attempt.cluster}" + (
            f": {launcher.detail}" if launcher and launcher.detail else ""
        )
    else:
        message = f"Starting on cluster {attempt.cluster}: {(roles and seen.trouble) or startup.progress(kind, seen)}"
    status = replace(
        _mirror(s, s.status, None, "Running", message),
        phase=Phase.RUNNING if is_running else Phase.ADMITTED,
        message=ending.outage(s) or message,
        attempt=attempt,
        workers=WorkerCount(ready=startup.ready_workers(seen), desired=kind.workers) if kind.workers else None,
    )
    effects = ((Launch(roles),) if roles and s.cluster.answers else ()) + _upkeep(s, attempt)
    began = is_running and s.status.phase is not Phase.RUNNING
    return Decision(status, effects, (Event("Running", f"Running on cluster {attempt.cluster}"),) if began else ())


def _upkeep(s: Snapshot, attempt: Attempt) -> tuple[Effect, ...]:
    """Our side of the bargain with Kueue, also for a Workload that another operator made."""
    workload = s.own_workload
    if not workload or workload.meta.deleting:
        return ()
    effects: list[Effect] = []
    if FINALIZER not in workload.meta.finalizers:
        effects.append(SetFinalizer(True))
    if (priority := takeover.inherited_priority(s.job, workload, s.fleet.queue)) is not None:
        effects.append(SetPriority(priority))
    if attempt.started_at and workload.admitted and not workload.pods_ready:
        effects.append(SetPodsReady())
    return tuple(effects)


def _conclude(s: Snapshot, attempt: Attempt, result: outcome.Outcome) -> Decision:
    status = _mirror(s, s.status, result.succeeded, "Succeeded" if result.succeeded else "Failed", result.message)
    restarts, limit = status.restarts or 0, s.spec.run.backoff_limit if s.spec.run else 0
    if result.may_restart and restarts < limit:
        return ending.begin(s, replace(status, restarts=restarts + 1), Ending.RESTART, result.message)
    status = replace(
        status,
        attempt=replace(status.attempt or Attempt(), ending=Ending.FINISH, reason=result.message.partition("\n")[0]),
    )
    if result.succeeded:
        return ending.end(s, status, Phase.SUCCEEDED, result.message)
    spent = (
        f"Gave up after {attempt.number} attempts (backoffLimit is {limit}). " if limit and result.may_restart else ""
    )
    return ending.fail(s, status, spent + result.message)


def _mirror(s: Snapshot, status: JobStatus, holds: bool | None, reason: str, message: str) -> JobStatus:
    seen = s.observation
    status = replace(
        status,
        pipeline_run=seen.links.get("pipeline_run", status.pipeline_run),
        dashboard_url=seen.links.get("dashboard_url", status.dashboard_url),
    )
    return status.with_condition(seen.condition, holds, reason, message, s.now) if seen.condition else status
