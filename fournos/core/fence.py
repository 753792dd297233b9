"""The fence: an attempt stays open until its programs have stopped, and no other starts before it is closed.

A pod runs only until its lease expires. Whoever sends an expiry reads the clock first, and then reads from the hub that
the lease is not revoked. So a time that is taken after the revocation was stored bounds every expiry, however late it
arrives and whichever daemon sent it. docs/fence.md has the whole argument.
"""

from dataclasses import replace
from datetime import datetime, timedelta

from fournos.api import Attempt, Cause, Fence, JobStatus, Role
from fournos.core import guard, pod_specs, startup
from fournos.core.effects import Launch, MarkFenced
from fournos.core.fleet import ClusterView
from fournos.core.observation import Failure, Member
from fournos.core.snapshot import Decision, Snapshot, next_of
from fournos.core.workload import Workload

SHORTEST_LEASE_SECONDS = 30
RENEWALS_PER_LEASE = 3
# From the end of the grace period until the guard has looked at its clock and sent SIGKILL.
REACTION_SECONDS = 1


def why_refused(s: Snapshot, cluster: ClusterView) -> str | None:
    """Why the promise could not be kept on this cluster."""
    if not s.kind.fenced:
        return None
    why = cluster.cannot_fence if cluster.health else "it has no FournosCluster, so nothing checks its clock"
    return f"that cluster takes no fenced job, since {why}" if why else None


def at_launch(s: Snapshot) -> Fence | None:
    if not (s.kind.fenced and s.kind.pods):
        return None
    roles = Role if s.kind.workers else (Role.LAUNCHER,)
    specs = (pod_specs.template_on(s.kind.pods, role, s.cluster.name, s.cluster.pod_patch)["spec"] for role in roles)
    # A grace period that is no number gets its pod refused.
    grace = max((each for each in map(guard.grace_seconds, specs) if isinstance(each, int)), default=0)
    return Fence(max(s.spec.failover.lost_after_seconds, SHORTEST_LEASE_SECONDS), grace)


def renewable(status: JobStatus) -> Attempt | None:
    """The open attempt, if its pods may be given a lease."""
    attempt = status.open_attempt
    return attempt if attempt and attempt.fence and not attempt.fence.revoked else None


def needs_lease(member: Member, now: datetime) -> bool:
    """A pod that is being deleted keeps it through its grace period: its kubelet may not have heard yet."""
    in_time = member.grace_ends is None or now < member.grace_ends
    return member.live and not member.stopped and not member.node_down_since and in_time


def renewal_time(member: Member, fence: Fence, now: datetime) -> datetime:
    left = timedelta(seconds=fence.lease_seconds * (1 - 1 / RENEWALS_PER_LEASE))
    return member.lease_expires - left if member.lease_expires else now


def stopped_by(s: Snapshot) -> datetime | None:
    """When the attempt's programs have stopped, whatever became of their pods. None while the lease may be renewed."""
    fence = s.attempt.fence
    if fence is None or fence.expires_by is None:
        return None
    return fence.expires_by + _overrun(fence) + s.patience.clock_skew


def interrupted_launch(s: Snapshot) -> Failure | None:
    """An absent pod that another daemon may have created may also still run, so it is not created again."""
    fence = s.attempt.fence
    if fence and fence.requested_by != s.daemon_id and set(fence.requested) & set(startup.roles_to_create(s)):
        return Failure(Cause.EVICTED, "The daemon was replaced while it created the pods, and not all of them exist")
    return None


def slow_clock(s: Snapshot) -> Failure | None:
    """A guard that reads such a clock would stop its pod too late."""
    slow = next((each for each in s.observation.members if each.clock_lag > s.patience.clock_skew), None)
    if slow is None or s.attempt.fence is None:
        return None
    lag = f"{slow.clock_lag.total_seconds():.0f} s behind its cluster's, more than FOURNOS_CLOCK_SKEW_SEC allows"
    return Failure(Cause.NODE_REJECTED, f"The clock of node {slow.node} is {lag}", slow.node, node_at_fault=True)


def enforce(s: Snapshot, decision: Decision) -> Decision:
    """Every decision passes here, so no policy can close a fenced attempt early."""
    attempt, workload = s.status.open_attempt, s.own_workload
    if attempt is None:
        return Decision(s.status, (MarkFenced(None),)) if is_marked(s) else decision
    if attempt.fence is None:
        return decision
    fence = replace(attempt.fence, clock_lag_seconds=max(attempt.fence.clock_lag_seconds, _clock_lag(s)))
    s = s.with_attempt(replace(attempt, fence=fence))
    if _are_all_seen_stopped(s, fence):
        if decision.status.open_attempt is None:
            return decision
    elif decision.status.open_attempt is None:
        if (safe := stopped_by(s)) and s.now >= safe:
            return decision
        fence = _revoke(s, fence)
        decision = _wait(s.with_attempt(replace(attempt, fence=fence)))
    else:
        fence = _follow_pods(s.with_status(decision.status), fence)

    if launch := next((each for each in decision.effects if isinstance(each, Launch)), None):
        requested = tuple(dict.fromkeys((*fence.requested, *launch.roles)))
        fence = replace(fence, requested=requested, requested_by=s.daemon_id)
    wait = fence.lease_seconds + int(_overrun(fence).total_seconds())
    marks = (MarkFenced(wait),) if workload and workload.fence_seconds != wait else ()
    status = replace(decision.status, attempt=replace(decision.status.attempt or attempt, fence=fence))
    return replace(decision, status=status, effects=(*marks, *decision.effects))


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


def _are_all_seen_stopped(s: Snapshot, fence: Fence) -> bool:
    """Every pod that may have been created is accounted for, and nothing of it runs or ever will."""
    seen = s.observation
    if not s.attempt.ending:
        return False
    if not fence.requested:
        return True
    if not seen.reachable or seen.unanswered or not all(each.stopped for each in seen.members):
        return False
    absent = {Role.LAUNCHER: seen.launcher is None, Role.WORKER: len(seen.workers) < s.kind.workers}
    # Only the daemon that was to create a pod can know that it never did.
    is_ours = fence.requested_by == s.daemon_id
    return all(not absent[role] or (is_ours and role not in s.attempt.created) for role in fence.requested)


def _wait(s: Snapshot) -> Decision:
    safe = stopped_by(s)
    if safe is None or s.status.ended:
        return Decision(s.status, requeue_at=next_of(s.now, safe))
    headline = (s.attempt.reason or "").partition("\n")[0].rstrip(".")
    message = f"{headline}. Its pods were not seen to stop, so the fence holds the job until {safe:%H:%M:%S} UTC"
    return Decision(replace(s.status, message=message), requeue_at=safe)


def _clock_lag(s: Snapshot) -> int:
    """How far a guard's clock is known to be behind ours, if that is more than the allowance."""
    nodes = max((each.clock_lag for each in s.observation.members), default=timedelta())
    lag = nodes + timedelta(seconds=max(0, -s.cluster.clock_offset_seconds))
    return int(lag.total_seconds()) if lag > s.patience.clock_skew else 0


def _overrun(fence: Fence) -> timedelta:
    """How long after its lease a program may still run."""
    return timedelta(seconds=fence.grace_seconds + fence.clock_lag_seconds + REACTION_SECONDS)
