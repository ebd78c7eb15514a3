"""Ordinary JSON as a declared type, for values that a person has written. It reads what `plain_json` writes."""

from __future__ import annotations

import base64
import collections.abc
import contextlib
import json
import pathlib
import reprlib
import types
import typing
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import typing_extensions

from actorhost.core.checks import suggest
from actorhost.core.values.models import is_model, rebuild_scalar, validated
from actorhost.core.values.records import fields_of
from actorhost.core.values.tagged import is_namedtuple, is_record
from actorhost.core.values.typed import rebuild, type_name

_READERS: dict[object, tuple[tuple[type, ...], Callable[[Any], object], str]] = {
    bytes: ((str,), lambda text: base64.b64decode(text, validate=True), "base64"),
    datetime: ((str,), datetime.fromisoformat, "text such as 2030-01-31T09:00:00Z"),
    date: ((str,), date.fromisoformat, "text such as 2030-01-31"),
    time: ((str,), time.fromisoformat, "text such as 09:00"),
    timedelta: ((int, float), lambda seconds: timedelta(seconds=seconds), "a number of seconds"),
    Decimal: ((str, int, float), lambda number: Decimal(str(number)), "a number"),
    UUID: ((str,), UUID, "32 hex digits"),
    pathlib.Path: ((str,), pathlib.Path, "text"),
}
"""For each type that JSON lacks: what stands for it, how that is read, and what an error calls it."""

_COLLECTIONS: dict[object, type] = {
    **{kind: kind for kind in (list, tuple, set, frozenset, collections.deque)},
    **dict.fromkeys((collections.abc.Set, collections.abc.MutableSet), set),
    **dict.fromkeys((collections.abc.Iterable, collections.abc.Collection), list),
    **dict.fromkeys((collections.abc.Sequence, collections.abc.MutableSequence), list),
}


def from_plain_json(value: Any, hint: Any) -> Any:
    """`value` as the type `hint`. One that does not fit raises `TypeError`, or whatever its class's validation does.

    A stored value has tags that tell a time from a text, and a set from a list. Here only the type can.
    """
    kind, parts = typing.get_origin(hint) or hint, typing.get_args(hint)
    if kind is typing.Annotated:
        return from_plain_json(value, parts[0])
    if isinstance(hint, typing.NewType):
        return from_plain_json(value, hint.__supertype__)
    if type(hint).__name__ == "TypeAliasType":  # typing and typing_extensions may each have their own.
        return from_plain_json(value, hint.__value__)
    if kind in (typing.Union, types.UnionType):
        return _as_union(value, hint)
    if kind in _READERS:
        return _as_leaf(value, kind)
    if kind in _COLLECTIONS:
        return _as_collection(value, kind, parts)
    if kind in (dict, collections.abc.Mapping, collections.abc.MutableMapping):
        keys, items = (*parts, Any, Any)[:2]
        return {_as_key(key, keys): from_plain_json(item, items) for key, item in rebuild(value, dict).items()}
    if is_model(kind):
        return validated(kind, {"root": value} if kind.__pydantic_root_model__ else rebuild(value, dict))
    if isinstance(kind, type) and (is_record(kind) or typing_extensions.is_typeddict(kind)):
        return _as_record(value, kind, parts)
    if hasattr(kind, "__get_pydantic_core_schema__"):
        return rebuild_scalar(value, hint)
    return rebuild(value, hint)


def _as_leaf(value: object, kind: type) -> object:
    accepted, read, form = _READERS[kind]
    if type(value) in accepted:
        with contextlib.suppress(ValueError, ArithmeticError):
            return read(value)
    raise TypeError(f"expected {type_name(kind)}, as {form}, got {reprlib.repr(value)}")


def _as_union(value: object, hint: Any) -> object:
    """The value as it is, if its type is a member, and otherwise as the first member that it fits."""
    if type(value) in typing.get_args(hint):
        return value
    problems = []
    for member in typing.get_args(hint):
        if member is not types.NoneType:
            try:
                return from_plain_json(value, member)
            except Exception as error:
                problems.append(str(error))
    raise TypeError("; or ".join(problems))


def _as_collection(value: object, kind: object, parts: tuple[Any, ...]) -> object:
    items = rebuild(value, list)
    if kind is tuple and parts and parts[-1] is not Ellipsis:
        if len(items) != len(parts):
            raise TypeError(f"expected {len(parts)} items, got {len(items)}")
        return tuple(map(from_plain_json, items, parts))
    return _COLLECTIONS[kind](from_plain_json(item, parts[0] if parts else Any) for item in items)


def _as_key(key: str, hint: Any) -> object:
    """JSON's keys are text, so any other is written as its own JSON."""
    try:
        return from_plain_json(key, hint)
    except TypeError:
        with contextlib.suppress(ValueError):
            return from_plain_json(json.loads(key), hint)
        raise


def _as_record(value: object, kind: Any, parts: tuple[Any, ...]) -> object:
    fields = {name: field for name, field in fields_of(kind, parts).items() if field.argument is not None}
    if is_namedtuple(kind) and isinstance(value, list) and len(value) <= len(fields):
        value = dict(zip(fields, value, strict=False))
    if not isinstance(value, dict):
        raise TypeError(f"expected {type_name(kind)}, as a JSON object, got {reprlib.repr(value)}")
    given: dict[Any, object] = {}
    for name, item in value.items():
        if name not in fields:
            raise TypeError(f"{type_name(kind)} has no field {name!r}. {suggest(name, fields)}")
        try:
            given[fields[name].argument] = from_plain_json(item, fields[name].hint)
        except TypeError as error:
            raise TypeError(f"in {type_name(kind)}.{name}, {error}") from error
    if missing := [name for name, field in fields.items() if field.required and name not in value]:
        raise TypeError(f"the field {missing[0]!r} of {type_name(kind)} is missing")
    return kind(**given)
