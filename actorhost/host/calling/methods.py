"""Which attributes of a class a stub can reach."""

from __future__ import annotations

import contextlib
import dis
import inspect
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol, TypedDict

import attrs

from actorhost.core.checks import suggest
from actorhost.core.errors import UnknownMethodError

_CONTEXT_MANAGER_CODE = contextlib.asynccontextmanager(aiter).__code__
"""Shared by all functions that this decorator makes, which otherwise pass for async generators."""


class Addressable(Protocol):
    """What stubs need of a class of objects. `DurableObject` has it."""

    __namespace__: ClassVar[str]
    __unreachable__: ClassVar[Mapping[str, str]]


@attrs.frozen
class Method:
    name: str
    function: Callable[..., Any]
    streams: bool
    """It is an async generator."""
    instant: bool
    """It has no await, so it can never suspend, and needs no task of its own."""


class Outline(TypedDict):
    """What a process that lacks a class is told of it."""

    methods: dict[str, bool]
    """Whether each is an async generator."""
    protocols: list[str]
    """Those of "http" and "websocket" that the network can reach it by."""


class Methods(dict[str, Method]):
    """The methods that stubs can call on one class, by name. Any other name raises `UnknownMethodError`."""

    def __init__(self, cls: type[Addressable]) -> None:
        self.cls = cls
        self.hooks: Mapping[str, Method] = _Hooks(cls)
        """Those that only the host calls."""

    def __missing__(self, name: str) -> Method:
        if (reason := _objection(self.cls, name)) is not None:
            raise refuse(self.cls, name, reason)
        function = getattr(self.cls, name)
        return self.setdefault(name, Method(name, function, is_generator(function), never_suspends(function)))


class _Hooks(dict[str, Method]):
    def __init__(self, cls: type[Addressable]) -> None:
        self._cls = cls

    def __missing__(self, name: str) -> Method:
        function = getattr(self._cls, name)
        return self.setdefault(name, Method(name, function, streams=False, instant=never_suspends(function)))


def refuse(cls: type, name: str, reason: str) -> UnknownMethodError:
    return UnknownMethodError(f"{cls.__name__}.{name} cannot be called through a stub: {reason}")


def reachable_names(cls: type[Addressable]) -> list[str]:
    return [name for name in dir(cls) if hasattr(cls, name) and _objection(cls, name) is None]


def _objection(cls: type[Addressable], name: str) -> str | None:
    if name.startswith("_"):
        return "it is private."
    if name in cls.__unreachable__:
        return cls.__unreachable__[name]
    if not hasattr(cls, name):
        return f"there is no such method, and a stub reaches no attribute. {suggest(name, reachable_names(cls))}"
    found = inspect.getattr_static(cls, name)
    if isinstance(found, staticmethod | classmethod):
        return "it is a static or class method. Call it on the class."
    if not inspect.isfunction(found):
        return "it is an attribute. Return it from an `async def` method."
    if found.__code__ is _CONTEXT_MANAGER_CODE:
        return "it is a context manager. Use it inside an `async def` method."
    if not _is_async(_first_async(found)):
        return "it is a plain `def`. Make it `async def`."
    return None


def is_generator(function: Callable[..., object]) -> bool:
    return inspect.isasyncgenfunction(_first_async(function))


def _is_async(function: Callable[..., object]) -> bool:
    return inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function)


def _first_async(function: Callable[..., object]) -> Any:
    """Look through decorators that are plain functions."""
    return inspect.unwrap(function, stop=_is_async)


def never_suspends(function: Callable[..., object]) -> bool:
    if not inspect.isfunction(function):
        return False
    code = function.__code__
    yields = any(instruction.opname == "YIELD_VALUE" for instruction in dis.get_instructions(code))
    return bool(code.co_flags & inspect.CO_COROUTINE) and not yields
