"""Whether an attempt has ended, and how. The launcher's exit decides; losing a worker loses the attempt."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from fournos.api import Attempt, Role
from fournos.core import startup
from fournos.core.observation import Member, Observation, State
from fournos.core.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Outcome:
    succeeded: bool
    message: str
    may_restart: bool = False


def result(seen: Observation) -> Outcome | None:
    """The launcher's own exit."""
    launcher = seen.launcher
    if launcher and launcher.state is State.SUCCEEDED:
        return Outcome(True, launcher.detail)
    if launcher and launcher.state is State.FAILED:
        # A launcher often dies of a worker's death, which is then the news.
        causes = [worker.detail for worker in seen.workers if worker.state is State.FAILED]
        return Outcome(False, "\n".join([launcher.detail, *causes[:1]]), may_restart=True)
    return None


def mishap(s: Snapshot, attempt: Attempt) -> Outcome | None:
    """Anything else that ends the attempt."""
    seen, run = s.observation, s.spec.run
    if seen.refusal:
        return Outcome(False, seen.refusal)
    if run and _is_past(s, active_deadline(s, attempt)):
        return Outcome(False, f"The job ran past its deadline: activeDeadlineSeconds is {run.active_deadline_seconds}")
    if loss := _loss(s, attempt):
        return Outcome(False, loss, may_restart=True)
    if run and _is_past(s, startup.deadline(s, attempt)) and not startup.has_formed(s.kind, seen):
        limit = f"startupTimeoutSeconds ({run.startup_timeout_seconds})"
        return Outcome(
            False, f"The job did not start within {limit}: {startup.progress(s.kind, seen)}", may_restart=True
        )
    return None


def active_deadline(s: Snapshot, attempt: Attempt) -> datetime | None:
    seconds = s.spec.run.active_deadline_seconds if s.spec.run else None
    return attempt.active_since + timedelta(seconds=seconds) if seconds and attempt.active_since else None


def _is_past(s: Snapshot, deadline: datetime | None) -> bool:
    return deadline is not None and s.now >= deadline


def _loss(s: Snapshot, attempt: Attempt) -> str:
    seen = s.observation
    for member in seen.members:
        if loss := _loss_of(member, launcher_waits=startup.launcher_waits(s.kind, seen)):
            return loss
    if Role.LAUNCHER in attempt.created and seen.launcher is None:
        return "The launcher was lost: it has been deleted"
    if Role.WORKER in attempt.created and (missing := s.kind.workers - len(seen.workers)) > 0:
        return f"A worker was lost: {missing} of {s.kind.workers} have been deleted"
    return ""


def _loss_of(member: Member, *, launcher_waits: bool) -> str:
    if member.state is State.FAILED:
        return member.detail
    if member.state is State.SUCCEEDED:
        return f"The worker {member.name} exited before the launcher could start" if launcher_waits else ""
    return (
        f"The {member.role} {member.name} was lost: {member.detail or 'it is being deleted'}"
        if member.terminating
        else ""
    )
