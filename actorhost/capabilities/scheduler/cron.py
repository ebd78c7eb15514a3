"""Cron lines and time zones, as people write them."""

from __future__ import annotations

import functools
import re
import reprlib
import zoneinfo
from collections.abc import Iterator
from datetime import UTC, datetime, timezone, tzinfo

import attrs
from cronsim import CronSim, CronSimError

from actorhost.core.checks import suggest
from actorhost.core.errors import InvalidInputError

_ALIASES = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
    "@MINUTELY": "* * * * *",
}
_LONG_NAMES = re.compile(
    r"\b(JANUARY|FEBRUARY|MARCH|APRIL|JUNE|JULY|AUGUST|SEPT(?:EMBER)?|OCTOBER|NOVEMBER|DECEMBER"
    r"|(?:SUN|MON|TUES|WEDNES|THURS|FRI|SATUR)DAY|TUES|WEDS|THURS?)\b"
)
_MONTHS = ["JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC"]
_WEEKDAYS = ["MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN"]
_SPANS = (7, 12, 31, 24, 60, 60)
"""How many values each field has, from the last to the first."""
_HOW = 'Write five fields (minute, hour, day, month, weekday), as in "30 9 * * MON-FRI", or an alias such as "@daily".'


@attrs.frozen
class Cron:
    """Across a change of the clocks, it keeps Debian cron's rule.

    A line with a fixed hour and minute runs once: at the end of a gap that swallowed its time, and in the first pass
    of a repeated hour. A line whose hour or minute starts with `*`, or that has seconds, follows the clock as it goes.
    """

    line: str
    zone: str

    @classmethod
    def parse(cls, expression: object, tz: object, now: datetime) -> tuple[Cron, datetime]:
        """The line, and its first time after `now`. Finding that is what proves the line sound."""
        if not isinstance(expression, str) or len(expression) > 1000:
            raise InvalidInputError(f"{reprlib.repr(expression)} is not a cron line. {_HOW}")
        cron = cls(_normal_line(expression), _zone_key(tz))
        try:
            first = next(cron.after(now))
        except CronSimError as error:
            raise InvalidInputError(f"{expression!r} is not a cron line: {str(error).lower()}. {_HOW}") from None
        except StopIteration:
            raise InvalidInputError(f"the cron line {expression!r} names no date that exists") from None
        # To cron, "*/90" minutes is each hour, which is never what was meant.
        for field, span in zip(reversed(cron.line.split()), _SPANS, strict=False):
            if any(int(step) > span for step in re.findall(r"/(\d+)", field)):
                raise InvalidInputError(
                    f"in the cron line {expression!r}, the step of {field!r} is more than its field's {span} values. "
                    "For an interval like that, use every()."
                )
        return cron, first

    def after(self, instant: datetime) -> Iterator[datetime]:
        """The times that follow `instant`, strictly increasing, in UTC."""
        zone = UTC if self.zone == "UTC" else zoneinfo.ZoneInfo(self.zone)
        for local in CronSim(self.line, instant.astimezone(zone)):
            # In a repeated hour, cronsim can answer with the past.
            if (time := local.astimezone(UTC)) > instant:
                instant = time
                yield time


@functools.lru_cache(maxsize=256)  # An object says its lines again each time it wakes.
def _normal_line(expression: str) -> str:
    line = expression.upper().replace("?", "*").replace("\N{EN DASH}", "-")
    line = re.sub(r" ?([,/-]) ?", r"\1", " ".join(line.split()))
    line = _ALIASES.get(line) or _ALIASES.get(f"@{line}") or line
    line = _LONG_NAMES.sub(lambda name: name[0][:3], line)
    for names in (_MONTHS, _WEEKDAYS):
        one = "|".join(names)
        line = re.sub(rf"\b({one})-({one})(?:/([1-9]\d?))?(?![\w/#])", functools.partial(_unwrapped, names), line)
    # A range of weekdays that ends on Sunday, such as SAT-SUN.
    rest, _, weekdays = line.rpartition(" ")
    return f"{rest} {re.sub(r'(?<!SUN)(?<!0)-(SUN|0)(?![0-9])', '-7', weekdays)}".strip()


def _unwrapped(names: list[str], span: re.Match[str]) -> str:
    """A range that goes round the end of the week or the year, such as FRI-MON, as a list."""
    first, last = names.index(span[1]), names.index(span[2])
    if first <= last or span[1] == "SUN":
        return span[0]
    return ",".join([*names[first:], *names[: last + 1]][:: int(span[3] or 1)])


def _zone_key(tz: object) -> str:
    if isinstance(tz, timezone) and not tz.utcoffset(None):
        return "UTC"
    name = tz.key if isinstance(tz, zoneinfo.ZoneInfo) else tz
    if not isinstance(name, str):
        kind = "a fixed offset" if isinstance(tz, tzinfo) else reprlib.repr(tz)
        raise InvalidInputError(f'tz must be a zone name such as "Europe/Helsinki", or a ZoneInfo, not {kind}')
    wanted = re.sub(r"\s+", "_", re.sub(r"\s*/\s*", "/", name[:200].strip())).lower()
    if wanted in ("utc", "z"):
        return "UTC"
    if wanted not in _zones():
        cities = [key for lower, key in _zones().items() if lower.endswith(f"/{wanted}")]
        hint = f"Did you mean {cities[0]!r}?" if cities else suggest(name, _zones().values())
        raise InvalidInputError(f'{name[:200]!r} is not a time zone such as "Europe/Helsinki". {hint}')
    return _zones()[wanted]


@functools.cache
def _zones() -> dict[str, str]:
    return {key.lower(): key for key in sorted(zoneinfo.available_timezones()) if key != "localtime"}
