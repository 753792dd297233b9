"""Ending an attempt and a job. Quota is given back only once the members are seen gone, or are given up."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import FINALIZER, STALLED, WORKLOAD_ADMITTED, Cause, JobStatus, NextAction, Phase, Shutdown
from fournos.core.effects import DeleteWorkload, SetFinalizer, Stop, StopMode, WorkloadEffect
from fournos.core.failover import fence, redirect
from fournos.core.observation import Member, State
from fournos.core.snapshot import Decision, Snapshot, next_of
from fournos.core.workload import Workload
from hearth.api import Health
from hearth.objects import Event

STOPPED_BY_USER = "Job stopped by user"
SUSPENDED_BY_USER = "Suspended by user"
UNPROBED_PATIENCE = timedelta(seconds=60)
MAX_MESSAGE = 8192


def end(s: Snapshot, status: JobStatus, phase: Phase, message: str) -> Decision:
    status = replace(status, phase=phase, message=message[:MAX_MESSAGE], completion_time=_completion_time(s, phase))
    return Decision(status, events=(Event(phase, status.message, warning=phase is Phase.FAILED),))


def fail(s: Snapshot, status: JobStatus, message: str) -> Decision:
    return end(s, status, Phase.FAILED, message)


def stopped(s: Snapshot, status: JobStatus, message: str = STOPPED_BY_USER) -> Decision:
    status = status.with_condition(WORKLOAD_ADMITTED, False, "Stopped", message, s.now)
    return end(s, status, Phase.STOPPED, message)


def record(s: Snapshot, ending: NextAction, cause: Cause, reason: str) -> JobStatus:
    """Store why the attempt ends. The teardown follows from that, and one that has launched nothing needs none."""
    headline = reason if ending is NextAction.REVIEW else reason.partition("\n")[0]
    attempt = replace(s.attempt, ending=ending, ending_at=s.attempt.ending_at or s.stamp, cause=cause, reason=headline)
    if not attempt.launched_at:
        attempt = replace(attempt, finished_at=s.stamp, abandoned=True)
    if not attempt.last_progress_at and (progress := s.observation.last_progress_at):
        attempt = replace(attempt, last_progress_at=progress.replace(microsecond=0))
    attempt = replace(attempt, blocked_since=None, succeeded_workers=None)
    return replace(s.status.without_condition(STALLED), attempt=attempt)


def begin(s: Snapshot, ending: NextAction, cause: Cause, reason: str) -> Decision:
    s = s.with_status(record(s, ending, cause, reason))
    if s.attempt.finished_at:
        return Decision(s.status)
    titles = {
        NextAction.RESTART: "Restarting",
        NextAction.REQUEUE: "CannotStart" if cause.prevents_start else "Evicted",
    }
    is_asked_for = ending is NextAction.SHUTDOWN or cause is Cause.SUSPENDED
    event = Event("Stopping" if is_asked_for else titles.get(ending, "Stopping"), reason, warning=not is_asked_for)
    return Decision(replace(s.status, phase=Phase.STOPPING, message=_stopping(s)), events=(event,))


def shut_down(s: Snapshot) -> Decision:
    if s.job.meta.deleting and s.write_error:
        # The hub takes no status, as when the job's namespace is being deleted. The deletion is commitment enough.
        return Decision(s.status, (Stop(_stop_mode(s)),), requeue_at=s.now + timedelta(seconds=5), spec_checked=False)
    return begin(s, NextAction.SHUTDOWN, s.attempt.cause or Cause.STOPPED, STOPPED_BY_USER)


def relocate(s: Snapshot) -> Decision:
    name = s.cluster.name
    status, events = redirect.begin(s, name, f"cluster {name} was lost under the running job")
    s = s.with_status(status).with_attempt(replace(s.attempt, node=None, node_at_fault=None))
    return replace(begin(s, NextAction.RELOCATE, Cause.CLUSTER_LOST, f"Cluster {name} was lost"), events=events)


def has_stopped(s: Snapshot) -> bool:
    return s.observation.released and not (s.observation.reachable and s.observation.live)


def finish(s: Snapshot) -> Decision:
    """An attempt whose ending is stored: stop it, and close it when it has stopped."""
    ending = s.attempt.ending
    goes_on = ending in (NextAction.RESTART, NextAction.REQUEUE, NextAction.REVIEW)
    if s.is_called_off and ending not in (NextAction.FINISH, NextAction.SHUTDOWN):
        return shut_down(s)
    if has_stopped(s):
        return _close(s, abandoned=None)
    if _is_beyond_reach(s) and not goes_on:
        return _close(s, abandoned=True)
    relocation = redirect.relocation_time(s) if goes_on else None
    if relocation and s.now >= relocation:
        return relocate(s)
    status = s.status
    if ending is not NextAction.FINISH:
        status = replace(status, message=(goes_on and outage(s)) or _stopping(s) + _held_up_by(s))
    requeue_at = next_of(s.now, relocation, *(each.grace_ends for each in s.observation.members if each.live))
    return Decision(status, () if _is_beyond_reach(s) else (Stop(_stop_mode(s)),), requeue_at=requeue_at)


def wind_up(s: Snapshot) -> Decision | None:
    """A job that has ended or is being deleted, with no attempt open. None once nothing of it is left."""
    seen = s.observation
    if seen.reachable and seen.live and s.status.attempt and not s.status.attempt.abandoned:
        return Decision(s.status, (Stop(),))  # A create whose answer was lost has landed after all.
    return Decision(s.status, effects) if (effects := drop_own(s)) else None


def drop(workload: Workload) -> tuple[WorkloadEffect, ...]:
    """What is left for us to do before the Workload is gone."""
    unguard = (SetFinalizer(False),) if FINALIZER in workload.meta.finalizers else ()
    return unguard if workload.meta.deleting else (*unguard, DeleteWorkload())


def drop_own(s: Snapshot) -> tuple[WorkloadEffect, ...]:
    return drop(s.own_workload) if s.own_workload else ()


def leave_queue(s: Snapshot, status: JobStatus, *events: Event) -> Decision:
    """For now the job wants neither a Workload nor room on any cluster."""
    return Decision(replace(status, excluded_clusters=None, room_kept_on=None), drop_own(s), events)


def outage(s: Snapshot) -> str | None:
    """The message of a launched job that cannot be seen, or whose cluster does not answer."""
    cluster, seen = s.cluster, s.observation
    if cluster.lost:
        due = redirect.relocation_time(s)
        due = due and max(due, fence.stopped_by(s) or due)
        plan = f"restarts elsewhere at {due:%H:%M:%S} UTC unless it returns" if due else "carries on when it returns"
        plan += ", after a restart if its lease has expired" if s.attempt.lease and not due else ""
        if s.status.awaits_proof:
            plan += f". It has no guard, so it leaves only after `fournos release {s.job.meta.name}`"
        return f"Cluster {cluster.name} is unreachable; the job keeps its quota and {plan}"
    if seen.cut_off and (seen.error or cluster.liveness is Health.SUSPECT):
        return f"Cluster {cluster.name} is unreachable" + (f": {seen.error}" if cluster.answers else "")
    return None if seen.reachable or seen.cut_off else seen.error


def _is_beyond_reach(s: Snapshot) -> bool:
    cluster, seen = s.cluster, s.observation
    if cluster.health is None and seen.failing_since:
        # No probe will ever declare this cluster lost, so a person's label or our own failures have to.
        return seen.cut_off and (cluster.out_of_service or s.now - seen.failing_since >= UNPROBED_PATIENCE)
    has_failed_for_long = seen.failing_since is not None and s.now - seen.failing_since >= UNPROBED_PATIENCE
    return seen.cut_off and (cluster.lost or (has_failed_for_long and bool(cluster.cannot_launch or cluster.closed)))


def _close(s: Snapshot, *, abandoned: bool | None) -> Decision:
    members, workers = s.observation.members, s.status.workers
    finished_at = _time_of(s, members) if len(members) > s.traits.workers and not abandoned else s.stamp
    closed_at = s.stamp if finished_at != s.stamp else None
    attempt = replace(s.attempt, finished_at=finished_at, closed_at=closed_at, abandoned=abandoned)
    status = replace(s.status, attempt=attempt, workers=workers and replace(workers, ready=0))
    if s.observation.condition and attempt.ending is not NextAction.FINISH:
        status = status.with_condition(s.observation.condition, False, "Stopped", attempt.reason or "", s.now)
    return stopped(s, status) if attempt.ending is NextAction.SHUTDOWN else Decision(status)


def _completion_time(s: Snapshot, phase: Phase) -> datetime:
    """The daemon may have been away when the program ended."""
    members = s.observation.members if s.status.open_attempt else ()
    if phase is Phase.FAILED:
        return min((_time_of(s, [each]) for each in members if each.state is State.FAILED), default=s.stamp)
    return _time_of(s, [each for each in members if phase is Phase.STOPPED or each.state is State.SUCCEEDED])


def _time_of(s: Snapshot, members: Sequence[Member]) -> datetime:
    """When the last of them finished. Their clocks are not ours, so it is kept between the launch and now."""
    last = max((each.finished_at or s.stamp for each in members), default=s.stamp)
    return min(max(last, s.attempt.launched_at or last), s.stamp) if members else s.stamp


def _stopping(s: Snapshot) -> str:
    if s.attempt.ending is NextAction.SHUTDOWN:
        return "Stopping at the user's request; waiting for the job to clean up"
    if s.spec.suspend:
        return "Stopping the attempt, to suspend the job"
    purposes = {NextAction.RESTART: "restart", NextAction.REVIEW: "see whether a node was at fault"}
    headline = (s.attempt.reason or "").partition("\n")[0].rstrip(".")
    return f"{headline}. Stopping the attempt, to {purposes.get(s.attempt.ending or NextAction.REQUEUE, 'queue again')}"


def _held_up_by(s: Snapshot) -> str:
    """Names only a pod that is overdue, or the message would change as each one leaves."""
    for pod in s.observation.members:
        if pod.live and pod.grace_ends and (pod.finalizers or pod.node_down_since or s.now >= pod.grace_ends):
            node = f" on node {pod.node}{', which is not Ready' * bool(pod.node_down_since)}" if pod.node else ""
            finalizers = f"; its finalizers: {', '.join(pod.finalizers)}" if pod.finalizers else ""
            return f" (waiting for {pod.name}{node}{finalizers})"
    return f" ({s.observation.error})" if s.observation.error else ""


def _stop_mode(s: Snapshot) -> StopMode:
    if s.spec.shutdown is Shutdown.TERMINATE or (s.attempt.ending is NextAction.RELOCATE and not s.attempt.lease):
        return StopMode.AT_ONCE
    return StopMode.FOR_DELETION if s.job.meta.deleting else StopMode.GRACEFUL
