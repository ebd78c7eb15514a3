"""The stored form of a `datetime` or a `time`, with the kind of time zone that it has."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Callable
from datetime import datetime, time, timedelta, timezone, tzinfo
from typing import Any
from zoneinfo import ZoneInfo


def _pydantics(module: Any, offset: timedelta, _: object) -> Any:
    text = datetime(2000, 1, 1, tzinfo=timezone(offset)).isoformat()
    return module.SchemaValidator({"type": "datetime"}).validate_python(text).tzinfo


_KINDS: dict[str, tuple[str, Callable[[Any, timedelta, Any], tzinfo]]] = {
    "named": ("datetime", lambda module, offset, name: timezone(offset, name)),
    "pydantic": ("pydantic_core", _pydantics),
    "pytz": ("pytz", lambda module, offset, state: module.tzinfo.unpickler(*state) if state else module.utc),
    "pytz offset": ("pytz", lambda module, offset, name: module.FixedOffset(offset // timedelta(minutes=1))),
    "dateutil": ("dateutil.tz", lambda module, offset, name: module.gettz(name)),
    "dateutil offset": ("dateutil.tz", lambda module, offset, name: module.tzoffset(name, offset)),
    "dateutil utc": ("dateutil.tz", lambda module, offset, name: module.tzutc()),
    "dateutil local": ("dateutil.tz", lambda module, offset, name: module.tzlocal()),
}
"""For each kind of zone but `ZoneInfo` and a plain offset: its module, and how to make one from offset and name."""


def write_zoned(value: datetime | time) -> list[object]:
    """Raises `ValueError` for a zone that would not come back."""
    zone: Any = value.tzinfo
    if zone is None or (type(zone) is timezone and len(zone.__getinitargs__()) == 1):  # type: ignore[attr-defined]
        return [value.isoformat(), None, value.fold]
    if type(zone) is ZoneInfo and zone.key is not None:
        return [value.isoformat(), zone.key, value.fold]
    parts: list[object] = [value.isoformat(), None, value.fold, *_kind_of(zone)]
    back = read_zoned(type(value), parts)
    if (type(back.tzinfo), back.isoformat(), back.tzname()) != (type(zone), value.isoformat(), value.tzname()):
        raise ValueError(
            f'the time zone of {value!r} would not come back. Convert it: value.astimezone(ZoneInfo("Europe/Paris")).'
        )
    return parts


def _kind_of(zone: Any) -> tuple[str, object]:
    match type(zone).__module__.partition(".")[0], type(zone).__name__:
        case "pydantic_core", _:
            return "pydantic", None
        case "pytz", _:
            return ("pytz", list(zone.__reduce__()[1])) if zone.zone else ("pytz offset", None)
        case "dateutil", "tzfile":
            return "dateutil", getattr(zone, "key", None) or zone._filename.rpartition("zoneinfo/")[2]
        case "dateutil", "tzutc":
            return "dateutil utc", None
        case "dateutil", "tzlocal":
            return "dateutil local", None
        case "dateutil", "tzoffset":
            return "dateutil offset", zone.tzname(None)
    return "named", zone.tzname(None) if type(zone) is timezone else ""


def read_zoned(kind: type[datetime | time], parts: list[Any]) -> datetime | time:
    value = kind.fromisoformat(parts[0]).replace(fold=parts[2])
    if parts[1] is not None:
        return value.replace(tzinfo=ZoneInfo(parts[1]))
    if len(parts) > 3:
        module, make = _KINDS[parts[3]]
        with contextlib.suppress(ImportError):  # A reader that lacks the library still gets the right instant.
            zone = make(importlib.import_module(module), value.utcoffset() or timedelta(), parts[4])
            same_reading = value.replace(tzinfo=zone)
            if isinstance(value, time) or same_reading.utcoffset() == value.utcoffset():
                return same_reading
            return value.astimezone(zone).replace(fold=value.fold)
    return value
