"""Whether an attempt has lost a member, and to what. Losing any of them loses the attempt."""

from dataclasses import replace

from fournos.api import Cause, Role
from fournos.core import startup
from fournos.core.failover import node_loss
from fournos.core.observation import Failure, Member, State
from fournos.core.snapshot import Snapshot


def find(s: Snapshot) -> Failure | None:
    """One member's death takes the others along, so whatever came from outside is the cause."""
    done = s.attempt.succeeded_workers or ()
    unfinished = (each for each in s.observation.members if each.role is Role.LAUNCHER or each.index not in done)
    lost = sorted(filter(_is_lost, unfinished), key=lambda member: member.role is Role.WORKER)
    found = list(map(_failure_of, lost))
    found += filter(None, [_missing(s)])
    if not found:
        return None
    if not startup.has_begun(s) and (early := _sent_away(lost)):
        return replace(early, cause=Cause.NODE_REJECTED, node_at_fault=False, needs_room=True)
    if told := next((each for each in found if each.node_at_fault), None):
        return told
    if dead := node_loss.stranded(s.observation):
        # A node that the cache does not have may only be new.
        is_unlisted = dead.node_down_since == node_loss.DELETED
        return replace(node_loss.loss_of(dead), confirm_after=s.attempt.launched_at if is_unlisted else None)
    if outside := next((each for each in found if each.cause is not Cause.PROGRAM_FAILED), None):
        return outside
    # The launcher's words first, and those of the worker that it may have died of.
    shown = found[: 2 if lost and lost[0].role is Role.LAUNCHER else 1]
    return replace(found[0], message="\n".join(each.message for each in shown))


def _sent_away(lost: list[Member]) -> Failure | None:
    """A shutdown or a drain of its node. Should its kubelet say that the pod ran after all, that counts."""
    told = (each for each in lost if each.is_evicted or _failure_of(each).cause is Cause.NODE_SHUTDOWN)
    return next(map(_failure_of, told), None)


def _is_lost(member: Member) -> bool:
    return member.state is State.FAILED or (member.terminating and member.state is not State.SUCCEEDED)


def _failure_of(member: Member) -> Failure:
    if member.failure and (member.state is State.FAILED or member.failure.cause.is_disruption):
        return replace(member.failure, pod=member.name)
    if member.state is State.FAILED:
        return Failure(Cause.PROGRAM_FAILED, member.detail)
    message = f"The {member.role} {member.name} was lost: it has been deleted"
    return Failure(Cause.EVICTED, message, member.node, pod=member.name)


def _missing(s: Snapshot) -> Failure | None:
    seen, attempt = s.observation, s.attempt
    if Role.LAUNCHER in attempt.created and seen.launcher is None and not attempt.launcher_succeeded:
        return Failure(Cause.EVICTED, "The launcher was lost: it has been deleted")
    gone_in_peace = set(attempt.succeeded_workers or ()) - {worker.index for worker in seen.workers}
    if Role.WORKER in attempt.created and (missing := s.traits.workers - len(seen.workers) - len(gone_in_peace)) > 0:
        return Failure(Cause.EVICTED, f"A worker was lost: {missing} of {s.traits.workers} have been deleted")
    early = next((worker for worker in seen.workers if worker.state is State.SUCCEEDED), None)
    if early and startup.launcher_waits(s.traits, seen):
        return Failure(Cause.PROGRAM_FAILED, f"The worker {early.name} exited before the launcher could start")
    return None
