"""What follows from an attempt's end. A program never runs twice unless its owner has allowed it."""

from dataclasses import replace
from datetime import timedelta
from typing import assert_never

from fournos.api import Action, Attempt, AvoidedCluster, Cause, FenceMode, JobStatus, NextAction, Phase, Policy
from fournos.core import feasibility, startup
from fournos.core.attempts import ending, own_fault, quick_failures
from fournos.core.failover import node_loss, redirect
from fournos.core.fleet import ClusterView
from fournos.core.observation import Failure
from fournos.core.scheduling import failed_nodes
from fournos.core.snapshot import Decision, JobInFleet, Snapshot
from hearth.objects import listing

# A cluster is avoided for twice as long after each try, this many times.
DOUBLINGS = 4
# Looking again for a missing Secret or claim costs no pod, and its owner may be creating it right now.
RECHECK_PAUSE, RECHECK_DOUBLINGS = timedelta(seconds=5), 7
MAX_ANSWER = 400
# A lease that expires soon after the start more often than this is not just a passing outage of the hub.
FREE_QUICK_EXPIRIES = 3
_VAGUE = (Cause.PROGRAM_FAILED, Cause.DEVICE_ERROR, Cause.HUNG)


def succeed(s: Snapshot, message: str) -> Decision:
    status = mirror(s, ending.record(s, NextAction.FINISH, Cause.SUCCEEDED, message), True, "Succeeded", message)
    return ending.end(s, status, Phase.SUCCEEDED, message)


def apply(s: Snapshot, failure: Failure, *, is_reviewed: bool = False) -> Decision:
    s = _note(s, failure)
    if can_drop_guard(s, failure):
        assert s.attempt.fence
        s = s.with_attempt(replace(s.attempt, fence=replace(s.attempt.fence, guard_failure=_headline(failure))))
        return _disrupt(s, failure) if s.attempt.began else _restart(s, failure)
    if _is_free_expiry(s):
        return _restart(s, failure)
    if not is_reviewed and _may_be_an_echo(s, failure):
        return ending.begin(s, NextAction.REVIEW, failure.cause, failure.message)
    match action := failure.action or failure.cause.action:
        case Action.MOVE if s.attempt.began:
            return _disrupt(s.with_status(avoiding(s, failure)), failure)
        case Action.MOVE:
            return ending.begin(s.with_status(avoiding(s, failure)), NextAction.REQUEUE, failure.cause, failure.message)
        case Action.DISRUPT:
            return _disrupt(s, failure)
        case Action.DISRUPT_OR_RETRY:
            return _disrupt_or_retry(s, failure, has_disruptions_left(s))
        case Action.SUSPECT:
            return _suspect(s, failure)
        case Action.RETRY:
            return _retry(s, failure)
        case Action.FAIL | None:
            return _give_up(s, failure)
    assert_never(action)


def review(s: Snapshot) -> Decision | None:
    """A second look at an attempt that is stopping, with what its stopping has shown."""
    attempt = s.attempt
    if s.is_called_off or not attempt.cause:
        return None
    failure = Failure(
        attempt.cause,
        attempt.reason or "",
        attempt.node or "",
        bool(attempt.node_at_fault),
        pod=attempt.pod or "",
        evidence=attempt.evidence or "",
    )
    if attempt.ending is NextAction.REVIEW and ending.has_stopped(s):
        dead = node_loss.stranded(s.observation)
        return apply(s, node_loss.loss_of(dead) if dead else failure, is_reviewed=True)
    if attempt.ending in (NextAction.REQUEUE, NextAction.RESTART) and _started_late(s):
        return _disrupt(_note(s, failure), failure)  # It started after all, just as we gave up on it.
    return None


def has_disruptions_left(s: JobInFleet) -> bool:
    own = s.traits.disruption_limit
    limit = s.default_disruption_limit if own is None else own
    return s.traits.restartable and (s.status.disruptions or 0) < (limit or 0)


def survives_disruption(s: Snapshot) -> bool:
    may_back_off = s.traits.disruption_limit is None and (s.status.restarts or 0) < s.traits.backoff_limit
    return has_disruptions_left(s) or may_back_off


def why_it_may_not_move(s: JobInFleet) -> str | None:
    """A move runs the program again, elsewhere, so its owner must have allowed both."""
    spec = s.spec
    if spec.failover.policy is Policy.PENDING and not spec.cluster and has_disruptions_left(s):
        s = replace(s, job=replace(s.job, spec=replace(spec, failover=replace(spec.failover, policy=Policy.ALWAYS))))
    return redirect.why_it_stays(s, s.cluster)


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
        return _give_up(s, failure, f"Disrupted ({failure.cause}), and run.disruptionLimit ({limit}) is used up. ")
    advice = f"Disrupted ({failure.cause}); run.disruptionLimit would let it restart. " * s.traits.restartable
    return _retry(s, failure, advice)


def _disrupt_or_retry(s: Snapshot, failure: Failure, is_free: bool) -> Decision:
    if is_free:
        return _disrupt(s, failure)
    advice = f"{failure.cause}; run.disruptionLimit would let it restart. " if not s.status.disruptions else ""
    return _retry(s, failure, advice)


def _suspect(s: Snapshot, failure: Failure) -> Decision:
    """What keeps coming back soon after the start is the program's own, unless it keeps coming back on one node."""
    quick = own_fault.evidence(s)
    is_one_node = failure.node and {each.node for each in quick} == {failure.node}
    has_untried_node = _has_untried_nodes(s, s.cluster) or _has_better_cluster(s)
    if len(quick) >= own_fault.TIMES and not (is_one_node and has_untried_node):
        headline, newline, rest = failure.message.partition("\n")
        why = f"It is {failure.cause} {len(quick)} times in a row soon after the start, so it is the program's own"
        own = replace(failure, cause=Cause.PROGRAM_FAILED, message=f"{headline.rstrip('.')}. {why}{newline}{rest}")
        return _retry(_note(s, own), own)
    written = s.traits.pods and s.traits.pods.disruption_limit
    return _disrupt_or_retry(s, failure, bool(written) and has_disruptions_left(s))


def _retry(s: Snapshot, failure: Failure, advice: str = "") -> Decision:
    restarts, limit = s.status.restarts or 0, s.traits.backoff_limit
    if restarts < limit:
        return _restart(s.with_status(replace(s.status, restarts=restarts + 1)), failure)
    attempts = s.attempt.number - (s.status.retries[-1].after_attempt if s.status.retries else 0)
    spent = f"Gave up after {attempts} attempts (backoffLimit is {limit}). " if limit else ""
    return _give_up(s, failure, spent + advice)


def _give_up(s: Snapshot, failure: Failure, preface: str = "") -> Decision:
    status = ending.record(s, NextAction.FINISH, failure.cause, failure.message)
    return ending.fail(s, mirror(s, status, False, "Failed", failure.message), preface + failure.message)


def _has_default_guard(attempt: Attempt) -> bool:
    return attempt.fence is not None and attempt.fence.mode is FenceMode.LEASE_OR_PROOF


def _is_free_expiry(s: Snapshot) -> bool:
    """An outage of the hub is not the fault of a job that has a guard by default."""
    if s.attempt.cause is not Cause.LEASE_EXPIRED or not _has_default_guard(s.attempt):
        return False
    return len(quick_failures.in_a_row(s, lambda each: each.cause is Cause.LEASE_EXPIRED)) <= FREE_QUICK_EXPIRIES


def _may_be_an_echo(s: Snapshot, failure: Failure) -> bool:
    """A program notices a dead peer long before Kubernetes does. A pod that then does not stop gives its node away."""
    is_vague = failure.action is None and failure.cause in _VAGUE
    return is_vague and has_disruptions_left(s) and s.traits.workers > 0 and s.observation.live


def _started_late(s: Snapshot) -> bool:
    attempt = s.attempt
    was_free = attempt.ending is NextAction.REQUEUE or bool(attempt.fence and attempt.fence.guard_failure)
    return was_free and attempt.could_not_start and startup.has_begun(s)


def _headline(failure: Failure) -> str:
    return failure.message.partition("\n")[0][:MAX_ANSWER].rstrip(".")


def _restart(s: Snapshot, failure: Failure) -> Decision:
    if delay := quick_failures.restart_delay(s):
        if (deadline := startup.active_deadline(s)) and deadline <= s.now + delay:
            return _give_up(s, failure, "Its next restart would come after activeDeadlineSeconds. ")
        s = s.with_attempt(replace(s.attempt, restart_at=s.stamp + delay))
    if failure.cause in quick_failures.CRASHES and _has_better_cluster(s):
        why = f"it has failed on {listing(_tried_nodes(s, s.cluster), 3)}, and fits on no other nodes"
        s = s.with_status(avoiding(s, replace(failure, message=why)))
    return ending.begin(s, NextAction.RESTART, failure.cause, failure.message)


def _has_better_cluster(s: Snapshot) -> bool:
    """Whether only nodes that it has failed on could take it here, and it may go where that is not so."""
    if _has_untried_nodes(s, s.cluster) or why_it_may_not_move(s):
        return False
    return any(_has_untried_nodes(s, each) for each in redirect.destinations(s, s.cluster))


def _has_untried_nodes(s: Snapshot, cluster: ClusterView) -> bool:
    """Whether it could run there without any node that it has crashed on. Where nobody can tell, it could."""
    pods, nodes = feasibility.pods_on(s, cluster), s.nodes.get(cluster.name)
    tried = _tried_nodes(s, cluster)
    return not (pods and nodes and tried and nodes.fit_error(failed_nodes.off(pods, tried)))


def _tried_nodes(s: Snapshot, cluster: ClusterView) -> set[str]:
    named = failed_nodes.on(s.status, cluster.name, quick_failures.CRASHES)
    return {*named, *failed_nodes.in_doubt(s.status, cluster.name, s.now)}


def _note(s: Snapshot, failure: Failure) -> Snapshot:
    attempt = s.attempt
    is_own_choice = failure.cause is Cause.NODE_REJECTED and s.traits.names_node
    progress = attempt.last_progress_at or failure.last_progress_at
    noted = replace(
        attempt,
        cause=failure.cause,
        node=failure.node or None,
        node_at_fault=(failure.node_at_fault and not is_own_choice) or None,
        pod=failure.pod or None,
        evidence=failure.evidence or None,
        # A node's clock is not ours.
        last_progress_at=progress
        and min(max(progress.replace(microsecond=0), attempt.launched_at or s.stamp), s.stamp),
        began=startup.has_begun(s) or None,
    )
    return s.with_attempt(noted)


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
