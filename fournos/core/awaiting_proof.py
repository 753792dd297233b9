"""A job whose last attempt had no guard, and was not seen to stop. It keeps its place in the queue, and no quota."""

from dataclasses import replace

from fournos.api import FINALIZER, WORKLOAD_ADMITTED, Phase
from fournos.core import ending, fence, proof
from fournos.core.effects import PauseWorkload, ReleaseReservation, SetFinalizer, WorkloadEffect
from fournos.core.snapshot import Decision, Snapshot, next_of
from hearth.objects import Event

REASON = "AwaitingProof"


def hold_back(s: Snapshot) -> Decision | None:
    """None unless the job waits for proof."""
    if not (s.status.awaits_proof and (stored := s.attempt.fence)):
        return None
    if s.observation.reachable and not s.observation.live:
        stored = replace(stored, deleted_at=stored.deleted_at or s.stamp)
    doubt = fence.in_doubt(s, stored)
    status = s.with_attempt(replace(s.attempt, fence=doubt)).status
    if not doubt.awaits_proof:
        word = "Its owner has said" if fence.is_released(s) else "There is proof"
        return Decision(status, events=(Event("Released", f"{word} that the last attempt has stopped"),))
    times = list(proof.nodes_in_doubt(s, stored).values())
    if last := all(times) and max(filter(None, times)):
        plan = f"It goes on at {last:%H:%M:%S} UTC, when the kubelet has had time to kill it"
    else:
        plan = (
            "It goes on when the node returns or has the taint node.kubernetes.io/out-of-service, "
            f"or after `fournos release {s.job.meta.name}`"
        )
    headline = (s.attempt.reason or "").partition("\n")[0].rstrip(".")
    message = f"{headline}. The program has no guard, and may still run on {doubt.awaits_proof}. {plan}"
    status = replace(status.with_condition(WORKLOAD_ADMITTED, False, REASON, message, s.now), message=message)
    events = () if s.status.phase is Phase.PENDING else (Event(REASON, message, warning=True),)
    status = replace(status, phase=Phase.PENDING, cluster=None)
    return Decision(status, _give_quota_back(s), events, next_of(s.now, *times), spec_checked=False)


def _give_quota_back(s: Snapshot) -> tuple[WorkloadEffect, ...]:
    if (workload := s.own_workload) is None:
        return ()
    if workload.meta.deleting:
        return ending.drop(workload)
    if workload.active:
        return (PauseWorkload(),)
    if workload.flavor:
        return (ReleaseReservation("The job waits for proof that its last attempt has stopped"),)
    return (SetFinalizer(False),) if FINALIZER in workload.meta.finalizers else ()
