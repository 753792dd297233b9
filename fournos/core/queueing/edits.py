"""A bad edit never fails a job that had been accepted: what runs goes on, and the rest waits for a correction."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core.attempts import ending
from fournos.core.effects import Effect, PauseWorkload, ReleaseReservation
from fournos.core.queueing import validation
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

SPEC_VALID = "SpecValid"
REASON = "InvalidSpec"
# Of a job whose GPU type can be checked only once a new cluster has been counted.
UNCHECKED = "AwaitingDiscovery"
# Of a job that has just been retried, and is checked as a new one is.
RETRIED = "Retried"
# Of a job on which a policy has raised.
INTERNAL_ERROR = "InternalError"


def was_accepted(s: Snapshot) -> bool:
    queued = s.status.condition(WORKLOAD_ADMITTED)
    if s.status.phase in (None, Phase.RESOLVING) or (queued and queued.reason in (UNCHECKED, RETRIED)):
        return False
    return s.job.meta.generation > 1 or queued is not None


def refuse(s: Snapshot, problem: str) -> Decision:
    if not was_accepted(s):
        return ending.fail(s, s.status, problem)
    return hold(s, REASON, f"Waiting for its spec to be corrected. {problem}")


def hold(s: Snapshot, reason: str, message: str) -> Decision:
    """Its Workload is deactivated and not deleted, so that it takes no quota and keeps its place in the queue."""
    workload, message = s.own_workload, message[: ending.MAX_MESSAGE]
    effects: tuple[Effect, ...] = ()
    if workload and workload.meta.deleting:
        effects = ending.drop(workload)
    elif workload and (workload.active or workload.flavor):
        effects = (PauseWorkload() if workload.active else ReleaseReservation("The job cannot start"),)
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, reason, message, s.now)
    status = replace(status, phase=Phase.PENDING, cluster=None, message=message, room_kept_on=None, sweep_turn=None)
    return Decision(status, effects, () if message == s.status.message else (Event(reason, message, warning=True),))


def report(s: Snapshot, decision: Decision) -> Decision:
    """Tell the owner of an admitted job now what would hold it up at its next start."""
    status, reported = decision.status, s.status.condition(SPEC_VALID)
    if not reported and (not status.holds_quota or s.status.observed_generation in (None, s.job.meta.generation)):
        return decision
    problem = validation.of_spec(s.job, s.fleet.queue) if status.holds_quota else None
    if problem is None:
        return replace(decision, status=status.without_condition(SPEC_VALID))
    message = problem.message[: ending.MAX_MESSAGE]
    events = () if reported and reported.message == message else (Event(REASON, message, warning=True),)
    status = status.with_condition(SPEC_VALID, False, REASON, message, s.now)
    return replace(decision, status=status, events=(*decision.events, *events))
