"""Cron expressions: five fields, or a name such as @daily. They mean what they do in a CronJob, in UTC."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from itertools import count

from croniter import CroniterBadDateError, croniter

_SECOND = timedelta(seconds=1)
_RANDOM = re.compile(r"\br\b", re.IGNORECASE)
_RANGE = re.compile(r"(\*|\?|[0-9]+)(?:-([0-9]+))?(?:/([0-9]+))?")
_BOUNDS = ((0, 59), (0, 23), (1, 31), (1, 12), (0, 6))
_NAMES = {
    3: dict(zip(("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"), count(1))),
    4: dict(zip(("sun", "mon", "tue", "wed", "thu", "fri", "sat"), count())),
}


def why_invalid(expression: str) -> str | None:
    # Dialects disagree on which of six fields is the second.
    if len(expression.split()) != 5 and not expression.strip().startswith("@"):
        return "it needs five fields: minute, hour, day of the month, month and day of the week"
    if _RANDOM.search(expression):
        return "R would be another time whenever it is read"
    try:
        first_after(expression, datetime(2000, 1, 1, tzinfo=UTC))
    except ValueError:
        return "a field is malformed or out of range, or no such day exists"
    return None


def first_after(expression: str, moment: datetime) -> datetime:
    return min(_times(expression, moment.astimezone(UTC), backwards=False))


def first_from(expression: str, moment: datetime) -> datetime:
    """`moment` itself, if it is one of the times."""
    return first_after(expression, moment - _SECOND)


def last_until(expression: str, moment: datetime) -> datetime:
    """`moment` itself, if it is one of the times."""
    return max(_times(expression, moment.astimezone(UTC).replace(microsecond=0) + _SECOND, backwards=True))


def _times(expression: str, moment: datetime, *, backwards: bool) -> Iterator[datetime]:
    for each in _alternatives(expression):
        times = croniter(each, moment)
        with suppress(CroniterBadDateError):
            yield times.get_prev(datetime) if backwards else times.get_next(datetime)


def _alternatives(expression: str) -> list[str]:
    """Expressions that croniter cannot read in another way. Where both day fields are restricted, either will do."""
    fields = expression.lower().split()
    if len(fields) != len(_BOUNDS):
        return [" ".join(fields)]
    minute, hour, day, month, weekday = (_spelled_out(field, index) for index, field in enumerate(fields))
    days = [(day, weekday)] if "*" in (day, weekday) else [(day, "*"), ("*", weekday)]
    return [f"{minute} {hour} {day} {month} {weekday}" for day, weekday in days]


def _spelled_out(field: str, index: int) -> str:
    """croniter takes 9-9 for all hours, and */1 for a restriction."""
    (least, most), names = _BOUNDS[index], _NAMES.get(index, {})
    values: list[str] = []
    for term in field.split(","):
        match = _RANGE.fullmatch(re.sub("[a-z]+", lambda name: str(names.get(name[0], name[0])), term))
        if match is None:
            values.append(term)
            continue
        first, last, step = match.groups()
        if first in "*?" and int(step or 1) == 1 and not last:
            return "*"
        start = least if first in "*?" else int(first)
        end = int(last) if last else most if step else start
        values += map(str, range(start, end + 1, int(step or 1))) if start <= end <= most else [term]
    return ",".join(values)
