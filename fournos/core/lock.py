"""A lock-only job that Kueue has admitted. It has no attempt, and outlasts a quarantine."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core.effects import Effect, SetPodsReady, SetPriority
from fournos.core.snapshot import Decision, Snapshot
from fournos.core.workload import HELD_LOCK_PRIORITY, Workload
from hearth.objects import Event


def is_secure(workload: Workload | None) -> bool:
    return bool(workload and workload.priority and workload.priority.value == HELD_LOCK_PRIORITY)


def hold(s: Snapshot, workload: Workload) -> Decision:
    message = f"Cluster lock held on {workload.flavor}"
    effects: list[Effect] = [] if is_secure(workload) else [SetPriority(HELD_LOCK_PRIORITY)]
    if not workload.pods_ready:
        effects.append(SetPodsReady())  # Or Kueue would evict it for never starting.
    events = () if s.status.phase is Phase.ADMITTED else (Event("Admitted", message),)
    status = s.status.with_condition(WORKLOAD_ADMITTED, True, "Admitted", message, s.now)
    return Decision(
        replace(status, phase=Phase.ADMITTED, cluster=workload.flavor, message=message), tuple(effects), events
    )
