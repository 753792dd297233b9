"""`spec.maxRunning`: the jobs of a sweep take turns in the queue.

A job gets no Workload before its turn, and keeps the turn until it ends, is suspended or is put off. The turn is stored
before the job queues, so a new leader counts the same jobs. A job that waits is written once, however the others come
and go.
"""

from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from datetime import datetime

from fournos.api import SWEEP_LABEL, WORKLOAD_ADMITTED, Job, Phase
from fournos.core.attempts import ending
from fournos.core.snapshot import Decision, Snapshot

REASON = "SweepLimit"


@dataclass(frozen=True, slots=True)
class SweepMember:
    """A job that takes up one of its sweep's turns, or waits for one."""

    name: str
    created: datetime
    # None once it has its turn.
    waits_under: int | None = None


def member_of(job: Job) -> SweepMember | None:
    status, meta = job.status, job.meta
    if status.holds_quota or (status.sweep_turn and not status.ended):
        return SweepMember(meta.name, meta.created)
    is_on_its_way_out = status.ended or meta.deleting or job.spec.shutdown or job.spec.suspend
    if status.sweep_turn is False and job.spec.max_running and not is_on_its_way_out:
        return SweepMember(meta.name, meta.created, job.spec.max_running)
    return None


def call(members: Collection[SweepMember], called: Set[str]) -> set[str]:
    """The waiting jobs whose turn it is. One that has been `called` may be storing its turn right now, and keeps it."""
    called = {each.name for each in members if each.waits_under and each.name in called}
    taken = len(called) + sum(each.waits_under is None for each in members)
    ready = (each for each in members if (each.waits_under or 0) > taken and each.name not in called)
    # Times are whole seconds. The length puts train-2 before train-10.
    for each in sorted(ready, key=lambda each: (each.created, len(each.name), each.name)):
        if (each.waits_under or 0) > taken:
            called.add(each.name)
            taken += 1
    return called


def hold_back(s: Snapshot) -> Decision | None:
    """The decision for a job that does not have its turn yet. None lets it queue."""
    status, sweep, limit = s.status, s.job.meta.labels.get(SWEEP_LABEL), s.spec.max_running
    is_bounded = bool(sweep and limit)
    if status.sweep_turn or status.holds_quota or (status.sweep_turn is None and not is_bounded):
        return None
    if status.sweep_turn is False and (s.is_next_in_sweep or not is_bounded):
        # Its time in the queue begins now.
        status = replace(status.without_condition(WORKLOAD_ADMITTED), sweep_turn=True)
        reason, message = "Pending", "Its turn has come"
    else:
        status, reason = replace(status, sweep_turn=False), REASON
        message = f"Waiting for its turn: sweep {sweep} runs at most {limit} at once"
    status = status.with_condition(WORKLOAD_ADMITTED, False, reason, message, s.now)
    return ending.leave_queue(s, replace(status, phase=Phase.PENDING, message=message))
