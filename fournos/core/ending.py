"""Ending an attempt and a job. Quota is given back only once the members are seen gone, or are given up."""

from dataclasses import replace
from datetime import timedelta

from fournos.api import FINALIZER, WORKLOAD_ADMITTED, Attempt, Ending, JobStatus, Phase, Shutdown
from fournos.core import redirect
from fournos.core.effects import DeleteJob, DeleteWorkload, Effect, SetFinalizer, Stop, StopMode
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import Workload
from hearth.api import Health
from hearth.objects import Event

STOPPED_BY_USER = "Job stopped by user"
UNPROBED_PATIENCE = timedelta(seconds=60)
_EVENT_REASONS = {
    Ending.RESTART: "Restarting",
    Ending.REQUEUE: "Evicted",
    Ending.RELOCATE: "Abandoning",
    Ending.SHUTDOWN: "Stopping",
}


def end(s: Snapshot, status: JobStatus, phase: Phase, message: str) -> Decision:
    status = replace(status, phase=phase, message=message, completion_time=s.stamp)
    return Decision(status, events=(Event(phase, message, warning=phase is Phase.FAILED),))


def fail(s: Snapshot, status: JobStatus, message: str) -> Decision:
    return end(s, status, Phase.FAILED, message)


def stopped(s: Snapshot, status: JobStatus) -> Decision:
    status = status.with_condition(WORKLOAD_ADMITTED, False, "Stopped", STOPPED_BY_USER, s.now)
    return end(s, status, Phase.STOPPED, STOPPED_BY_USER)


def begin(s: Snapshot, status: JobStatus, ending: Ending, reason: str) -> Decision:
    """Commit to ending the attempt. The teardown follows from what was stored."""
    event = Event(_EVENT_REASONS[ending], reason, warning=ending is not Ending.SHUTDOWN)
    headline = reason.partition("\n")[0]
    status = replace(status, attempt=replace(status.attempt or Attempt(), ending=ending, reason=headline))
    return Decision(replace(status, phase=Phase.STOPPING, message=_stopping(ending, headline)), events=(event,))


def relocate(s: Snapshot) -> Decision:
    why = f"cluster {s.cluster.name} was lost under the running job"
    status, events = redirect.begin(s, s.cluster.name, why)
    return replace(begin(s, status, Ending.RELOCATE, f"Cluster {s.cluster.name} was lost"), events=events)


def finish(s: Snapshot, attempt: Attempt, ending: Ending) -> Decision:
    """An attempt whose ending is stored: stop it, and close it when it has stopped."""
    seen = s.observation
    wants_to_go_on = ending in (Ending.RESTART, Ending.REQUEUE)
    if (s.job.meta.deleting or s.spec.shutdown) and ending not in (Ending.FINISH, Ending.SHUTDOWN):
        return begin(s, s.status, Ending.SHUTDOWN, STOPPED_BY_USER)
    if seen.released and not (seen.reachable and seen.live):
        return _close(s, replace(s.status, attempt=replace(s.status.attempt or Attempt(), finished_at=s.stamp)), ending)
    if _beyond_reach(s) and not wants_to_go_on:
        return _close(
            s,
            replace(s.status, attempt=replace(s.status.attempt or Attempt(), finished_at=s.stamp, abandoned=True)),
            ending,
        )
    relocation = redirect.relocation_time(s) if wants_to_go_on else None
    if relocation and s.now >= relocation:
        return relocate(s)
    status = s.status
    if ending is not Ending.FINISH:
        trouble = f" ({seen.trouble})" if seen.trouble else ""
        status = replace(
            status, message=(wants_to_go_on and outage(s)) or _stopping(ending, attempt.reason or "") + trouble
        )
    return Decision(status, () if _beyond_reach(s) else (Stop(_stop_mode(s, ending)),), requeue_at=relocation)


def wind_up(s: Snapshot) -> Decision:
    """A job that has ended or is being deleted, with no attempt open."""
    seen, ttl = s.observation, s.spec.ttl_seconds_after_finished
    if seen.reachable and seen.live and s.status.attempt and not s.status.attempt.abandoned:
        return Decision(s.status, (Stop(),))  # A create whose answer was lost has landed after all.
    if s.own_workload and (effects := drop(s.own_workload)):
        return Decision(s.status, effects)
    if ttl is None or s.job.meta.deleting:
        return Decision(s.status)
    expiry = (s.status.completion_time or s.job.meta.created) + timedelta(seconds=ttl)
    return Decision(s.status, (DeleteJob(),)) if s.now >= expiry else Decision(s.status, requeue_at=expiry)


def drop(workload: Workload) -> tuple[Effect, ...]:
    """What is left for us to do before the Workload is gone."""
    unguard = (SetFinalizer(False),) if FINALIZER in workload.meta.finalizers else ()
    return unguard if workload.meta.deleting else (*unguard, DeleteWorkload())


def outage(s: Snapshot) -> str:
    """The message of a launched job that cannot be seen, or whose cluster does not answer."""
    site, seen = s.cluster, s.observation
    if site.lost:
        due = redirect.relocation_time(s)
        plan = f"restarts elsewhere at {due:%H:%M:%S} UTC unless it returns" if due else "carries on when it returns"
        return f"Cluster {site.name} is unreachable; the job keeps its quota and {plan}"
    if seen.cut_off and (seen.trouble or site.liveness is Health.SUSPECT):
        return f"Cluster {site.name} is unreachable" + (f": {seen.trouble}" if site.answers else "")
    return "" if seen.reachable or seen.cut_off else seen.trouble


def _beyond_reach(s: Snapshot) -> bool:
    site, seen = s.cluster, s.observation
    if site.health is None and seen.failing_since:
        # No probe will ever declare this cluster lost, so a person's label or our own failures have to.
        return seen.cut_off and (site.out_of_service or s.now - seen.failing_since >= UNPROBED_PATIENCE)
    return seen.cut_off and site.lost


def _close(s: Snapshot, status: JobStatus, ending: Ending) -> Decision:
    status = replace(status, workers=status.workers and replace(status.workers, ready=0))
    if s.observation.condition and ending is not Ending.FINISH:
        reason = status.attempt.reason if status.attempt else None
        status = status.with_condition(s.observation.condition, False, "Stopped", reason or STOPPED_BY_USER, s.now)
    return stopped(s, status) if ending is Ending.SHUTDOWN else Decision(status)


def _stopping(ending: Ending, reason: str) -> str:
    if ending is Ending.SHUTDOWN:
        return "Stopping at the user's request; waiting for the job to clean up"
    return f"{reason}. Stopping the attempt, to {'restart' if ending is Ending.RESTART else 'queue again'}"


def _stop_mode(s: Snapshot, ending: Ending) -> StopMode:
    if s.spec.shutdown is Shutdown.TERMINATE or ending is Ending.RELOCATE:
        return StopMode.AT_ONCE
    return StopMode.FOR_DELETION if s.job.meta.deleting else StopMode.GRACEFUL
