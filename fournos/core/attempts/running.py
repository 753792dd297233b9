"""A launched attempt: start its members in order, ride out outages, and notice its end."""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import FINALIZER, Attempt, Cause, NextAction, Phase, WorkerCount
from fournos.core import startup
from fournos.core.attempts import cannot_start, crashes, detectors, drain, ending, failure_policy, hangs, launch
from fournos.core.effects import Effect, Inspect, Launch, ReadLogs, SetFinalizer, SetPodsReady, StopSidecars
from fournos.core.failover import node_loss, redirect
from fournos.core.observation import Failure, Member, State
from fournos.core.snapshot import Decision, Snapshot, next_of
from hearth.objects import Event

# How old a read from the cluster itself may be, to count as a read of the present.
RECENT = timedelta(seconds=2)
# Kueue evicts a Workload that is not PodsReady after 30 minutes, unless it is configured otherwise.
LONGEST_STARTUP_UNDER_KUEUE = 25 * 60


def follow(s: Snapshot) -> Decision:
    seen, relocation = s.observation, redirect.relocation_time(s)
    launcher = seen.launcher if seen.reachable else None
    if seen.reachable and (success := _success(s)):
        return success
    if s.is_called_off:
        return ending.shut_down(s)
    has_failed = launcher is not None and launcher.state is State.FAILED
    # A run that fails while its cluster is lost has most likely failed of that, and leaves nothing to wait for.
    if relocation and (has_failed or s.now >= relocation):
        return ending.relocate(s)
    if not seen.reachable:
        return Decision(replace(s.status, message=ending.outage(s) or s.status.message), _upkeep(s), (), relocation)
    has_crashed = has_failed or any(each.exit_code for each in seen.members)
    if not has_crashed and (loss := launch.interruption(s)):
        return ending.begin(s, NextAction.REQUEUE, loss.cause, loss.message)
    if failure := detectors.find(s):
        return _fail(s, failure)
    if move := drain.move(s):
        return move

    s = s.with_attempt(_updated(s))
    s = s.with_attempt(drain.noted(s))
    decision = hangs.with_stall(s, _progress(s))
    return replace(decision, requeue_at=next_of(s.now, relocation, _next_inspection(s), *detectors.due_times(s)))


def _fail(s: Snapshot, failure: Failure) -> Decision:
    if crashes.needs_logs(s, failure):
        return Decision(s.status, (ReadLogs(), *_upkeep(s)))
    if due := crashes.exit_code_due(s):
        return Decision(s.status, _upkeep(s), requeue_at=due)
    decision = failure_policy.apply(s, crashes.explain(s, failure))
    return _confirmed(s, failure.confirm_after, decision) if failure.confirm_after else decision


def _success(s: Snapshot) -> Decision | None:
    seen, attempt = s.observation, s.attempt
    deciding = seen.members if s.traits.waits_for_workers else tuple(filter(None, [seen.launcher]))
    done = [each for each in deciding if _has_succeeded(each)]
    if not (attempt.launcher_succeeded or seen.launcher in done):
        return None
    if s.traits.waits_for_workers and len(_succeeded_workers(s)) < s.traits.workers:
        return None
    decision = failure_policy.succeed(s, seen.launcher.detail if seen.launcher else "The launcher succeeded")
    # While its sidecars run, a kubelet has not said yet whether the node's shutdown made the program exit.
    return _confirmed(s, s.now - RECENT, decision) if any(each.live for each in done) else decision


def _has_succeeded(member: Member) -> bool:
    return member.state is State.SUCCEEDED and not (member.live and member.node_down_since)


def _succeeded_workers(s: Snapshot) -> set[int]:
    return {each.index for each in s.observation.workers if _has_succeeded(each)}.union(
        s.attempt.succeeded_workers or ()
    )


def _confirmed(s: Snapshot, since: datetime, verdict: Decision) -> Decision:
    """That something has not happened is never taken from a cache, whose watch may have died."""
    read_at = s.observation.read_at
    is_confirmed = read_at is not None and read_at >= max(since, s.now - RECENT)
    return verdict if is_confirmed else Decision(s.status, (Inspect(), *_upkeep(s)))


def _next_inspection(s: Snapshot) -> datetime | None:
    """Only its Events tell why a pod does not get its volumes. They are read ever more seldom."""
    seen, launched_at = s.observation, s.attempt.launched_at or s.now
    starting = (each for each in seen.members if each.state is State.STARTING and each.node)
    if not any(each.failure is None or each.failure.cause is Cause.MOUNT for each in starting):
        return None
    last = seen.read_at or launched_at
    return last + min(max((last - launched_at) / 2, timedelta(seconds=3)), timedelta(seconds=30))


def _updated(s: Snapshot) -> Attempt:
    attempt, seen = s.attempt, s.observation
    return replace(
        attempt,
        created=startup.created_roles(s),
        began=True if not attempt.started_at and startup.has_begun(s) else attempt.began,
        started_at=attempt.started_at or (s.stamp if startup.has_formed(s.traits, seen) else None),
        blocked_since=(attempt.blocked_since or s.stamp) if cannot_start.blocker(s) else None,
        succeeded_workers=tuple(sorted(_succeeded_workers(s))) or None,
        launcher_succeeded=True if seen.launcher and _has_succeeded(seen.launcher) else attempt.launcher_succeeded,
    )


def _progress(s: Snapshot) -> Decision:
    seen, launcher, where = s.observation, s.observation.launcher, f"on cluster {s.attempt.cluster}"
    if dead := node_loss.stranded(seen):
        message = f"Running {where}, but the node {dead.node} of {dead.name} is not Ready"
    elif s.attempt.launcher_succeeded:
        left = s.traits.workers - len(_succeeded_workers(s))
        message = f"Running {where}: the launcher has succeeded, and {left} of {s.traits.workers} workers still run"
    elif s.attempt.started_at:
        message = f"Running {where}" + (f": {launcher.detail}" if launcher and launcher.detail else "")
    else:
        message = startup.message(s)
    if s.attempt.fence and s.attempt.fence.no_guard_reason:
        message += f". It has no guard: {s.attempt.fence.no_guard_reason}"
    if s.attempt.stays_because:
        message += f". The cluster is being drained, and the job stays because {s.attempt.stays_because}"
    is_running = s.status.phase is Phase.RUNNING or bool(launcher and launcher.state is not State.STARTING)
    avoided = s.status.avoided_clusters or ()
    status = replace(
        failure_policy.mirror(s, s.status, None, "Running", message),
        phase=Phase.RUNNING if is_running else Phase.ADMITTED,
        message=ending.outage(s) or message,
        workers=WorkerCount(startup.ready_workers(seen), s.traits.workers) if s.traits.workers else None,
        avoided_clusters=tuple(each for each in avoided if each.name != s.attempt.cluster or not s.attempt.started_at)
        or None,
    )
    events = (Event("Running", f"Running {where}"),) if is_running and s.status.phase is not Phase.RUNNING else ()
    return Decision(status, (*_actions(s), *_upkeep(s)), events)


def _actions(s: Snapshot) -> list[Effect]:
    effects: list[Effect] = []
    if (roles := startup.roles_to_create(s)) and s.cluster.answers:
        effects.append(Launch(roles))
    if (inspection := _next_inspection(s)) and s.now >= inspection:
        effects.append(Inspect())
    done = (each for each in s.observation.workers if each.state is State.SUCCEEDED and not each.node_down_since)
    if s.attempt.started_at and (idle := tuple(each.name for each in done if each.live and not each.terminating)):
        effects.append(StopSidecars(idle))
    return effects


def _upkeep(s: Snapshot) -> tuple[Effect, ...]:
    """Our side of the bargain with Kueue."""
    workload = s.own_workload
    if not workload or workload.meta.deleting:
        return ()
    effects: list[Effect] = []
    if FINALIZER not in workload.meta.finalizers:
        effects.append(SetFinalizer(True))
    outlasts_kueue = (s.traits.startup_timeout or 0) > LONGEST_STARTUP_UNDER_KUEUE
    if (s.attempt.started_at or outlasts_kueue) and workload.admitted and not workload.pods_ready:
        effects.append(SetPodsReady())
    return tuple(effects)
