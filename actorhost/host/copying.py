"""Copies arguments and results, so that a caller and an object share nothing mutable."""

import pickle
from contextvars import ContextVar
from typing import Any, TypeVar

from actorhost.core.errors import SerializationError

T = TypeVar("T")

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})

_passed_whole: ContextVar[list[object]] = ContextVar("actorhost.passed_whole")


def copy_value(value: T, what: str) -> T:
    if type(value) in IMMUTABLE:
        return value
    token = _passed_whole.set([])
    try:
        copied: T = pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
    except Exception as error:
        raise SerializationError(f"{what} cannot be copied, as values that cross a call are: {error}") from error
    finally:
        _passed_whole.reset(token)
    return copied


def pass_whole(value: object) -> tuple[Any, ...]:
    """A `__reduce__` for something immutable that crosses a call as itself, and cannot be pickled otherwise."""
    values = _passed_whole.get(None)
    if values is None:
        raise SerializationError(f"{value!r} only works within its host. Keep str(host.id_of(stub)) instead.")
    values.append(value)
    return _fetch, (len(values) - 1,)


def _fetch(position: int) -> object:
    return _passed_whole.get()[position]
