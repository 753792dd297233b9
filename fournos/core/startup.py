"""The order in which an attempt's members are created, and when the gang has formed."""

from datetime import datetime, timedelta

from fournos.api import Attempt, Kind, Role
from fournos.core.observation import Member, Observation, State
from fournos.core.snapshot import Snapshot


def ready_workers(seen: Observation) -> int:
    return sum(worker.ready and not worker.terminating for worker in seen.workers)


def created_roles(kind: Kind, attempt: Attempt, seen: Observation) -> tuple[Role, ...]:
    complete = {Role.WORKER: 0 < kind.workers <= len(seen.workers), Role.LAUNCHER: bool(seen.launcher)}
    return tuple(role for role, is_complete in complete.items() if is_complete or role in attempt.created)


def roles_to_create(kind: Kind, attempt: Attempt, seen: Observation) -> tuple[Role, ...]:
    due = {Role.WORKER: kind.workers > 0, Role.LAUNCHER: not launcher_waits(kind, seen)}
    created = created_roles(kind, attempt, seen)
    return tuple(role for role, is_due in due.items() if is_due and role not in created)


def launcher_waits(kind: Kind, seen: Observation) -> bool:
    return kind.launcher_waits and seen.launcher is None and ready_workers(seen) < kind.workers


def has_formed(kind: Kind, seen: Observation) -> bool:
    return len(seen.members) > kind.workers and not any(map(_is_slow, seen.members))


def deadline(s: Snapshot, attempt: Attempt) -> datetime | None:
    """An outage is not the gang's fault: its time starts afresh when the cluster is back."""
    if not s.spec.run or not attempt.launched_at or attempt.started_at or not s.cluster.answers:
        return None
    since = max(attempt.launched_at, s.cluster.recovered_at or attempt.launched_at)
    return since + timedelta(seconds=s.spec.run.startup_timeout_seconds)


def progress(kind: Kind, seen: Observation) -> str:
    """How far the gang is, and what its slowest member waits for."""
    parts = [f"{ready_workers(seen)}/{kind.workers} workers ready"] if kind.workers else []
    slow = sorted(filter(_is_slow, seen.members), key=lambda member: (not member.detail, member.name))
    if slow:
        parts.append(f"{slow[0].role} {slow[0].name} is waiting: {slow[0].detail or 'not ready yet'}")
    return "; ".join(parts) or "creating the launcher"


def _is_slow(member: Member) -> bool:
    if member.role is Role.LAUNCHER:
        return member.state is State.STARTING
    return not member.ready and member.state is not State.SUCCEEDED
