"""Whether a daemon keeps the statuses current, as its Lease tells; and the words for data that is old."""

from datetime import datetime, timedelta

from fournos.views.cells import span
from hearth.objects import Json, dig

# Twice what a standby needs to take over, which also allows for a clock that is a little off.
EXPIRED_AFTER = timedelta(seconds=30)
# A daemon that stops releases the Lease, and a standby takes it within a second.
RELEASED_AFTER = timedelta(seconds=5)


def silent_since(lease: Json | None, now: datetime) -> datetime | None:
    """When the daemon was last heard from, if that is too long ago. A missing Lease tells nothing."""
    if not (text := dig(lease, "spec", "renewTime")):
        return None
    renewed, is_released = datetime.fromisoformat(text), dig(lease, "spec", "holderIdentity") == ""
    return renewed if now - renewed > (RELEASED_AFTER if is_released else EXPIRED_AFTER) else None


def silence_warning(since: datetime, now: datetime) -> str:
    return (
        f"the daemon is not running, so the state of jobs and clusters is {span(now - since)} old, "
        "and no job starts or stops until it is back; see `fournos doctor`"
    )


def old_reading(what: str, read_at: datetime, why: str, now: datetime) -> str:
    return f"{what} are {span(now - read_at)} old: {why}"
