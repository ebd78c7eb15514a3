"""The JSON form of a stored value.

What JSON lacks is written `{"$": tag, "v": ...}`. An instance of a user's class also carries its class's name. That
name only picks among the members of a union: the type that is rebuilt always comes from the reader.
"""

from __future__ import annotations

import base64
import dataclasses
import enum
import json
import math
import os
import reprlib
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import attrs

MAX_DEPTH = 100

_TAG = "$"
_INSTANCE_MARK = '{"$":"instance",'
dumps = json.JSONEncoder(ensure_ascii=False, check_circular=False, separators=(",", ":")).encode


def has_instances(text: str) -> bool:
    return _TAG in text and _INSTANCE_MARK in text  # One character is found many times faster.


# Values to JSON


class TooLarge(Exception):
    pass


def _write_zoned(value: datetime | time) -> list[object]:
    return [value.isoformat(), value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None, value.fold]


def _read_zoned(kind: type[datetime | time], parts: list[Any]) -> datetime | time:
    value = kind.fromisoformat(parts[0]).replace(fold=parts[2])
    return value if parts[1] is None else value.replace(tzinfo=ZoneInfo(parts[1]))


LEAVES: dict[type, tuple[Callable[[Any], object], Callable[[Any], object]]] = {
    bytes: (lambda value: base64.b64encode(value).decode(), base64.b64decode),
    float: (repr, float),
    datetime: (_write_zoned, lambda parts: _read_zoned(datetime, parts)),
    date: (date.isoformat, date.fromisoformat),
    time: (_write_zoned, lambda parts: _read_zoned(time, parts)),
    timedelta: (lambda value: [value.days, value.seconds, value.microseconds], lambda parts: timedelta(*parts)),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
}
_STAND_INS: dict[type, type] = {
    **{kind: kind for kind in (str, int, *LEAVES, tuple)},
    os.PathLike: str,
    bytearray: bytes,
    memoryview: bytes,
    Mapping: dict,
    set: set,
    Iterable: list,
}


class Met:
    """The instances in a value: those that are inside no other, and the classes of all of them by name."""

    __slots__ = ("classes", "outermost")

    def __init__(self) -> None:
        self.outermost: list[object] = []
        self.classes: dict[str, type] = {}


class Flattener:
    """Turns a value into what `json` can write, and gives up as soon as it is sure to be too large."""

    __slots__ = ("_budget", "_inside", "_met")

    def __init__(self, budget: int, met: Met | None) -> None:
        self._budget = budget
        self._met = met
        self._inside = False

    def flatten(self, value: Any, depth: int) -> object:
        kind = type(value)
        if kind is str or kind is bytes:
            self._budget -= len(value) + 1
        else:
            self._budget -= (value.bit_length() >> 2) + 1 if kind is int else 1
        if self._budget < 0:
            raise TooLarge
        if kind is str or kind is int or kind is bool or value is None or (kind is float and math.isfinite(value)):
            return value
        if kind in LEAVES:
            written = LEAVES[kind][0](value)
            return {_TAG: kind.__name__, "v": self.flatten(written, depth) if kind is Decimal else written}
        depth += 1
        if depth > MAX_DEPTH:
            raise ValueError(f"it contains itself, or is nested more than {MAX_DEPTH} deep")
        flatten = self.flatten
        if kind is list:
            return [flatten(item, depth) for item in value]
        if kind is dict:
            if _TAG not in value and all(type(key) is str for key in value):
                self._budget -= sum(map(len, value))
                return {key: flatten(item, depth) for key, item in value.items()}
            return {_TAG: "dict", "v": [[flatten(key, depth), flatten(item, depth)] for key, item in value.items()]}
        if kind is tuple:
            return {_TAG: "tuple", "v": [flatten(item, depth) for item in value]}
        if kind is set or kind is frozenset:
            return {_TAG: kind.__name__, "v": sorted((flatten(item, depth) for item in value), key=dumps)}

        inside, self._inside = self._inside, True
        state = flatten(state_of(value), depth - 1)
        self._inside = inside
        if self._met is not None:
            self._met.classes[kind.__qualname__] = kind
            if not inside:
                self._met.outermost.append(value)
        return {_TAG: "instance", "class": kind.__qualname__, "v": state}


def is_model(kind: object) -> bool:
    return isinstance(kind, type) and hasattr(kind, "__pydantic_validator__") and hasattr(kind, "model_fields")


def is_namedtuple(kind: object) -> bool:
    return isinstance(kind, type) and issubclass(kind, tuple) and hasattr(kind, "_fields")


def state_of(value: Any) -> object:
    """What is stored of an instance. Anything that cannot be stored raises `ValueError`."""
    kind = type(value)
    names: Iterable[str]
    if isinstance(value, enum.Enum):
        return value.value
    if is_model(kind):
        return {**dict(iter(value)), **(value.__pydantic_private__ or {})}
    if attrs.has(kind):
        names = (field.name for field in attrs.fields(kind))
    elif dataclasses.is_dataclass(kind):
        names = (field.name for field in dataclasses.fields(kind))
    elif is_namedtuple(kind):
        names = value._fields
    else:
        base = next((plain for like, plain in _STAND_INS.items() if isinstance(value, like)), None)
        fix = f"a plain {base.__name__}" if base else "plain JSON values, an attrs class or a dataclass"
        raise ValueError(f"{reprlib.repr(value)} is of type {kind.__qualname__}. Convert it to {fix}.")
    return {name: getattr(value, name) for name in names}


# JSON to values


@attrs.frozen(eq=False, repr=False)
class Instance:
    """An instance that has been read, and waits for its type."""

    class_name: str
    state: Any

    def __repr__(self) -> str:
        return f"<{self.class_name}>"


class _Fields(dict[str, Any]):
    """The fields of an instance read with no type, where it stands in a set or as a key."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


def hashable(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(hashable, value))
    return _Fields(value) if type(value) is dict else value


_READERS: dict[str, Callable[[Any], object]] = {
    **{kind.__name__: read for kind, (_, read) in LEAVES.items()},
    "tuple": tuple,
    "set": lambda items: set(map(hashable, items)),
    "frozenset": lambda items: frozenset(map(hashable, items)),
    "dict": lambda pairs: {hashable(key): item for key, item in pairs},
    "instance": lambda state: state,
}


def _untag(node: dict[str, Any]) -> object:
    return _READERS[node[_TAG]](node["v"]) if _TAG in node else node


def sort_pairs(node: dict[str, Any]) -> object:
    """An `object_hook` that puts the keys of every dict in order."""
    if node.get(_TAG) == "dict":
        node["v"].sort(key=dumps)
    return dict(sorted(node.items()))


def _untag_keeping_instances(node: dict[str, Any]) -> object:
    return Instance(node["class"], node["v"]) if node.get(_TAG) == "instance" else _untag(node)


def loads_untyped(text: str) -> Any:
    if text == "null":
        return None
    return (_untyped_decoder if _TAG in text else _plain_decoder).raw_decode(text)[0]


_plain_decoder = json.JSONDecoder()
_untyped_decoder = json.JSONDecoder(object_hook=_untag)
typed_decoder = json.JSONDecoder(object_hook=_untag_keeping_instances)
