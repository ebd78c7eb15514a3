"""`step.run`: the parent's side of a child run."""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.requests import START
from actorhost.capabilities.tasks.steps.request import Request
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.runs import INPUT, RESULT
from actorhost.core import json_text
from actorhost.core.annotations import input_type, result_type, signature
from actorhost.core.checks import check_name
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.times import id_prefix
from actorhost.host.calling.stub import class_of, id_of
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.protocol import Purpose
from actorhost.lifecycle.registry import Registry


@attrs.frozen
class Definition:
    """A child's handler, as far as its parent can know it."""

    name: str | None
    """What it is registered as. An object that is no `Agent` only says so once it wakes, and is sent the function's."""
    function: Callable[..., object] | None = None
    takes_self: bool = False

    def encode_input(self, input: object) -> str:
        if self.function is None:
            return INPUT.encode_untyped(input)
        return INPUT.encode(input, input_type(self.function, self.takes_self))

    def decode_result(self, text: str) -> Any:
        return RESULT.decode_for(text, lambda: Any if self.function is None else result_type(self.function))


def own_definition(reference: Any, registry: Registry) -> Definition:
    """`Class.method` means the same as `self.method`."""
    bound = [each for each in registry.functions.values() if inspect.ismethod(each) and each.__func__ is reference]
    name = registry.name_of(bound[0] if bound else reference)
    return Definition(name, registry.functions[name])


def definition_on(reference: Any, on: object) -> Definition:
    if (cls := class_of(on)) is None:
        raise InvalidInputError(f"on= takes a stub, as from ctx.get(cls, name), not {reprlib.repr(on)}")
    if isinstance(reference, str):
        name, tasks = check_name(reference, "the name of a task"), _tasks_of(cls)
        return _method(cls, name, tasks[name]) if name in tasks else Definition(name)
    function = getattr(reference, "__func__", reference)
    if not inspect.isfunction(function):
        raise InvalidInputError(f"a child's definition is a task, such as {cls.__name__}.method, not {reference!r}")
    # A local class or function may hold an object, and must not be kept alive by a cache.
    find = _find_method if "<locals>" in cls.__qualname__ + function.__code__.co_qualname else _cached_method
    if (method := find(cls, function)) is not None:
        return method
    if inspect.ismethod(reference) or next(iter(signature(function).parameters), None) == "self":
        raise InvalidInputError(f"{function.__qualname__} is no method of {cls.__name__}, the class of {id_of(on)!r}")
    return Definition(None, function)


def _method(cls: type, name: str | None, attribute: str) -> Definition:
    return Definition(name, getattr(cls, attribute), inspect.isfunction(_as_defined(cls, attribute)[0]))


def _find_method(cls: type, function: Callable[..., object]) -> Definition | None:
    """None unless the class or one of its bases defines the function."""
    defined = _as_defined(cls, attribute := function.__name__)
    if not any(each is function or inspect.unwrap(each) is inspect.unwrap(function) for each in defined):
        return None
    names = [name for name, marked in _tasks_of(cls).items() if marked == attribute]
    return _method(cls, names[0] if len(names) == 1 else None, attribute)


_cached_method = functools.lru_cache(maxsize=1024)(_find_method)


def _as_defined(cls: type, attribute: str) -> list[Any]:
    """What the class and each of its bases have under a name, the nearest first."""
    return [vars(base)[attribute] for base in cls.__mro__ if attribute in vars(base)]


def _tasks_of(cls: type) -> Mapping[str, str]:
    """The names of the methods that are marked with `@task`, by the names of their tasks."""
    return getattr(cls, "__tasks__", {})


def child_request(
    attempt: Attempt, step: str, definition: Definition, input: object, on: ObjectId, *, wait: bool
) -> Request:
    """The child's id follows from its step, so a parent that sends it again finds the same run.

    It begins with the millisecond of its parent, so that the children of one commit share a page of their index.
    """
    run_id = f"child_{id_prefix(attempt.run.created_at)}{attempt.idempotency_key(step)[:16]}"

    def send(outbox: Outbox, tag: str, again: bool) -> None:
        arguments = {
            "run_id": run_id,
            "definition": definition.name,
            "function": getattr(definition.function, "__name__", None),
            "input": definition.encode_input(input),
            "parent": Link(attempt.services.id, run_id=attempt.run.run_id, tag=tag if wait else None).to_json(),
            "retain": bool(attempt.run.retain),
            "again": again,
        }
        outbox.add(Purpose.COMMAND, on, START, json_text.dumps(arguments), tag=tag)

    return Request(Link(on, run_id=run_id), send)
