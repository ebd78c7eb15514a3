"""The callee's side of `actorhost call`, whose sender has none of the program's classes, and so speaks JSON."""

from __future__ import annotations

import contextlib
import enum
import inspect
import json
import reprlib
import shlex
from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import attrs

from actorhost.core.annotations import parameter_type, signature
from actorhost.core.errors import ActorHostError, InvalidInputError, ObjectFailedError, SerializationError
from actorhost.core.ids import ObjectId
from actorhost.core.values import plain_json
from actorhost.core.values.models import is_model
from actorhost.core.values.parsing import from_plain_json
from actorhost.core.values.tagged import is_record, state_of
from actorhost.host.activation.invocation import Invocation, StreamInvocation
from actorhost.host.calling.encoding import Live, StubMaker, decode_arguments
from actorhost.host.calling.message import Answer, Encoded, Message
from actorhost.host.calling.methods import Method, Methods
from actorhost.host.calling.stub import Stub, id_of


class JsonInvocation(StreamInvocation):
    """Runs a method or an async generator. Each argument comes as text, and each result leaves as JSON text.

    The arguments are converted as the message arrives, so that a mistake in them wakes no object.
    """

    def __init__(self, message: Message, answer: Answer, methods: Methods, stubs: StubMaker) -> None:
        arguments = _arguments_for(methods[message.name], *decode_arguments(message.arguments, stubs, None))
        super().__init__(attrs.evolve(message, arguments=Live(arguments)), answer, methods, stubs)

    async def run(self) -> None:
        await (super().run() if self.method.streams else Invocation.run(self))

    def _call(self) -> Any:
        return super()._call() if self.method.streams else self._call_for_text()

    async def _call_for_text(self) -> Encoded:
        """`run` leaves a number or a text as it is, and here those too must be JSON."""
        return self._encode(await super()._call())

    def _encode(self, value: object) -> Encoded:
        try:
            return json.dumps(plain_json(_without_instances(value)))
        except (ValueError, TypeError, RecursionError) as error:
            raise SerializationError(f"{self.method.name}() has run, but what it gave is not JSON: {error}") from error

    def _finish(self) -> None:
        if isinstance(error := self._error, ActorHostError):  # An operator is told only the message of these.
            self._error = ObjectFailedError(f"{type(error).__name__}: {error}")
            self._error.__cause__ = error
        super()._finish()


def _arguments_for(
    method: Method, texts: Sequence[str], named: Mapping[str, str]
) -> tuple[tuple[object, ...], dict[str, object]]:
    whole = signature(method.function)
    try:
        bound = whole.bind(None, *texts, **named)
    except TypeError as error:
        shown = [each.replace(annotation=each.empty) for each in whole.parameters.values()][1:]
        unknown = [name for name in named if name not in whole.parameters]
        advice = f" If {unknown[0]}=... is meant as text, write it as JSON, in two pairs of quotes." if unknown else ""
        raise InvalidInputError(f"{method.name}{inspect.Signature(shown)} cannot take that: {error}.{advice}") from None
    for position, (name, given) in enumerate(bound.arguments.items()):
        hint, what = parameter_type(method.function, name), f"the argument {name!r} of {method.name}()"
        if isinstance(given, tuple):  # A decorator's *args may hold the place of self too.
            bound.arguments[name] = tuple(text if text is None else _parse(text, hint, what) for text in given)
        elif isinstance(given, dict):
            bound.arguments[name] = {key: _parse(text, hint, what) for key, text in given.items()}
        elif position:
            bound.arguments[name] = _parse(given, hint, what)
    return bound.args[1:], bound.kwargs


def _parse(text: str, hint: Any, what: str) -> object:
    """Read `text` as JSON. Failing that, a parameter that is declared as text, a date or the like takes it bare."""
    text = text.lstrip("\N{BYTE ORDER MARK}")
    is_declared = hint not in (Any, object) and not isinstance(hint, TypeVar)
    try:
        value = json.loads(text)
    except (ValueError, RecursionError) as error:
        if is_declared and not text.lstrip().startswith(("{", "[")):
            return _convert(text, hint, what)
        quoted = shlex.quote(json.dumps(text if len(text) <= 40 else "text", ensure_ascii=False))
        problem = InvalidInputError(
            f"{what} is not JSON: {reprlib.repr(text)} ({error}). "
            f"""In a shell, write text as {quoted}, and an object as '{{"a": 1}}'."""
        )
    else:
        try:
            return _convert(value, hint, what)
        except InvalidInputError as error:
            problem = error
    if is_declared:
        with contextlib.suppress(InvalidInputError):
            return _convert(text, hint, what)
    raise problem


def _convert(value: object, hint: Any, what: str) -> object:
    try:
        return from_plain_json(value, hint)
    except Exception as error:  # A class's own validation may raise anything.
        raise InvalidInputError(f"{what} does not fit: {' '.join(str(error).split())}") from None


def _without_instances(value: Any) -> Any:
    """With each record as its fields, each enum as its value and each stub as its id, as `plain_json` needs it."""
    kind: Any = type(value)
    if isinstance(value, Stub | ObjectId):
        return str(id_of(value))
    if isinstance(value, enum.Enum):
        return _without_instances(value.value)
    if is_model(kind):  # Its own dump leaves out private attributes and excluded fields.
        return _without_instances(value.model_dump())
    if is_record(kind):
        return _without_instances(state_of(value))
    if isinstance(value, Mapping):
        return {_key(key): _without_instances(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque):
        return [_without_instances(item) for item in value]
    return bytes(value) if isinstance(value, bytearray) else value


def _key(key: object) -> str:
    plain = plain_json(_without_instances(key))
    return plain if isinstance(plain, str) else json.dumps(plain)
