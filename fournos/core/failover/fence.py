"""The fence: no attempt starts before the programs of the last one have stopped. See docs/researchers/fence.md.

An attempt with a guard stays open until there is proof of that, or its lease has run out. One without a guard is
closed, and its job then waits for proof without holding quota.

A guarded pod runs only until its lease expires. Whoever sends an expiry reads the clock first, and then reads from the
hub that the lease is not revoked. So a time that is taken after the revocation was stored bounds every expiry, however
late it arrives and whichever daemon sent it.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import Attempt, Cause, Fence, FenceMode, Job, JobStatus, Policy, Role, Run
from fournos.api.limits import MAX_NUMBER
from fournos.core import startup
from fournos.core.effects import Launch, MarkFenced
from fournos.core.failover import proof
from fournos.core.fleet import ClusterView
from fournos.core.observation import Failure, Member
from fournos.core.pods import guard, pod_specs
from fournos.core.snapshot import Decision, Snapshot, next_of
from fournos.core.workload import Workload
from hearth.objects import Json, listing

SHORTEST_LEASE_SECONDS = 30
RENEWALS_PER_LEASE = 3
# From the end of the grace period until the guard has looked at its clock and sent SIGKILL.
REACTION_SECONDS = 1


def warning(job: Job) -> str | None:
    """For its owner, when a sound job is submitted."""
    if not (job.traits.pods and job.traits.prefers_guard and job.spec.failover.policy is Policy.ALWAYS):
        return None
    obstacle = _obstacle(_templates(job.traits.pods, ClusterView(job.spec.cluster)))
    return obstacle and (
        f"The job can have no guard ({obstacle}), so it leaves a lost cluster only after `fournos release`; "
        "with failover.fence: false it leaves by itself, and two copies may run at once"
    )


def wants_guard(s: Snapshot) -> bool:
    return s.traits.fenced or (s.traits.prefers_guard and not _why_no_default_guard(s))


def at_launch(s: Snapshot) -> Fence | None:
    """With the intent to create the first pods, so that no further write comes before them."""
    if s.traits.pods is None:
        return None
    grace = _grace_seconds(s.traits.pods, s.cluster)
    lease = max(s.spec.failover.lost_after_seconds, SHORTEST_LEASE_SECONDS)
    if s.traits.fenced:
        return Fence(lease, grace)
    if s.spec.failover.fence is False:
        fence = Fence(0, grace, FenceMode.OFF)
    elif not s.traits.prefers_guard:
        fence = Fence(0, grace, FenceMode.PROOF)
    elif why := _why_no_default_guard(s) or s.observation.guard_refusal:
        fence = Fence(0, grace, FenceMode.PROOF, no_guard_reason=why)
    else:
        fence = Fence(lease, grace, FenceMode.LEASE_OR_PROOF)
    return _request(s, fence, startup.roles_to_create(s))


def at_retry(s: Snapshot) -> Fence | None:
    """Of the last attempt. Release 0.1 stored none without a guard, even if it had not seen the pods stop."""
    last = s.attempt
    is_unseen = (
        last.abandoned or last.cause is Cause.NODE_LOST or not all(each.stopped for each in s.observation.members)
    )
    if last.fence or not (is_unseen and s.traits.pods) or s.spec.failover.fence is False:
        return last.fence
    grace = _grace_seconds(s.traits.pods, s.fleet.cluster(last.cluster))
    deleted_at = None if last.abandoned else last.finished_at
    return in_doubt(s, Fence(0, grace, FenceMode.PROOF, requested=tuple(Role), deleted_at=deleted_at))


def renewable(status: JobStatus) -> Attempt | None:
    """The open attempt, if its pods may be given a lease."""
    attempt = status.open_attempt
    return attempt if attempt and attempt.lease and not attempt.lease.revoked else None


def is_released(s: Snapshot) -> bool:
    """Its owner has vouched that the attempt's pods are off."""
    return s.job.released_attempt == s.attempt.uid


def needs_lease(member: Member, now: datetime) -> bool:
    """A pod that is being deleted keeps it through its grace period: its kubelet may not have heard yet."""
    in_time = member.grace_ends is None or now < member.grace_ends
    return member.live and not member.stopped and not member.node_down_since and in_time


def renewal_time(member: Member, fence: Fence, now: datetime) -> datetime:
    left = timedelta(seconds=fence.lease_seconds * (1 - 1 / RENEWALS_PER_LEASE))
    return member.lease_expires - left if member.lease_expires else now


def stopped_by(s: Snapshot) -> datetime | None:
    """When the attempt's programs have stopped, whatever became of their pods. None while the lease may be renewed."""
    fence = s.attempt.lease
    if fence is None or fence.expires_by is None:
        return None
    return fence.expires_by + _overrun(fence) + s.timeouts.clock_skew


def interrupted_launch(s: Snapshot) -> Failure | None:
    """An absent pod that another daemon may have created may also still run, so it is not created again."""
    fence = s.attempt.fence
    is_inherited = fence and fence.mode is FenceMode.STRICT and fence.requested_by != s.daemon_id
    if fence and is_inherited and set(fence.requested) & set(startup.roles_to_create(s)):
        message = "The daemon was replaced while it created the pods, and not all of them exist"
        return Failure(Cause.EVICTED, message, confirm_after=s.attempt.launched_at)
    return None


def slow_clock(s: Snapshot) -> Failure | None:
    """A guard that reads such a clock would stop its pod too late."""
    slow = next((each for each in s.observation.members if each.clock_lag > s.timeouts.clock_skew), None)
    if slow is None or s.attempt.lease is None:
        return None
    lag = f"{slow.clock_lag.total_seconds():.0f} s behind its cluster's, more than FOURNOS_CLOCK_SKEW_SEC allows"
    return Failure(Cause.NODE_REJECTED, f"The clock of node {slow.node} is {lag}", slow.node, node_at_fault=True)


def enforce(s: Snapshot, decision: Decision) -> Decision:
    """Every decision passes here, so no policy can close an attempt early, or without a note of what is in doubt."""
    attempt = s.status.open_attempt
    if attempt is None:
        return Decision(s.status, (MarkFenced(None),)) if is_marked(s) else decision
    if attempt.fence is None:
        return decision
    fence = decision.status.attempts[-1].fence or attempt.fence
    closes = decision.status.open_attempt is None
    if closes and s.observation.reachable and proof.unconfirmed(s, fence):
        fence = replace(fence, deleted_at=fence.deleted_at or s.stamp)
    if not closes:
        fence = replace(fence, hosts=fence.hosts or proof.hosts(s.with_status(decision.status)))
    if fence.mode in (FenceMode.PROOF, FenceMode.LEASE_OR_PROOF):
        fence = replace(fence, lost_cloud_nodes=proof.lost_cloud_nodes(s, fence))
    if launch := next((each for each in decision.effects if isinstance(each, Launch)), None):
        fence = _request(s, fence, launch.roles)
    if attempt.lease:
        return _with_guard(s, decision, fence)
    if fence.mode is FenceMode.PROOF:
        return _without_guard(s, decision, fence)
    return _storing(decision, fence)


def in_doubt(s: Snapshot, fence: Fence) -> Fence:
    """The fence of an attempt without a guard, with the nodes that the next attempt has to wait for, if any."""
    nodes = () if is_released(s) else tuple(sorted(proof.nodes_in_doubt(s, fence)))
    if not nodes:
        return replace(fence, unconfirmed_nodes=None, awaits_proof=None)
    named = [each for each in nodes if each != proof.ANY_NODE]
    where = f"node{'s' * (len(named) > 1)} {listing(named, 5)}" if named else "an unknown node"
    return replace(fence, unconfirmed_nodes=nodes, awaits_proof=f"{where} of cluster {s.attempt.cluster}")


def is_marked(s: Snapshot) -> bool:
    """Whether the job's Workload would hold its name, should the job vanish."""
    return s.own_workload is not None and s.own_workload.fence_seconds is not None


def hold_orphan(workload: Workload, now: datetime, skew: timedelta) -> tuple[tuple[MarkFenced, ...], datetime] | None:
    """A job that was removed by force took its attempt along. Its Workload then does the waiting, and keeps the name.

    Returns what to write and when the wait ends. That the job is gone revokes the lease, so `now` must be from later.
    """
    if workload.fence_seconds is None:
        return None
    if workload.fenced_until is None:
        until = (now + timedelta(seconds=workload.fence_seconds + 1) + skew).replace(microsecond=0)
        return (MarkFenced(workload.fence_seconds, until),), until
    return ((), workload.fenced_until) if now < workload.fenced_until else None


def _without_guard(s: Snapshot, decision: Decision, fence: Fence) -> Decision:
    if decision.status.open_attempt:
        is_held = s.cluster.lost and s.spec.failover.policy is Policy.ALWAYS and not decision.status.ended
        return _storing(decision, replace(fence, awaits_proof=f"cluster {s.attempt.cluster}" if is_held else None))
    return _storing(decision, in_doubt(s, fence))  # Also for a job that has ended, since it may be retried.


def _with_guard(s: Snapshot, decision: Decision, fence: Fence) -> Decision:
    fence = replace(fence, clock_lag_seconds=max(fence.clock_lag_seconds, _clock_lag(s)))
    s = s.with_attempt(replace(s.attempt, fence=fence))
    has_stopped = _has_stopped(s, fence)
    if decision.status.open_attempt is None:
        if has_stopped or ((safe := stopped_by(s)) and s.now >= safe):
            return _storing(decision, fence)
        fence = _revoke(s, fence)
        decision = _wait(s.with_attempt(replace(s.attempt, fence=fence)), fence)
    elif not has_stopped:
        fence = _follow_pods(s.with_status(decision.status), fence)
    wait, workload = fence.lease_seconds + int(_overrun(fence).total_seconds()), s.own_workload
    marks = (MarkFenced(wait),) if workload and workload.fence_seconds != wait else ()
    return replace(_storing(decision, fence), effects=(*marks, *decision.effects))


def _storing(decision: Decision, fence: Fence) -> Decision:
    assert decision.status.attempt
    return replace(decision, status=replace(decision.status, attempt=replace(decision.status.attempt, fence=fence)))


def _request(s: Snapshot, fence: Fence, roles: tuple[Role, ...]) -> Fence:
    """Store the intent before the pods are created. Another daemon's intent stays that daemon's."""
    if set(roles) <= set(fence.requested):
        return fence
    requested = tuple(dict.fromkeys((*fence.requested, *roles)))
    return replace(fence, requested=requested, requested_by=s.daemon_id, requested_at_version=s.observation.version)


def _follow_pods(s: Snapshot, fence: Fence) -> Fence:
    """Revoke as soon as there is nothing to renew, so that the wait runs while we still hope for the pods' return."""
    seen, is_ending = s.observation, s.attempt.ending is not None
    if not s.cluster.answers:
        return _revoke(s, fence)
    if not seen.reachable:
        return _revoke(s, fence) if fence.revoked else fence
    is_needed = any(needs_lease(each, s.now) for each in seen.members) or (not is_ending and startup.roles_to_create(s))
    if is_needed and not (is_ending and fence.revoked):
        return replace(fence, revoked=None, expires_by=None)
    return _revoke(s, fence)


def _revoke(s: Snapshot, fence: Fence) -> Fence:
    """In two writes. The first may be long on its way, and until it lands any daemon may still renew."""
    if not fence.revoked:
        return replace(fence, revoked=True)
    # An expiry is cut to whole seconds, as the stamp is.
    return replace(fence, expires_by=fence.expires_by or s.stamp + timedelta(seconds=fence.lease_seconds))


def _has_stopped(s: Snapshot, fence: Fence) -> bool:
    """Every pod that may have been created is accounted for, and nothing of it runs or ever will."""
    if not s.attempt.ending:
        return False
    return not (proof.unconfirmed(s, fence) if fence.mode is FenceMode.STRICT else proof.nodes_in_doubt(s, fence))


def _wait(s: Snapshot, fence: Fence) -> Decision:
    safe = stopped_by(s)
    proofs = () if fence.mode is FenceMode.STRICT else proof.nodes_in_doubt(s, fence).values()
    requeue_at = next_of(s.now, safe, *proofs)
    if safe is None or s.status.ended:
        return Decision(s.status, requeue_at=requeue_at)
    headline = (s.attempt.reason or "").partition("\n")[0].rstrip(".")
    message = f"{headline}. Its pods were not seen to stop, so the fence holds the job until {safe:%H:%M:%S} UTC"
    sooner = ", or until there is proof that they are off" if proofs else ""
    return Decision(replace(s.status, message=message + sooner), requeue_at=requeue_at)


def _why_no_default_guard(s: Snapshot) -> str | None:
    assert s.traits.pods
    if not s.timeouts.default_guard:
        return "FOURNOS_DEFAULT_GUARD is off"
    tried = (each.fence for each in s.status.attempts_since_retry if each.cluster == s.cluster.name and each.fence)
    failure = next((each.guard_failure for each in tried if each.guard_failure), None)
    why = s.cluster.why_no_guard
    return (
        f"the cluster cannot fence, since {why}" if why else failure or _obstacle(_templates(s.traits.pods, s.cluster))
    )


def _templates(run: Run, cluster: ClusterView) -> list[Json]:
    return list(pod_specs.templates_on(run, cluster.name, cluster.pod_patch).values())


def _grace_seconds(run: Run, cluster: ClusterView) -> int:
    """A grace period that is no number gets its pod refused."""
    periods = (guard.grace_seconds(each["spec"]) for each in _templates(run, cluster))
    return min(max((each for each in periods if isinstance(each, int)), default=0), MAX_NUMBER)


def _obstacle(templates: list[Json]) -> str | None:
    return next((obstacle for each in templates for obstacle in guard.obstacles(each)), None)


def _clock_lag(s: Snapshot) -> int:
    """How far a guard's clock is known to be behind ours, if that is more than the allowance."""
    nodes = max((each.clock_lag for each in s.observation.members), default=timedelta())
    lag = nodes + timedelta(seconds=max(0, -s.cluster.clock_offset_seconds))
    return int(lag.total_seconds()) if lag > s.timeouts.clock_skew else 0


def _overrun(fence: Fence) -> timedelta:
    """How long after its lease a program may still run."""
    return timedelta(seconds=fence.grace_seconds + fence.clock_lag_seconds + REACTION_SECONDS)
