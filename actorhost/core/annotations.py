"""Finds the type that a stored value is to be rebuilt as, in the signature of the function that takes or gives it."""

import functools
import inspect
import types
import typing
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any

import trio


def input_type(function: Callable[..., object]) -> Any:
    """The annotation of the first parameter that is left for the caller to fill."""
    if inspect.ismethod(function):
        return _parameter(function.__func__, 1)
    if isinstance(function, functools.partial) and inspect.ismethod(function.func):
        return _parameter(function.func.__func__, 1 + len(function.args))
    if isinstance(function, functools.partial):
        return _parameter(function.func, len(function.args))
    return _parameter(function, 0)


def result_type(function: Callable[..., object], args: Sequence[object] = ()) -> Any:
    """The annotation of what `function(*args)` gives, once awaited."""
    if isinstance(function, functools.partial):
        return result_type(function.func, (*function.args, *args))
    if function is trio.to_thread.run_sync and args and callable(args[0]):
        return result_type(args[0], args[1:])
    if isinstance(function, type):
        return function
    hint = _resolve(function, "return")
    if typing.get_origin(hint) in (Awaitable, Coroutine):
        hint = (Any, *typing.get_args(hint))[-1]
    if hint is typing.Self and inspect.ismethod(function):
        return function.__self__ if isinstance(function.__self__, type) else type(function.__self__)
    return hint


def _parameter(function: Callable[..., object], position: int) -> Any:
    # Methods are asked about on every wake. A local function may hold an object, and must not be kept alive by a cache.
    shared = inspect.isfunction(function) and "<locals>" not in function.__code__.co_qualname
    return (_cached_parameter if shared else _find_parameter)(function, position)


def _find_parameter(function: Callable[..., object], position: int) -> Any:
    try:
        return _resolve(function, list(inspect.signature(function).parameters)[position])
    except (ValueError, IndexError):
        return Any


_cached_parameter = functools.lru_cache(maxsize=1024)(_find_parameter)


def _resolve(function: Callable[..., object], name: str) -> Any:
    """One annotation, evaluated alone: the others may name types that exist only for a type checker."""
    target = inspect.unwrap(function if inspect.isroutine(function) else type(function).__call__)
    try:
        one = types.SimpleNamespace(__annotations__={name: target.__annotations__[name]})
        return typing.get_type_hints(one, getattr(target, "__globals__", {}))[name]
    except Exception:  # An annotation can be any text at all.
        return Any
