"""Cron expressions: five fields, or a name such as @daily. All times are UTC."""

import re
from datetime import UTC, datetime, timedelta

from croniter import croniter

_SECOND = timedelta(seconds=1)
_RANDOM = re.compile(r"\br\b", re.IGNORECASE)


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
    return croniter(expression.strip(), moment.astimezone(UTC)).get_next(datetime)


def first_from(expression: str, moment: datetime) -> datetime:
    """`moment` itself, if it is one of the times."""
    return first_after(expression, moment - _SECOND)


def last_until(expression: str, moment: datetime) -> datetime:
    """`moment` itself, if it is one of the times."""
    return croniter(expression.strip(), moment.astimezone(UTC).replace(microsecond=0) + _SECOND).get_prev(datetime)
