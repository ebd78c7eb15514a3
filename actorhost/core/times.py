"""Durations and instants, as users write them and as we keep them: in whole microseconds."""

import math
import re
import reprlib
from datetime import UTC, datetime, timedelta
from typing import TypeAlias

from actorhost.core import durations
from actorhost.core.durations import HOW, parse_duration
from actorhost.core.errors import InvalidInputError

Duration: TypeAlias = timedelta | float | str
"""A `timedelta`, a number of seconds, or text such as "30 seconds", "500ms" or "1h 30m"."""

Instant: TypeAlias = datetime | timedelta
"""An aware `datetime`, or a `timedelta` from now."""

SECOND = durations.SECOND
DAY = durations.DAY
LONGEST = 365_000 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_UNIX_TIMES = (10**9, 10**10)
"""From 2001 to 2286. As delays these are 31 to 316 years, which nobody writes in seconds."""


def duration_us(value: Duration, what: str = "a duration", *, signed: bool = False) -> int:
    """The microseconds in a duration, which may be negative only if `signed`."""
    if isinstance(value, timedelta):
        length = value // _MICROSECOND
    elif isinstance(value, str) and len(value) <= 200:
        length = parse_duration(value, what)
    elif isinstance(value, int | float) and not isinstance(value, bool) and -math.inf < value < math.inf:
        length = round(max(-(10**20), min(value, 10**20)) * SECOND)
    else:
        raise InvalidInputError(f"{what} cannot be {reprlib.repr(value)}. {HOW}")
    if length > _UNIX_TIMES[0] * SECOND and (isinstance(value, int | float) or re.fullmatch(r"[\d\s.,]+", str(value))):
        _check_not_a_unix_time(length // SECOND, what)
    if length < 0 and not signed:
        raise InvalidInputError(f"{what} cannot be negative: {reprlib.repr(value)}")
    if abs(length) > LONGEST:
        raise InvalidInputError(f"{what} cannot be longer than 1,000 years: {reprlib.repr(value)}")
    return length


def _check_not_a_unix_time(number: int, what: str) -> None:
    for per_second in (1, 10**3, 10**6, 10**9):
        if _UNIX_TIMES[0] < number // per_second < _UNIX_TIMES[1]:
            seconds = number // per_second
            raise InvalidInputError(
                f"{what} cannot be {number}, which looks like a Unix time: {to_datetime(seconds * SECOND)}. For that "
                f"moment, pass datetime.fromtimestamp({seconds}, UTC) where an instant is allowed. For a duration "
                "this long, pass a timedelta."
            )


def instant_us(value: Instant, now: int, what: str = "an instant") -> int:
    """The microseconds from the Unix epoch to an instant."""
    if isinstance(value, timedelta):
        return now + duration_us(value, what, signed=True)
    if not isinstance(value, datetime):
        raise InvalidInputError(
            f"{what} must be an aware datetime or a timedelta from now, not {reprlib.repr(value)}. "
            "Write timedelta(seconds=30), or datetime(2030, 1, 1, tzinfo=UTC)."
        )
    if value.utcoffset() is None:
        raise InvalidInputError(
            f"{what} needs a time zone, and {value.isoformat(' ')} has none. "
            "Write datetime(..., tzinfo=UTC), or start from ctx.now()."
        )
    when = (value - _EPOCH) // _MICROSECOND
    if not 0 < when <= _LATEST:
        raise InvalidInputError(f"{what} must be after the start of 1970 and before the year 10000, not {value}")
    return when


def to_datetime(when: int) -> datetime:
    return _EPOCH + timedelta(microseconds=when)


def seconds_or_forever(value: Duration, what: str) -> float:
    """A duration in seconds, for an option that also takes `math.inf`."""
    return math.inf if value == math.inf else duration_us(value, what) / SECOND


def id_prefix(time: int) -> str:
    """Eight hex digits of its millisecond. Ids that begin with these are close together in an index."""
    return f"{time // 1000 & 0xFFFFFFFF:08x}"
