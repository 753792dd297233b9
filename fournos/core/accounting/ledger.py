"""A team's GPU time and faults. Booking an attempt twice changes nothing, and a ledger stays within its bounds."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from typing import Literal, NamedTuple, Self, TypeVar

from pydantic import AwareDatetime, NonNegativeInt, TypeAdapter

from fournos.api import Attempt, Job
from fournos.core.accounting.losses import Loss, is_fault, losses, node_of
from hearth.objects import Json, Model, dig, shorten, timestamp
from hearth.teams import Team

LEDGER_LABEL = "fournos.dev/usage-of"
DATA_KEY = "usage.json"
# In the same ConfigMap, so that one write books both.
FAULTS_KEY = "faults.json"
RETENTION = timedelta(days=400)
MAX_OWNER = 128
MAX_ROW_BYTES = 512 * 1024
MAX_FAULT_BYTES = 192 * 1024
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

    def merged(self) -> "Account":
        return self._replace(owner=None)


class GpuTime(NamedTuple):
    seconds: int = 0
    lost: int = 0

    def plus(self, other: "GpuTime") -> "GpuTime":
        return GpuTime(self.seconds + other.seconds, self.lost + other.lost)


class FaultAccount(NamedTuple):
    day: date
    # Empty if no node had a part in it. None stands for the nodes that had to be merged for lack of space.
    node: str | None
    cluster: str
    cause: str

    def merged(self) -> "FaultAccount":
        return self._replace(node=None)


class FaultCost(NamedTuple):
    faults: int = 0
    lost: int = 0

    def plus(self, other: "FaultCost") -> "FaultCost":
        return FaultCost(self.faults + other.faults, self.lost + other.lost)


A = TypeVar("A", Account, FaultAccount)
V = TypeVar("V", GpuTime, FaultCost)


@dataclass(frozen=True, slots=True)
class Charge:
    """The GPUs of one attempt, from its launch until it has ended, and the losses that are booked with it."""

    attempt_uid: str
    owner: str
    cluster: str
    gpu_type: str
    gpus: int
    start: datetime
    end: datetime | None = None
    # Each with the type and number of the GPUs that its fault has stopped.
    losses: tuple[tuple[Loss, str, int], ...] = ()
    # When the end was stored, if that was later. Whether a charge is booked goes by this time.
    closed: datetime | None = None

    @property
    def known_at(self) -> datetime | None:
        return self.closed or self.end

    def by_day(self, now: datetime) -> Iterator[tuple[Account, GpuTime]]:
        for day, seconds in _gpu_seconds(self.gpus, self.start, self.end, now):
            yield Account(day, self.owner, self.cluster, self.gpu_type), GpuTime(seconds)
        for loss, gpu_type, gpus in self.losses:
            for day, seconds in _gpu_seconds(gpus, loss.start, loss.end or self.end, now):
                yield Account(day, self.owner, loss.fault.cluster, gpu_type), GpuTime(lost=seconds)

    def by_fault(self, now: datetime) -> Iterator[tuple[FaultAccount, FaultCost]]:
        """All that a fault has cost goes to the day on which it happened."""
        for loss, _, gpus in self.losses:
            fault, day = loss.fault, (loss.fault.ending_at or loss.start).astimezone(UTC).date()
            lost = sum(seconds for _, seconds in _gpu_seconds(gpus, loss.start, loss.end or self.end, now))
            account = FaultAccount(day, node_of(fault), fault.cluster, str(fault.cause))
            yield account, FaultCost(int(fault is loss.attempt), lost)


def _gpu_seconds(gpus: int, start: datetime, end: datetime | None, now: datetime) -> Iterator[tuple[date, int]]:
    start, end = max(start, now - RETENTION - _DAY).astimezone(UTC), min(end or now, now + _DAY)
    while gpus and start < end:
        until = min(end, datetime.combine(start.date() + _DAY, time(), UTC))
        yield start.date(), gpus * int((until - start).total_seconds())
        start = until


def charges(job: Job) -> Iterator[Charge]:
    def gpus_of(attempt: Attempt) -> tuple[str, int]:
        # The spec can be edited between attempts. It speaks only for those of a release that stored no GPUs.
        # With a retry, a job that had none may have been replaced by one that has.
        gpus = attempt.gpus or (None if job.spec.retry else job.traits.gpus)
        return (gpus.gpu_type, gpus.gpu_count) if gpus else ("", 0)

    owner, lost = shorten(job.spec.owner, MAX_OWNER), list(losses(job.status))
    for attempt in job.status.attempts:
        gpu_type, gpus = gpus_of(attempt)
        is_cpu_fault = not (attempt.gpus or gpus) and attempt.finished_at and is_fault(attempt)
        if attempt.launched_at and (gpus or is_cpu_fault):
            own = tuple((each, *gpus_of(each.fault)) for each in lost if each.attempt is attempt)
            start, end = attempt.launched_at, attempt.finished_at
            yield Charge(attempt.uid, owner, attempt.cluster, gpu_type, gpus, start, end, own, attempt.closed_at)


def ledger_name(team: Team) -> str:
    return team.qualify("fournos-usage")


_Rows = list[tuple[date, str | None, str, str, NonNegativeInt, NonNegativeInt]]


@dataclass(frozen=True, slots=True)
class _Stored(Model):
    version: Literal[1]
    booked_until: AwareDatetime
    recent: dict[str, AwareDatetime]
    rows: _Rows


@dataclass(frozen=True, slots=True)
class Ledger:
    rows: Mapping[Account, GpuTime] = field(default_factory=dict)
    # Every attempt that had ended by then is in the rows. Of later ones, those in `recent` are, by UID.
    booked_until: datetime = _NEVER
    recent: Mapping[str, datetime] = field(default_factory=dict)
    faults: Mapping[FaultAccount, FaultCost] = field(default_factory=dict)

    @classmethod
    def of(cls, config_map: Json | None) -> Self:
        """Raises ValueError for a damaged ledger, or one of a later version."""
        if (text := dig(config_map, "data", DATA_KEY)) is None:
            return cls()
        stored = TypeAdapter(_Stored).validate_json(text)
        rows = {Account(*row[:4]): GpuTime(*row[4:]) for row in stored.rows}
        fault_rows = TypeAdapter(_Rows).validate_json(dig(config_map, "data", FAULTS_KEY) or "[]")
        faults = {FaultAccount(*row[:4]): FaultCost(*row[4:]) for row in fault_rows}
        return cls(rows, stored.booked_until, stored.recent, faults)

    def to_data(self) -> dict[str, str]:
        recent = {uid: timestamp(end) for uid, end in self.recent.items()}
        rows = [_row(*each) for each in self.rows.items()]
        stored = {"version": 1, "bookedUntil": timestamp(self.booked_until), "recent": recent, "rows": rows}
        return {DATA_KEY: _encode(stored), FAULTS_KEY: _encode([_row(*each) for each in self.faults.items()])}

    def has(self, charge: Charge) -> bool:
        return charge.attempt_uid in self.recent or (
            charge.known_at is not None and charge.known_at <= self.booked_until
        )

    def rows_with(self, more: Iterable[Charge], now: datetime) -> dict[Account, GpuTime]:
        """The rows, plus those of the charges that are not in them yet. One that has not ended counts until now."""
        return _add(self.rows, (row for charge in self._lacks(more) for row in charge.by_day(now)), now)

    def faults_with(self, more: Iterable[Charge], now: datetime) -> dict[FaultAccount, FaultCost]:
        return _add(self.faults, (row for charge in self._lacks(more) for row in charge.by_fault(now)), now)

    def _lacks(self, more: Iterable[Charge]) -> Iterable[Charge]:
        return {each.attempt_uid: each for each in more if not self.has(each)}.values()

    def book(self, unbooked: Iterable[Charge], now: datetime) -> "Ledger":
        """`unbooked` must hold every ended attempt that the ledger lacks, and may hold any others."""
        new = [each for each in unbooked if each.end and not self.has(each)]
        if not new:
            return self
        recent = {**self.recent, **{each.attempt_uid: each.known_at for each in new if each.known_at}}
        crowded_out = sorted(recent.values(), reverse=True)[MAX_RECENT:]
        until = max(self.booked_until, (now - LATE_ARRIVAL).replace(microsecond=0), *crowded_out[:1])
        recent = {uid: end for uid, end in recent.items() if end > until}
        rows, faults = self.rows_with(new, now), self.faults_with(new, now)
        return Ledger(_within_bounds(rows, MAX_ROW_BYTES), until, recent, _within_bounds(faults, MAX_FAULT_BYTES))


def _add(rows: Mapping[A, V], more: Iterable[tuple[A, V]], now: datetime) -> dict[A, V]:
    total, oldest = dict(rows), (now - RETENTION).date()
    for account, amount in more:
        total[account] = amount.plus(total[account]) if account in total else amount
    return {account: amount for account, amount in total.items() if account.day >= oldest}


def _within_bounds(rows: dict[A, V], most: int) -> dict[A, V]:
    """The smallest rows lose their owner or node first, so a flood of names costs neither totals nor large rows."""
    size = len(_encode([_row(*each) for each in rows.items()]).encode())
    if size <= most:
        return rows
    for account in sorted((each for each in rows if each != each.merged()), key=rows.__getitem__):
        if size <= most:
            break
        others = account.merged()
        size -= _size(account, rows) + _size(others, rows)
        amount = rows.pop(account)
        rows[others] = amount.plus(rows[others]) if others in rows else amount
        size += _size(others, rows)
    for account in sorted(rows, key=lambda each: each.day):
        if size <= most:
            break
        size -= _size(account, rows)
        del rows[account]
    return rows


def _size(account: A, rows: Mapping[A, V]) -> int:
    """With its comma."""
    return len(_encode(_row(account, rows[account])).encode()) + 1 if account in rows else 0


def _row(account: Account | FaultAccount, amount: GpuTime | FaultCost) -> list[object]:
    return [account.day.isoformat(), *account[1:], *amount]


def _encode(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
