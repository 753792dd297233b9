"""Which waiting jobs to let in when room appears: only as many as fit, the most urgent and oldest first.

Kueue still admits them, or does not. This only says which exclusions are worth lifting, so that one pod's end does not
cause a write for every job that waits.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime

from fournos.core.fit import Placement
from fournos.core.room import Holding, Pods, Rank, Room
from hearth.objects import Key

# Planning goes on as these are admitted, so that one round stays short however much room there is.
MOST_AT_ONCE = 32


@dataclass(frozen=True, slots=True)
class Option:
    """One cluster and GPU type that a job could use."""

    cluster: str
    gpu_type: str
    gpu_count: int
    # None where the nodes cannot tell whether it fits.
    pods: Pods | None
    # Whether Kueue may admit it there as its Workload stands.
    is_open: bool


@dataclass(frozen=True, slots=True)
class Applicant:
    rank: Rank
    # In order of preference.
    options: tuple[Option, ...]
    waiting_since: datetime
    takes_cluster: bool = False
    room_kept_on: str | None = None

    @property
    def needs_invitation(self) -> bool:
        return not all(option.is_open for option in self.options)


@dataclass(frozen=True, slots=True)
class Invitation:
    cluster: str
    gpu_type: str
    # It does not fit yet, and gets room kept there.
    keeps_room: bool = False


def plan(
    applicants: Iterable[Applicant],
    rooms: Mapping[str, Room],
    free_quota: Mapping[tuple[str, str], float],
    overdue_before: datetime,
) -> dict[Key, Invitation]:
    """`free_quota` is by cluster and GPU type. A job that has waited since before `overdue_before` may keep room."""
    round_ = _Round(dict(rooms), dict(free_quota))
    invitations = {}
    for applicant in sorted(applicants, key=lambda each: each.rank):
        if round_.placed >= MOST_AT_ONCE:
            break
        if option := round_.place(applicant) or round_.preempt(applicant):
            if not option.is_open:
                invitations[applicant.rank.job] = Invitation(option.cluster, option.gpu_type)
        elif applicant.waiting_since <= overdue_before and (option := round_.keep_room(applicant)):
            invitations[applicant.rank.job] = Invitation(option.cluster, option.gpu_type, keeps_room=True)
    return invitations


class _Round:
    def __init__(self, rooms: dict[str, Room], free_quota: dict[tuple[str, str], float]) -> None:
        self.placed = 0
        self._rooms = rooms
        self._free_quota = free_quota
        # A cluster gets one of each in a round.
        self._preempted: set[str] = set()
        self._kept: set[str] = set()

    def place(self, applicant: Applicant) -> Option | None:
        """A job that needs no invitation takes its room too, or those behind it would be let in for nothing."""
        for option in applicant.options:
            room, offer = self._rooms.get(option.cluster), (option.cluster, option.gpu_type)
            if self._free_quota.get(offer, 0) < option.gpu_count or (
                room and applicant.takes_cluster and room.holdings
            ):
                continue
            if option.pods is not None:
                if room is None or not isinstance(found := room.place(option.pods, applicant.rank), Placement):
                    continue
                self._rooms[option.cluster] = room.with_holding(Holding(applicant.rank, found.taken))
            self._free_quota[offer] -= option.gpu_count
            self.placed += 1
            return option
        return None

    def preempt(self, applicant: Applicant) -> Option | None:
        """One that has room kept has had its try, and evicts nobody more."""
        for option in () if applicant.room_kept_on else applicant.options:
            room, is_first = self._rooms.get(option.cluster), option.cluster not in self._preempted
            if is_first and room and option.pods and room.fits_by_preempting(option.pods, applicant.rank):
                self._preempted.add(option.cluster)
                return None if option.is_open else option
        return None

    def keep_room(self, applicant: Applicant) -> Option | None:
        for option in () if applicant.room_kept_on else applicant.options:
            room, rank = self._rooms.get(option.cluster), applicant.rank
            if room is None or option.pods is None or option.cluster in self._kept or room.barred(rank):
                continue
            if room.has_overtaken(rank, applicant.waiting_since) and not room.misfit_beside_outsiders(option.pods):
                self._kept.add(option.cluster)
                return option
        return None
