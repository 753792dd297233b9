"""`spec.suspend`: the job keeps its history, and neither its pods nor its place in the queue."""

from dataclasses import replace

from fournos.api import WORKLOAD_ADMITTED, Phase
from fournos.core import ending
from fournos.core.snapshot import Decision, Snapshot
from hearth.objects import Event

REASON = "Suspended"
MESSAGE = "Suspended by user"


def hold(s: Snapshot) -> Decision:
    """A suspended job whose last attempt has stopped."""
    status = s.status.with_condition(WORKLOAD_ADMITTED, False, REASON, MESSAGE, s.now)
    status = replace(
        status, phase=Phase.SUSPENDED, cluster=None, message=MESSAGE, excluded_clusters=None, room_kept_on=None
    )
    status = replace(status, sweep_turn=None)
    events = () if s.status.phase is Phase.SUSPENDED else (Event(REASON, MESSAGE),)
    return Decision(status, ending.drop(s.own_workload) if s.own_workload else (), events)
