"""A call of a stub's method as stored values. The method's annotations say what to rebuild them as."""

from __future__ import annotations

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs

from actorhost.core.annotations import parameter_type, result_type, signature
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.values import Codec
from actorhost.host.calling.methods import Method
from actorhost.host.calling.stub import addressee
from actorhost.host.messaging.protocol import pack_arguments, unpack_arguments

_ARGUMENT = Codec("an argument", "the annotation of the method's parameter")
_RESULT = Codec("the method's result", "its return annotation")


@attrs.frozen
class StoredCall:
    to: ObjectId
    method: Method
    arguments: str

    def decode_result(self, text: str) -> Any:
        return _RESULT.decode_for(text, lambda: result_type(self.method.function))


def is_stub_method(fn: object) -> bool:
    return addressee(fn.func if isinstance(fn, functools.partial) else fn) is not None


def store_call(fn: object, args: Sequence[object], location: object, what: str) -> StoredCall:
    """`fn` is a stub's method, or a `functools.partial` of one. `what` names the function that it was given to."""
    named: Mapping[str, object] = {}
    if isinstance(fn, functools.partial):
        args, named, fn = (*fn.args, *args), fn.keywords, fn.func
    if (found := addressee(fn)) is None:
        if inspect.iscoroutine(fn):  # The stub has sent it already.
            fn.close()
            raise InvalidInputError(f"{what} takes a method and its arguments: stub.method, 1, not stub.method(1)")
        raise InvalidInputError(
            f"{what} takes a stub's method, as in ctx.get(cls, name).method, not {reprlib.repr(fn)}"
        )
    client, to, method = found
    if client is not location:
        raise InvalidInputError(f"{what} reaches only the objects of its own host, and {to!r} is of another")
    if method.streams:
        raise InvalidInputError(f"{what} cannot call {method.name}(), which is a generator")
    hints, named_hints = _hints(method.function, len(args), tuple(named))
    texts = list(map(_ARGUMENT.encode, args, hints))
    named_texts = dict(zip(named, map(_ARGUMENT.encode, named.values(), named_hints), strict=True))
    return StoredCall(to, method, pack_arguments(texts, named_texts))


def load_arguments(method: Method, text: str) -> tuple[list[object], dict[str, object]]:
    texts, named = unpack_arguments(text)
    hints, named_hints = _hints(method.function, len(texts), tuple(named))
    values = map(_ARGUMENT.decode, named.values(), named_hints)
    return list(map(_ARGUMENT.decode, texts, hints)), dict(zip(named, values, strict=True))


def store_result(method: Method, result: object) -> str:
    return _RESULT.encode_for(result, lambda: result_type(method.function))


@functools.lru_cache(maxsize=1024)
def _hints(function: Callable[..., object], count: int, names: tuple[str, ...]) -> tuple[list[Any], list[Any]]:
    """The annotations for `count` arguments by position, and for some by name."""
    try:
        bound = signature(function).bind(*range(-1, count), **{name: name for name in names})
    except TypeError as error:
        raise InvalidInputError(f"{function.__qualname__}() cannot take those arguments: {error}") from None
    hints = {
        place: parameter_type(function, parameter)
        for parameter, given in bound.arguments.items()
        for place in (given if isinstance(given, tuple | dict) else [given])
    }
    return [hints[place] for place in range(count)], [hints[name] for name in names]
