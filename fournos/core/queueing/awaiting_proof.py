"""A job whose last attempt had no guard, and was not seen to stop. It keeps its place in the queue, and no quota."""

from dataclasses import replace
from datetime import datetime

from fournos.core.failover import fence, proof
from fournos.core.queueing import edits
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

REASON = "AwaitingProof"


def collect(s: Snapshot) -> Decision | None:
    """Store what has been proven meanwhile, also for a job that is suspended: a node may go before it is resumed."""
    if not (s.status.awaits_proof and (stored := s.attempt.fence)):
        return None
    noted = replace(stored, lost_cloud_nodes=proof.lost_cloud_nodes(s, stored))
    if s.observation.reachable and not s.observation.live:
        noted = replace(noted, deleted_at=noted.deleted_at or s.stamp)
    if (doubt := fence.in_doubt(s, noted)) == stored:
        return None
    word = "Its owner has said" if fence.is_released(s) else "There is proof"
    events = () if doubt.awaits_proof else (Event("Released", f"{word} that the last attempt has stopped"),)
    return Decision(s.with_attempt(replace(s.attempt, fence=doubt)).status, events=events, spec_checked=False)


def due_times(s: Snapshot) -> list[datetime | None]:
    """For each node in doubt, when the doubt ends by itself."""
    stored = s.attempt.fence if s.status.awaits_proof else None
    return list(proof.nodes_in_doubt(s, stored).values()) if stored else []


def hold_back(s: Snapshot) -> Decision | None:
    if not s.status.awaits_proof:
        return None
    if (times := due_times(s)) and all(times):
        plan = f"It goes on at {max(filter(None, times)):%H:%M:%S} UTC, when the kubelet has had time to kill it"
    else:
        plan = (
            "It goes on when the node returns or has the taint node.kubernetes.io/out-of-service, "
            f"or after `fournos release {s.job.meta.name}`"
        )
    headline = (s.attempt.reason or "").partition("\n")[0].rstrip(".")
    message = f"{headline}. The program has no guard, and may still run on {s.status.awaits_proof}. {plan}"
    return replace(edits.hold(s, REASON, message), spec_checked=False)
