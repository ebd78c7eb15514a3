"""The form in which an exception crosses a call, with its type, attributes, traceback and causes.

Pickling an exception would call its `__init__` with its `args`, which many classes do not allow, and would drop its
traceback and its causes. So it is taken apart, and put together again around `__init__`.
"""

from __future__ import annotations

import contextlib
import pickle
import traceback
import types
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs

from actorhost.core.errors import MAX_RECORDED_CHARACTERS, SerializationError, message_of
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.encoding import Pickled, StubMaker, decode, encode
from actorhost.host.calling.message import Encoded

_BASE_FIELDS = ("__cause__", "__context__", "__suppress_context__", "__traceback__")

_Place: TypeAlias = tuple[str, str, str | None, int]
"""The file, function, module and line of one frame."""


@attrs.frozen
class _Link:
    """Stands for another exception of the same encoding."""

    position: int


@attrs.frozen
class _Part:
    """A value in an exception, which must arrive whatever it holds.

    One that cannot be copied, such as a socket, is passed as it is. Between processes, its `repr` takes its
    place, and a class that cannot be imported is replaced by its nearest base that can.
    """

    original: Any
    pickled: Pickled | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        if isinstance(self.original, types.TracebackType):
            return _rebuild_traceback, (_places(self.original),)
        if isinstance(self.original, type) and self.pickled is None:
            return _Part, (next(filter(_can_pickle, self.original.__mro__)),)
        return _Part, (_text_of(self.original), self.pickled)


@attrs.frozen
class _Summary:
    """Becomes a text on its way to another process. Within one, no time is spent on that."""

    error: BaseException

    def __reduce__(self) -> tuple[Any, ...]:
        kind = type(self.error)
        return str, (f"{kind.__module__}.{kind.__qualname__}: {message_of(self.error)[:MAX_RECORDED_CHARACTERS]}",)


def _text_of(value: object) -> str:
    """It may be the exception's whole message, such as a dict of details with one connection in it."""
    try:
        return repr(value)[:MAX_RECORDED_CHARACTERS]
    except Exception:
        return object.__repr__(value)


def _places(frames: types.TracebackType) -> list[_Place]:
    """A flat list, because a traceback can be longer than pickle can nest."""
    return [
        (frame.f_code.co_filename, frame.f_code.co_name, frame.f_globals.get("__name__"), line or 0)
        for frame, line in traceback.walk_tb(frames)
    ]


def _rebuild_traceback(places: list[_Place]) -> _Part:
    import tblib  # Only a message from another process needs it.

    frames = None
    for file, function, module, line in reversed(places):
        code = types.SimpleNamespace(co_filename=file, co_name=function)
        frame = types.SimpleNamespace(f_code=code, f_globals={"__name__": module, "__file__": file}, f_lineno=line)
        frames = types.SimpleNamespace(tb_frame=frame, tb_lineno=line, tb_next=frames)
    return _Part(tblib.Traceback(frames).as_traceback())


def _can_pickle(cls: type) -> bool:
    try:
        return bool(pickle.dumps(cls))
    except (pickle.PicklingError, AttributeError):
        return False


@attrs.define
class _Record:
    """One exception. Each of its values is as `_Encoder.part` gives it."""

    summary: object
    """Its class and its message, for a process that cannot load that class."""
    kind: object = None
    whole: object = None
    """In place of all else but `fields`, for an extension type whose state only its own pickling knows."""
    new_arguments: tuple[object, ...] = ()
    fields: dict[str, object] = attrs.field(factory=dict)
    """Those that `BaseException` defines."""
    slots: list[tuple[str, object]] = attrs.field(factory=list)
    attributes: dict[str, object] = attrs.field(factory=dict)


def encode_error(error: BaseException, stubs: StubMaker) -> Encoded:
    encoder = _Encoder(stubs)
    encoder.part(error)
    # In a loop, because a chain of causes can be longer than the stack is deep.
    return [encoder.record(each) for each in encoder.found]


def decode_error(encoded: Encoded, stubs: StubMaker, receiver: Caller | None) -> Exception:
    assert isinstance(encoded, list)
    decoder = _Decoder(encoded, lambda pickled: decode(pickled, stubs, receiver))
    try:
        for position in range(len(encoded)):
            decoder.fill(position)
    except Exception as failure:
        unreadable = SerializationError(f"the exception that the call raised cannot be rebuilt: {failure!r}")
        unreadable.__cause__ = failure
        return unreadable
    error: Exception = decoder.blank(0)
    return error


class _Encoder:
    def __init__(self, stubs: StubMaker) -> None:
        self.found: list[BaseException] = []
        self._stubs = stubs
        self._positions: dict[int, int] = {}

    def part(self, value: Any) -> object:
        if isinstance(value, BaseException):
            if id(value) not in self._positions:
                self._positions[id(value)] = len(self.found)
                self.found.append(value)
            return _Link(self._positions[id(value)])
        if type(value) in (list, tuple) and any(isinstance(item, BaseException) for item in value):
            return type(value)(map(self.part, value))
        return self._copy_if_possible(value)

    def _copy_if_possible(self, value: object) -> object:
        try:
            encoded = encode(value, self._stubs, "a part of an exception")
        except SerializationError:
            return _Part(value)
        return _Part(value, encoded) if isinstance(encoded, Pickled) else encoded

    def record(self, error: BaseException) -> _Record:
        fields = {name: self.part(vars(BaseException)[name].__get__(error)) for name in _BASE_FIELDS}
        record = _Record(_Summary(error), fields=fields)
        if isinstance(error, BaseExceptionGroup):
            record.new_arguments = error.message, list(map(self.part, error.exceptions))
        elif _new(type(error), ()) is None:
            record.whole = self._copy_if_possible(error)
            return record
        else:
            record.fields["args"] = tuple(map(self.part, error.args))
        record.kind = self._copy_if_possible(type(error))
        record.attributes = {name: self.part(value) for name, value in vars(error).items()}
        for name, (base, slot) in _slots(type(error)).items():
            with contextlib.suppress(AttributeError):  # It is unset.
                # A built-in field reads as None while unset, and shows in the message once set.
                if (value := slot.__get__(error)) is not None or base.__module__ != "builtins":
                    record.slots.append((name, self.part(value)))
        return record


class _Decoder:
    def __init__(self, records: list[_Record], decode: Callable[[Pickled], object]) -> None:
        self._records = records
        self._decode = decode
        self._made: dict[int, Any] = {}

    def blank(self, position: int) -> Any:
        """The exception at a position, which may have yet to be filled in."""
        if position not in self._made:
            record = self._records[position]
            try:
                if record.whole is not None:
                    whole = self._required(record.whole)
                    self._made[position] = whole if isinstance(whole, BaseException) else Exception(record.summary)
                else:
                    self._made[position] = _new(self._required(record.kind), self._part(record.new_arguments))
            except SerializationError as error:
                self._made[position] = SerializationError(
                    f"{record.summary} (This process cannot rebuild that exception: {error.__cause__})"
                )
                self._records[position] = _Record(None, fields={name: record.fields[name] for name in _BASE_FIELDS})
        return self._made[position]

    def fill(self, position: int) -> None:
        error, record = self.blank(position), self._records[position]
        for name, value in record.fields.items():
            vars(BaseException)[name].__set__(error, self._part(value))
        vars(error).update({name: self._part(value) for name, value in record.attributes.items()})
        slots = _slots(type(error))
        for name, value in record.slots:
            with contextlib.suppress(
                AttributeError, KeyError
            ):  # It is read-only, or the type has stood in for another.
                slots[name][1].__set__(error, self._part(value))

    def _required(self, part: Any) -> Any:
        """A class, or an exception that was pickled whole. Between processes, a text cannot stand for one."""
        if isinstance(part, _Part) and isinstance(part.original, str) and part.pickled is not None:
            return self._decode(part.pickled)
        return self._part(part)

    def _part(self, part: Any) -> Any:
        if isinstance(part, _Link):
            return self.blank(part.position)
        if isinstance(part, list | tuple):
            return type(part)(map(self._part, part))
        if not isinstance(part, _Part):
            return part
        if part.pickled is not None:
            with contextlib.suppress(SerializationError):
                return self._decode(part.pickled)
        return part.original


def _new(cls: type[BaseException], arguments: tuple[object, ...]) -> BaseException | None:
    """An instance on which no code of its class has run. None for an extension type."""
    builtins: list[Any] = [base for base in cls.__mro__ if base.__module__ == "builtins"]
    for base in builtins:
        with contextlib.suppress(TypeError):  # It is not the base whose layout the class has.
            made: BaseException = base.__new__(cls, *arguments)
            return made
    return None


def _slots(cls: type) -> dict[str, tuple[type, Any]]:
    return {
        f"{base.__name__}.{name}": (base, slot)
        for base in cls.__mro__
        for name, slot in vars(base).items()
        if (isinstance(slot, types.MemberDescriptorType) or name == "characters_written")
        and base not in (BaseException, BaseExceptionGroup)
    }
