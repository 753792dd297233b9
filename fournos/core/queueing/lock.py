"""A lock-only job that Kueue has admitted. It has no attempt, and outlasts a quarantine."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core.attempts import ending
from fournos.core.effects import Effect, SetPodsReady, SetPriority
from fournos.core.queueing import edits, validation
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import HELD_LOCK_PRIORITY, Workload
from hearth.objects import Event, timestamp


def is_secure(workload: Workload | None) -> bool:
    return bool(workload and workload.priority and workload.priority.value == HELD_LOCK_PRIORITY)


def expire(s: Snapshot) -> Decision | None:
    """At `lockUntil` it ends, whether it holds its cluster or still waits for it."""
    until = s.spec.lock_until
    if until is None or s.now < until:
        return None
    if not s.status.holds_quota and (problem := validation.mistakes(s.spec)):
        return edits.refuse(s, problem.message)
    return ending.stopped(s, s.status, f"The lock ended at {timestamp(until)} (lockUntil)")


def hold(s: Snapshot, workload: Workload) -> Decision:
    until = f" until {timestamp(s.spec.lock_until)}" if s.spec.lock_until else ""
    message = f"Cluster lock held on {workload.flavor}{until}"
    effects: list[Effect] = [] if is_secure(workload) else [SetPriority(HELD_LOCK_PRIORITY)]
    if not workload.pods_ready:
        effects.append(SetPodsReady())  # Or Kueue would evict it for never starting.
    events = () if s.status.phase is Phase.ADMITTED else (Event("Admitted", message),)
    status = s.status.with_condition(WORKLOAD_ADMITTED, True, "Admitted", message, s.now)
    return Decision(
        replace(status, phase=Phase.ADMITTED, cluster=workload.flavor, message=message), tuple(effects), events
    )
