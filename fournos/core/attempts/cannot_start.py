"""An attempt whose pods do not start: how long to wait, and whether it then moves, queues again or fails."""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import Action, Cause, JobStatus, Policy
from fournos.core import startup
from fournos.core.attempts import failure_policy
from fournos.core.failover import redirect
from fournos.core.observation import Failure, State
from fournos.core.snapshot import Snapshot

# A server error may be a hiccup, and is given this long to pass.
REFUSAL_PATIENCE = timedelta(seconds=5)
# A default guard that does not start is given two more tries by the kubelet. Then the job runs without it.
GUARD_PATIENCE = timedelta(seconds=35)


def blocker(s: Snapshot) -> Failure | None:
    """What keeps a pod from starting. What can never clear comes first."""
    seen = s.observation
    found = [
        each.failure for each in seen.members if each.failure and each.state is State.STARTING and not each.terminating
    ]
    failure = min(found, key=lambda each: each.cause is not Cause.INVALID, default=None)
    if failure and failure.cause is Cause.UNSCHEDULABLE and (s.cluster.is_short_of(s.traits.gpus) or _awaits_boot(s)):
        return replace(failure, needs_room=True)  # The nodes that are missing may be those that it needs.
    return failure


def final_refusal(s: Snapshot) -> Failure | None:
    """The cluster's refusal of an object, once trying again is not worth it."""
    refusal, since = s.observation.refusal, s.observation.failing_since
    if refusal is None or refusal.cause in (Cause.INVALID, Cause.MOUNT, Cause.EVICTED):
        return refusal
    has_lasted = refusal.needs_room or (since is not None and s.now >= since + REFUSAL_PATIENCE)
    return replace(refusal, needs_room=True) if has_lasted and _may_start_over(s) else None


def give_up_time(s: Snapshot) -> datetime | None:
    failure, since = blocker(s), s.attempt.blocked_since
    if failure is None or since is None:
        return None
    if failure_policy.can_drop_guard(s, failure):
        return since + min(GUARD_PATIENCE, s.timeouts.cannot_start)
    if failure.cause is not Cause.UNSCHEDULABLE:
        return since + s.timeouts.cannot_start
    if _awaits_boot(s):
        return since + s.timeouts.node_boot
    return since if s.cluster.gpus_left(s.traits.gpus) is not None else since + s.timeouts.unschedulable


def hopeless(s: Snapshot) -> Failure | None:
    failure = blocker(s)
    if failure and failure.cause is Cause.INVALID:
        return failure
    return final_refusal(s) if startup.roles_to_create(s) else None


def blocked(s: Snapshot) -> Failure | None:
    """A pod has been kept from starting for long enough, and the job has something better to do than to wait."""
    failure, due = blocker(s), give_up_time(s)
    if not (failure and due and s.now >= due and _may_start_over(s)):
        return None
    is_short = s.cluster.gpus_left(s.traits.gpus) is not None
    if is_short or failure_policy.can_drop_guard(s, failure) or _could_go_elsewhere(s, failure):
        return replace(failure, confirm_after=due)
    if failure.cause is Cause.IMAGE_PULL and _no_cluster_can_pull(s):
        message = f"No cluster can pull the image. {answers(failure_policy.avoiding(s, failure))}"
        return replace(failure, message=message, action=Action.FAIL, confirm_after=due)
    return None


def timed_out(s: Snapshot) -> Failure | None:
    failure, due = blocker(s), startup.deadline(s)
    if not due or s.now < due or startup.has_formed(s.traits, s.observation):
        return None
    if failure and failure.needs_room and not startup.has_begun(s):
        return replace(failure, confirm_after=due)
    message = f"The job did not start within startupTimeoutSeconds ({s.traits.startup_timeout}): {startup.progress(s)}"
    if s.status.avoided_clusters:
        message = f"{message.rstrip('.')}. {answers(s.status)}"
    failure = failure or s.observation.refusal or Failure(Cause.DEADLINE_EXCEEDED, "")
    return replace(failure, message=message, action=Action.RETRY, confirm_after=due)


def answers(status: JobStatus) -> str:
    """What each cluster said where the job could not start."""
    return "It could not start " + "; ".join(
        f"on {each.name}: {each.message}" for each in status.avoided_clusters or ()
    )


def _awaits_boot(s: Snapshot) -> bool:
    return any(s.traits.gpus and pool.gpu_type == s.traits.gpus.gpu_type for pool in s.cluster.autoscaled)


def _may_start_over(s: Snapshot) -> bool:
    """Giving up early must not cost the job its life."""
    return not startup.has_begun(s) or failure_policy.survives_disruption(s)


def _could_go_elsewhere(s: Snapshot, failure: Failure) -> bool:
    s = s.with_attempt(replace(s.attempt, cause=failure.cause, began=startup.has_begun(s)))
    if s.spec.cluster and not s.status.redirected_from and redirect.why_it_stays(s, s.cluster):
        return False
    if s.status.ran_on and s.spec.failover.policy is Policy.NEVER:
        return False
    # Going back to where more than room was lacking would only go round in circles.
    hopeless = {each.name for each in s.status.avoided_clusters or () if not each.needs_room}
    return any(each.name not in hopeless for each in redirect.destinations(s, s.cluster))


def _no_cluster_can_pull(s: Snapshot) -> bool:
    others = [each for each in s.status.avoided_clusters or () if each.name != s.attempt.cluster]
    tried = {each.name for each in others if each.cause is Cause.IMAGE_PULL}
    unhindered = s.with_status(replace(s.status, avoided_clusters=None))
    return bool(tried) and tried.issuperset(each.name for each in redirect.destinations(unhindered, s.cluster))
