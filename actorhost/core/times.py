"""Durations and instants, as users write them and as we keep them: in whole microseconds."""

import functools
import math
import re
import reprlib
from datetime import UTC, datetime, timedelta
from fractions import Fraction
from typing import TypeAlias

from actorhost.core.errors import InvalidInputError

Duration: TypeAlias = timedelta | float | str
"""A `timedelta`, a number of seconds, or text such as "30 seconds", "500ms" or "1h 30m"."""

Instant: TypeAlias = datetime | timedelta
"""An aware `datetime`, or a `timedelta` from now."""

SECOND = 1_000_000
DAY = 86_400 * SECOND
LONGEST = 365_000 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_LATEST = (datetime.max.replace(tzinfo=UTC) - _EPOCH) // _MICROSECOND
_UNITS = {
    spelling: size
    for size, spellings in {
        1: "us \N{GREEK SMALL LETTER MU}s usec usecs microsecond microseconds",
        1_000: "ms msec msecs milli millis millisecond milliseconds",
        SECOND: "s sec secs second seconds",
        60 * SECOND: "m min mins minute minutes",
        3_600 * SECOND: "h hr hrs hour hours",
        DAY: "d day days",
        7 * DAY: "w wk wks week weeks",
    }.items()
    for spelling in spellings.split()
}
_NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
_PART = re.compile(rf"({_NUMBER}|an?\b|one\b)[\s-]*([^\W\d_]+)\.?(?!(?<=\.)\d)(?:\s|,|and\b)*")
_STOPWATCH = re.compile(r"(?<![\d.])(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$")
_ISO_8601 = re.compile(r"p((?:[\d.]+[ymwd])*)(?:t((?:[\d.]+[hms])+))?")
_HOW = 'Give a timedelta, a number of seconds, or text such as "30 seconds", "500ms" or "1h 30m".'


def duration_us(value: Duration, what: str = "a duration", *, signed: bool = False) -> int:
    """The microseconds in a duration, which may be negative only if `signed`."""
    if isinstance(value, timedelta):
        length = value // _MICROSECOND
    elif isinstance(value, str) and len(value) <= 200:
        negative = signed and value.lstrip().startswith("-")
        length = -_parse(value.lstrip()[1:], what) if negative else _parse(value, what)
    elif isinstance(value, int | float) and not isinstance(value, bool) and -math.inf < value < math.inf:
        length = round(max(-LONGEST, min(value, LONGEST)) * SECOND)
    else:
        raise InvalidInputError(f"{what} cannot be {reprlib.repr(value)}. {_HOW}")
    if length < 0 and not signed:
        raise InvalidInputError(f"{what} cannot be negative: {reprlib.repr(value)}")
    if abs(length) > LONGEST:
        raise InvalidInputError(f"{what} cannot be longer than 1,000 years: {reprlib.repr(value)}")
    return length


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


@functools.lru_cache(maxsize=256)
def _parse(written: str, what: str) -> int:
    if re.fullmatch(rf"(?:{_NUMBER})\s*M", written.strip()):
        raise InvalidInputError(
            f'{what} cannot be {written!r}: it may mean minutes or months. Write "5m" or "30 days".'
        )
    text = written.strip().casefold().removeprefix("in ").lstrip()
    if re.fullmatch(_NUMBER, text):
        text += "s"
    elif iso := _ISO_8601.fullmatch(text):
        text = iso[1].replace("m", "mo") + (iso[2] or "")
    text = _STOPWATCH.sub(r"\1h \2m \3s", text)

    total, position = Fraction(), 0
    while (part := _PART.match(text, position)) and part[2] in _UNITS:
        amount = 1 if part[1].isalpha() else Fraction(part[1].replace(",", ""))
        total += amount * _UNITS[part[2]]
        position = part.end()
    if text and position == len(text):
        return math.ceil(total)
    if text.startswith("-"):
        raise InvalidInputError(f"{what} cannot be negative: {written!r}")
    if part and re.fullmatch(r"mo|mon|mos|months?|y|yrs?|years?", part[2]):
        raise InvalidInputError(f'{what} cannot be {written!r}: months and years vary in length. Write "30 days".')
    raise InvalidInputError(f"{what} cannot be {written!r}. {_HOW}")
