"""The order in which an attempt's members are created, and when the gang has formed."""

from datetime import datetime, timedelta

from fournos.api import JobTraits, Role
from fournos.core.observation import Member, Observation, State
from fournos.core.snapshot import Snapshot


def ready_workers(seen: Observation) -> int:
    return sum(worker.ready and not worker.terminating for worker in seen.workers)


def created_roles(s: Snapshot) -> tuple[Role, ...]:
    seen = s.observation
    complete = {Role.WORKER: 0 < s.traits.workers <= len(seen.workers), Role.LAUNCHER: bool(seen.launcher)}
    return tuple(role for role, is_complete in complete.items() if is_complete or role in s.attempt.created)


def roles_to_create(s: Snapshot) -> tuple[Role, ...]:
    due = {Role.WORKER: s.traits.workers > 0, Role.LAUNCHER: not launcher_waits(s.traits, s.observation)}
    created = created_roles(s)
    return tuple(role for role, is_due in due.items() if is_due and role not in created)


def launcher_waits(traits: JobTraits, seen: Observation) -> bool:
    return traits.launcher_waits and seen.launcher is None and ready_workers(seen) < traits.workers


def has_formed(traits: JobTraits, seen: Observation) -> bool:
    return len(seen.members) > traits.workers and not any(map(_is_slow, seen.members))


def has_begun(s: Snapshot) -> bool:
    """Whether the program may have done any work. The ranks of MPI and Torch do none before all of them run."""
    if s.attempt.began or s.attempt.started_at:
        return True
    began = sum(member.began for member in s.observation.members)
    return began > (s.traits.workers if s.traits.starts_together else 0)


def deadline(s: Snapshot) -> datetime | None:
    """An outage is not the gang's fault: its time starts afresh when the cluster is back."""
    attempt, timeout = s.attempt, s.traits.startup_timeout
    if not timeout or not attempt.launched_at or attempt.started_at or not s.cluster.answers:
        return None
    return max(attempt.launched_at, s.cluster.recovered_at or attempt.launched_at) + timedelta(seconds=timeout)


def active_deadline(s: Snapshot) -> datetime | None:
    seconds, since = s.traits.active_deadline, s.attempt.active_since
    return since + timedelta(seconds=seconds) if seconds and since else None


def message(s: Snapshot) -> str:
    return f"Starting on cluster {s.attempt.cluster}: {progress(s)}"


def progress(s: Snapshot) -> str:
    """How far the gang is, and what its slowest member waits for."""
    seen = s.observation
    if seen.error and roles_to_create(s):
        return seen.error
    parts = [f"{ready_workers(seen)}/{s.traits.workers} workers ready"] if s.traits.workers else []
    if slow := min(filter(_is_slow, seen.members), key=lambda each: (not each.detail, each.name), default=None):
        parts.append(f"{slow.role} {slow.name} is waiting: {slow.detail or 'not ready yet'}")
    return "; ".join(parts) or "creating the launcher"


def _is_slow(member: Member) -> bool:
    if member.role is Role.LAUNCHER:
        return member.state is State.STARTING
    return not member.ready and member.state is not State.SUCCEEDED
