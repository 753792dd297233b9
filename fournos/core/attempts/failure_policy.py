"""What follows from an attempt's end. A program never runs twice unless its owner has allowed it."""

from dataclasses import replace
from datetime import timedelta
from itertools import takewhile

from fournos.api import Attempt, AvoidedCluster, Cause, FenceMode, JobStatus, NextAction, Phase
from fournos.core import startup
from fournos.core.attempts import ending
from fournos.core.failover import node_loss
from fournos.core.observation import Failure
from fournos.core.snapshot import Decision, Snapshot

# A cluster is avoided for twice as long after each try, this many times.
DOUBLINGS = 4
# Looking again for a missing Secret or claim costs no pod, and its owner may be creating it right now.
RECHECK_PAUSE, RECHECK_DOUBLINGS = timedelta(seconds=5), 7
MAX_ANSWER = 400
# A lease that expires this soon after the start, again and again, is not just a passing outage of the hub.
QUICK_EXPIRY, FREE_QUICK_EXPIRIES = timedelta(minutes=10), 3


def succeed(s: Snapshot, message: str) -> Decision:
    status = mirror(s, ending.record(s, NextAction.FINISH, Cause.SUCCEEDED, message), True, "Succeeded", message)
    return ending.end(s, status, Phase.SUCCEEDED, message)


def apply(s: Snapshot, failure: Failure) -> Decision:
    s = _note(s, failure)
    if can_drop_guard(s, failure):
        assert s.attempt.fence
        s = s.with_attempt(replace(s.attempt, fence=replace(s.attempt.fence, guard_failure=_headline(failure))))
        return _disrupt(s, failure) if s.attempt.began else _restart(s, failure)
    if failure.cause is Cause.LEASE_EXPIRED and _is_free_expiry(s):
        return _restart(s, failure)
    if failure.cause.prevents_start and not s.attempt.began:
        return ending.begin(_avoid_cluster(s, failure), NextAction.REQUEUE, failure.cause, failure.message)
    if failure.cause.prevents_start:
        return _disrupt(_avoid_cluster(s, failure), failure)
    if failure.cause.is_disruption:
        return _disrupt(s, failure)
    if failure.cause is Cause.INVALID:
        return give_up(s, failure)
    if failure.cause is Cause.PROGRAM_FAILED and has_disruptions_left(s) and s.traits.workers and s.observation.live:
        # A program notices a dead peer long before Kubernetes does. A pod that does not stop gives its node away.
        return ending.begin(s, NextAction.REVIEW, failure.cause, failure.message)
    return back_off(s, failure)


def review(s: Snapshot) -> Decision | None:
    """A second look at an attempt that is stopping, with what its stopping has shown."""
    attempt = s.attempt
    if s.is_called_off or not attempt.cause:
        return None
    failure = Failure(attempt.cause, attempt.reason or "", attempt.node or "", bool(attempt.node_at_fault))
    if attempt.ending is NextAction.REVIEW and ending.has_stopped(s):
        dead = node_loss.stranded(s.observation)
        return apply(s, node_loss.loss_of(dead)) if dead else back_off(s, failure)
    if attempt.ending in (NextAction.REQUEUE, NextAction.RESTART) and _started_late(s):
        return _disrupt(_note(s, failure), failure)  # It started after all, just as we gave up on it.
    return None


def back_off(s: Snapshot, failure: Failure, advice: str = "") -> Decision:
    """Restart at the expense of backoffLimit, or fail."""
    s, restarts, limit = _note(s, failure), s.status.restarts or 0, s.traits.backoff_limit
    if restarts < limit:
        return _restart(s.with_status(replace(s.status, restarts=restarts + 1)), failure)
    spent = f"Gave up after {s.attempt.number} attempts (backoffLimit is {limit}). " if limit else ""
    return give_up(s, failure, spent + advice)


def give_up(s: Snapshot, failure: Failure, preface: str = "") -> Decision:
    status = ending.record(_note(s, failure), NextAction.FINISH, failure.cause, failure.message)
    return ending.fail(s, mirror(s, status, False, "Failed", failure.message), preface + failure.message)


def has_disruptions_left(s: Snapshot) -> bool:
    own = s.traits.disruption_limit
    limit = s.timeouts.default_disruption_limit if own is None else own
    return s.traits.restartable and (s.status.disruptions or 0) < (limit or 0)


def survives_disruption(s: Snapshot) -> bool:
    may_back_off = s.traits.disruption_limit is None and (s.status.restarts or 0) < s.traits.backoff_limit
    return has_disruptions_left(s) or may_back_off


def can_drop_guard(s: Snapshot, failure: Failure) -> bool:
    """A guard that nobody has asked for must not keep a job from starting."""
    return failure.of_guard and _has_default_guard(s.attempt)


def mirror(s: Snapshot, status: JobStatus, holds: bool | None, reason: str, message: str) -> JobStatus:
    """Tell a pipeline's clients of its run."""
    seen = s.observation
    if seen.link:
        status = replace(status, pipeline_run=seen.link.name, dashboard_url=seen.link.dashboard_url)
    if seen.condition and s.attempt.launched_at:
        status = status.with_condition(seen.condition, holds, reason, message, s.now)
    return status


def _disrupt(s: Snapshot, failure: Failure) -> Decision:
    is_free, limit = has_disruptions_left(s), s.traits.disruption_limit
    s = s.with_status(replace(s.status, disruptions=(s.status.disruptions or 0) + 1))
    if is_free:
        return _restart(s, failure)
    if limit is not None:
        return give_up(s, failure, f"Disrupted ({failure.cause}), and run.disruptionLimit ({limit}) is used up. ")
    advice = f"Disrupted ({failure.cause}); run.disruptionLimit would let it restart. " * s.traits.restartable
    return back_off(s, failure, advice)


def _has_default_guard(attempt: Attempt) -> bool:
    return attempt.fence is not None and attempt.fence.mode is FenceMode.LEASE_OR_PROOF


def _is_free_expiry(s: Snapshot) -> bool:
    """An outage of the hub is not the fault of a job that has a guard by default."""

    def is_quick(attempt: Attempt) -> bool:
        end, start = attempt.ending_at or s.now, attempt.started_at or attempt.launched_at or s.now
        return attempt.cause in (None, Cause.LEASE_EXPIRED) and end - start < QUICK_EXPIRY

    in_a_row = len(list(takewhile(is_quick, reversed(s.status.attempts))))
    return _has_default_guard(s.attempt) and in_a_row <= FREE_QUICK_EXPIRIES


def _started_late(s: Snapshot) -> bool:
    attempt = s.attempt
    was_free = attempt.ending is NextAction.REQUEUE or bool(attempt.fence and attempt.fence.guard_failure)
    return was_free and attempt.could_not_start and startup.has_begun(s)


def _headline(failure: Failure) -> str:
    return failure.message.partition("\n")[0][:MAX_ANSWER].rstrip(".")


def _restart(s: Snapshot, failure: Failure) -> Decision:
    return ending.begin(s, NextAction.RESTART, failure.cause, failure.message)


def _note(s: Snapshot, failure: Failure) -> Snapshot:
    is_own_choice = failure.cause is Cause.NODE_REJECTED and s.traits.names_node
    at_fault = failure.node_at_fault and not is_own_choice
    began = startup.has_begun(s)
    return s.with_attempt(
        replace(s.attempt, node=failure.node or None, node_at_fault=at_fault or None, began=began or None)
    )


def avoiding(s: Snapshot, failure: Failure) -> JobStatus:
    """The status that keeps the job off its cluster: for a moment if it only lacked room, else for long."""
    others = {each.name: each for each in s.status.avoided_clusters or ()}
    before = others.pop(s.attempt.cluster, None)
    tries = before.tries + 1 if before else 1
    if failure.cause is Cause.MOUNT and not s.attempt.launched_at:
        first, doublings = RECHECK_PAUSE, RECHECK_DOUBLINGS
    else:
        first, doublings = s.timeouts.unschedulable if failure.needs_room else 5 * s.timeouts.cannot_start, DOUBLINGS
    until = s.stamp + first * 2 ** min(tries - 1, doublings)
    avoided = AvoidedCluster(s.attempt.cluster, failure.cause, _headline(failure), until, tries, failure.needs_room)
    return replace(s.status, avoided_clusters=(*others.values(), avoided))


def _avoid_cluster(s: Snapshot, failure: Failure) -> Snapshot:
    return s.with_status(avoiding(s, failure))
