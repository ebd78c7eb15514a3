"""The form in which values cross a call, so that a caller and an object share nothing mutable.

The sender encodes and the receiver decodes, within one process as between two.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, Protocol

import attrs

from actorhost.core.errors import SerializationError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.message import Encoded, Source

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})
"""Values of these types are their own encoding."""


class StubMaker(Protocol):
    """A host's or a client's way to the objects. Stubs travel as ids, and the receiver's own makes them again."""

    location: str | None

    def stub(self, id: ObjectId, owner: Caller | None) -> object: ...


@attrs.define
class Pickled:
    data: bytes
    what: str
    """What an error calls it."""
    others: list[StubMaker]
    """Any other hosts of this process, whose stubs are in it."""


@attrs.define
class Live:
    """Something of the host's own making that stays in its process, such as a request or a socket. It is not copied."""

    value: Any
    source: Source | None = None
    """Stands for it, if the message goes to another process."""


def source_of(arguments: Encoded) -> Source:
    assert isinstance(arguments, Live) and arguments.source is not None
    return arguments.source


_encoding: ContextVar[tuple[StubMaker, list[StubMaker]]] = ContextVar("actorhost.encoding")
_decoding: ContextVar[tuple[StubMaker, list[StubMaker], Caller | None]] = ContextVar("actorhost.decoding")


def encode(value: object, stubs: StubMaker, what: str) -> Encoded:
    if type(value) in IMMUTABLE:
        return value
    others: list[StubMaker] = []
    token = _encoding.set((stubs, others))
    try:
        return Pickled(pickle.dumps(value, pickle.HIGHEST_PROTOCOL), what, others)
    except Exception as error:
        raise _uncopyable(what, error) from error
    finally:
        _encoding.reset(token)


def decode(encoded: Encoded, stubs: StubMaker, receiver: Caller | None) -> Any:
    """The stubs in the value belong to `receiver`."""
    if type(encoded) is not Pickled:
        return encoded.value if type(encoded) is Live else encoded
    token = _decoding.set((stubs, encoded.others, receiver))
    try:
        return pickle.loads(encoded.data)
    except Exception as error:
        raise _uncopyable(encoded.what, error) from error
    finally:
        _decoding.reset(token)


def encode_arguments(args: tuple[object, ...], kwargs: dict[str, object], stubs: StubMaker, name: str) -> Encoded:
    if kwargs or (args and not IMMUTABLE.issuperset(map(type, args))):
        return encode((args, kwargs), stubs, f"the arguments of {name}()")
    return args


def decode_arguments(
    encoded: Encoded, stubs: StubMaker, receiver: Caller | None
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if type(encoded) is tuple:
        return encoded, {}
    arguments: tuple[tuple[Any, ...], dict[str, Any]] = decode(encoded, stubs, receiver)
    return arguments


def reduce_stub(id: ObjectId, stubs: StubMaker) -> tuple[Callable[..., object], tuple[object, ...]]:
    """A stub's `__reduce__`, which works only within `encode`."""
    if (encoding := _encoding.get(None)) is None:
        raise SerializationError(f"the stub of {id!r} only works within its host. Keep str(host.id_of(stub)) instead.")
    own, others = encoding
    if stubs is own or (stubs.location is not None and stubs.location == own.location):
        return _make_stub, (id, None)
    others.append(stubs)
    return _make_stub, (id, len(others) - 1)


def _make_stub(id: ObjectId, other: int | None) -> object:
    own, others, receiver = _decoding.get()
    return (own if other is None else others[other]).stub(id, receiver)


def _uncopyable(what: str, error: Exception) -> SerializationError:
    return SerializationError(f"{what} cannot be copied, as values that cross a call are: {error}")
