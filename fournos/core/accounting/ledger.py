"""A team's GPU time. Booking an attempt twice changes nothing, and a ledger never outgrows its bounds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, NamedTuple, Self

from pydantic import AwareDatetime, NonNegativeInt, TypeAdapter

from fournos.api import Attempt, Cause, Job
from hearth.objects import Json, Model, dig, shorten, timestamp
from hearth.teams import Team

LEDGER_LABEL = "fournos.dev/usage-of"
DATA_KEY = "usage.json"
RETENTION = timedelta(days=400)
MAX_OWNER = 128
MAX_ROW_BYTES = 512 * 1024
# An attempt's end is stored a moment after its timestamp, and perhaps by a leader whose clock is behind.
LATE_ARRIVAL = timedelta(hours=1)
MAX_RECENT = 4000

_DAY = timedelta(days=1)
_NEVER = datetime(1970, 1, 1, tzinfo=UTC)


class Account(NamedTuple):
    day: date
    # None stands for the owners that had to be merged for lack of space.
    owner: str | None
    cluster: str
    gpu_type: str


class GpuTime(NamedTuple):
    seconds: int = 0
    lost: int = 0

    def plus(self, other: "GpuTime") -> "GpuTime":
        return GpuTime(self.seconds + other.seconds, self.lost + other.lost)


@dataclass(frozen=True, slots=True)
class Charge:
    """The GPUs of one attempt, from its launch until it has ended."""

    attempt_uid: str
    owner: str
    cluster: str
    gpu_type: str
    gpus: int
    start: datetime
    end: datetime | None = None
    lost: bool = False
    # When the end was stored, if that was later. Whether a charge is booked goes by this time.
    closed: datetime | None = None

    @property
    def known_at(self) -> datetime | None:
        return self.closed or self.end

    def by_day(self, now: datetime) -> Iterator[tuple[Account, GpuTime]]:
        start, end = max(self.start, now - RETENTION - _DAY).astimezone(UTC), min(self.end or now, now + _DAY)
        while start < end:
            until = min(end, datetime.combine(start.date() + _DAY, time(), UTC))
            seconds = self.gpus * int((until - start).total_seconds())
            yield Account(start.date(), self.owner, self.cluster, self.gpu_type), GpuTime(seconds, seconds * self.lost)
            start = until


def charges(job: Job) -> Iterator[Charge]:
    for attempt in job.status.attempts:
        # The spec can be edited between attempts. It speaks only for those of a release that stored no GPUs.
        gpus = attempt.gpus or job.traits.gpus
        if gpus and gpus.gpu_count and attempt.launched_at:
            owner, start, end = shorten(job.spec.owner, MAX_OWNER), attempt.launched_at, attempt.finished_at
            used = attempt.cluster, gpus.gpu_type, gpus.gpu_count
            yield Charge(attempt.uid, owner, *used, start, end, _lost(attempt), attempt.closed_at)


def _lost(attempt: Attempt) -> bool:
    cause = attempt.cause
    if cause is None:
        return False
    return cause.is_disruption or cause is Cause.CLUSTER_LOST or (cause.prevents_start and bool(attempt.began))


def ledger_name(team: Team) -> str:
    return team.qualify("fournos-usage")


@dataclass(frozen=True, slots=True)
class _Stored(Model):
    version: Literal[1]
    booked_until: AwareDatetime
    recent: dict[str, AwareDatetime]
    rows: list[tuple[date, str | None, str, str, NonNegativeInt, NonNegativeInt]]


@dataclass(frozen=True, slots=True)
class Ledger:
    rows: Mapping[Account, GpuTime] = field(default_factory=dict)
    # Every attempt that had ended by then is in the rows. Of later ones, those in `recent` are, by UID.
    booked_until: datetime = _NEVER
    recent: Mapping[str, datetime] = field(default_factory=dict)

    @classmethod
    def of(cls, config_map: Json | None) -> Self:
        """Raises ValueError for a damaged ledger, or one of a later version."""
        if (text := dig(config_map, "data", DATA_KEY)) is None:
            return cls()
        stored = TypeAdapter(_Stored).validate_json(text)
        return cls({Account(*row[:4]): GpuTime(*row[4:]) for row in stored.rows}, stored.booked_until, stored.recent)

    def to_data(self) -> dict[str, str]:
        recent = {uid: timestamp(end) for uid, end in self.recent.items()}
        rows = [_row(*each) for each in self.rows.items()]
        stored = {"version": 1, "bookedUntil": timestamp(self.booked_until), "recent": recent, "rows": rows}
        return {DATA_KEY: _encode(stored)}

    def has(self, charge: Charge) -> bool:
        return charge.attempt_uid in self.recent or (
            charge.known_at is not None and charge.known_at <= self.booked_until
        )

    def rows_with(self, more: Iterable[Charge], now: datetime) -> dict[Account, GpuTime]:
        """The rows, plus those of the charges that are not in them yet. One that has not ended counts until now."""
        rows, oldest = dict(self.rows), (now - RETENTION).date()
        for charge in {each.attempt_uid: each for each in more if not self.has(each)}.values():
            for account, used in charge.by_day(now):
                rows[account] = used.plus(rows.get(account, GpuTime()))
        return {account: used for account, used in rows.items() if account.day >= oldest}

    def book(self, unbooked: Iterable[Charge], now: datetime) -> "Ledger":
        """`unbooked` must hold every ended attempt that the ledger lacks, and may hold any others."""
        new = [each for each in unbooked if each.end and not self.has(each)]
        if not new:
            return self
        recent = {**self.recent, **{each.attempt_uid: each.known_at for each in new if each.known_at}}
        crowded_out = sorted(recent.values(), reverse=True)[MAX_RECENT:]
        until = max(self.booked_until, (now - LATE_ARRIVAL).replace(microsecond=0), *crowded_out[:1])
        recent = {uid: end for uid, end in recent.items() if end > until}
        return Ledger(_within_bounds(self.rows_with(new, now)), until, recent)


def _within_bounds(rows: dict[Account, GpuTime]) -> dict[Account, GpuTime]:
    """The smallest rows lose their owner first, so a flood of names costs neither the totals nor the large users."""
    size = len(_encode([_row(*each) for each in rows.items()]).encode())
    if size <= MAX_ROW_BYTES:
        return rows
    for account in sorted((each for each in rows if each.owner is not None), key=rows.__getitem__):
        if size <= MAX_ROW_BYTES:
            break
        others = account._replace(owner=None)
        size -= _size(account, rows) + _size(others, rows)
        rows[others] = rows.pop(account).plus(rows.get(others, GpuTime()))
        size += _size(others, rows)
    for account in sorted(rows, key=lambda each: each.day):
        if size <= MAX_ROW_BYTES:
            break
        size -= _size(account, rows)
        del rows[account]
    return rows


def _size(account: Account, rows: Mapping[Account, GpuTime]) -> int:
    """With its comma."""
    return len(_encode(_row(account, rows[account])).encode()) + 1 if account in rows else 0


def _row(account: Account, used: GpuTime) -> list[object]:
    return [account.day.isoformat(), *account[1:], *used]


def _encode(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
