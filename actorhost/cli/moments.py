"""A past time, as people type one."""

from __future__ import annotations

import re
from datetime import UTC, datetime, timedelta

from actorhost.core.errors import InvalidInputError
from actorhost.core.times import Instant, duration_us

_HOW = 'Write 2030-01-31T09:30:00Z, "2030-01-31 10:30+01:00" or "10 minutes ago".'


def parse_moment(text: str) -> Instant:
    """A time with no zone is taken only where local time is UTC, since it could mean either."""
    text = text.strip()
    if ago := re.fullmatch(r"(.+?)\s+ago", text, re.IGNORECASE):
        return -timedelta(microseconds=duration_us(ago[1], "the time before `ago`"))
    if text.lower() == "now":
        return timedelta(0)
    try:
        written = re.sub(r"\s+(?=[+-])", "", re.sub(r"\s*(UTC|GMT|Z)$", "Z", text.upper()))
        local = (moment := datetime.fromisoformat(written)).astimezone()
    except (ValueError, OverflowError):
        raise InvalidInputError(f"{text!r} is not a time. {_HOW}") from None
    if not re.search(r"\d[T ]\d", written):
        raise InvalidInputError(f"{text!r} has no time of day. {_HOW}")
    if moment.tzinfo is not None:
        return moment
    if local.utcoffset():
        raise InvalidInputError(
            f"{text!r} needs a time zone. Write {local.isoformat()} for local time, or {moment.isoformat()}Z for UTC."
        )
    return moment.replace(tzinfo=UTC)
