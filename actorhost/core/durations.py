"""Reads a length of time from text."""

import functools
import math
import re
from fractions import Fraction

from actorhost.core.errors import InvalidInputError
from actorhost.core.text import as_typed

SECOND = 1_000_000
DAY = 86_400 * SECOND
NUMBER = r"(?:[1-9]\d{0,2}(?:,\d{3})+(?!\d)|\d+)(?:\.\d+)?|\.\d+"
HOW = 'Give a timedelta, a number of seconds, or text such as "30 seconds", "500ms" or "1h 30m".'

_UNITS: dict[str, Fraction] = {
    spelling: Fraction(str(size))
    for size, spellings in {
        0.001: "ns nsec nanosecond nanoseconds",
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
_COUNTING = ["one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"]
_WORDS = {"half an": "0.5", "half a": "0.5", "an": "1", "a": "1"}
_WORDS |= {word: str(number) for number, word in enumerate(_COUNTING, 1)}
_PART = re.compile(rf"({NUMBER}|(?:{'|'.join(_WORDS)})\b)[\s-]*([^\W\d_]+)\.?(?!(?<=\.)\d)(?:\s|,|and\b)*")
_RATE = re.compile(r"[a-z](?<!and)(?<!half) (?:an?|per) [a-z]+$")
_STOPWATCH = re.compile(r"(?<![\d.:])(\d+):([0-5]\d):([0-5]\d(?:\.\d+)?)$")
_NEGATIVE_TIMEDELTA = re.compile(r"-(\d+ days?),? \+?(\d+:\d\d:[\d.]+)")
_ISO_8601 = re.compile(r"p(?:0+y)?(?:0+m)?((?:[\d.,]+[ymwd])*)(?:t((?:[\d.,]+[hms])+))?")
_CAUSES = {
    r"\bago$": "it is in the past, so it is negative",
    r"\d{4}-\d\d-\d\d|\d ?[ap]m\b|tomorrow|today|noon|midnight": "it is a moment. For that, pass an aware datetime",
    r"(?<![a-z])(mo|mon|mos|months?|y|yrs?|years?)(?![a-z])": 'months and years vary in length. Write "30 days"',
    r"^\d+:\d\d$": 'it may be hours and minutes, or minutes and seconds. Write "1h 30m", "1m 30s" or "1:30:00"',
    r"\d,\d": 'a comma separates thousands. Write a fraction with a point, as in "1.5 hours"',
    r"half|quarter|\d ?[/\N{FRACTION SLASH}] ?\d": 'write a fraction with a point, as in "1.5 hours"',
    r"[a-z] ?\d+$": "its last number has no unit",
    _RATE.pattern: "it is a rate",
    r"^pt?-": "in ISO 8601 the sign goes before the P",
    r"\d ?(-|to) ?\d": "it is a range",
}


@functools.lru_cache(maxsize=256)
def parse_duration(written: str, what: str) -> int:
    """The microseconds in `written`, which may be negative. `what` names it in a refusal."""
    typed = as_typed(written)
    if days_and_time := _NEGATIVE_TIMEDELTA.fullmatch(typed):
        # This is how Python prints a negative timedelta. The sign is the days' alone.
        return parse_duration(days_and_time[2], what) - parse_duration(days_and_time[1], what)
    text = re.sub(r"^(?:in|after|for|@?every) |^[+-] ?| (?:from now|later)$", "", typed.casefold())
    if iso := _ISO_8601.fullmatch(text):
        text = (iso[1].replace("m", "mo") + (iso[2] or "")).replace(",", ".")
    elif not re.match("pt?-", text) and re.search(
        r"\d ?M\b|\dM\d", re.sub(r"(?i:h[a-z]*\W*[\d.]+ ?m|m ?[\d.]+ ?s)", "", typed)
    ):
        raise InvalidInputError(f'{what} cannot be {written!r}: M may mean minutes or months. Write "5m" or "30 days".')
    elif re.fullmatch(NUMBER, text):
        text += "s"
    text = _STOPWATCH.sub(r"\1h \2m \3s", text)

    total, position = Fraction(), 0
    while (part := _PART.match(text, position)) and part[2] in _UNITS and not _RATE.search(text):
        total += Fraction(_WORDS.get(part[1], part[1]).replace(",", "")) * _UNITS[part[2]]
        position = part.end()
    if text and position == len(text):
        return -math.ceil(total) if typed.startswith("-") else math.ceil(total)
    unknown = f": {part[2]!r} is not a unit" if part else ""
    cause = next((f": {cause}" for pattern, cause in _CAUSES.items() if re.search(pattern, text)), unknown)
    raise InvalidInputError(f"{what} cannot be {written!r}{cause}. {HOW}")
