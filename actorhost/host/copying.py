"""Copies arguments, results and exceptions, so that a caller and an object share nothing mutable."""

from __future__ import annotations

import contextlib
import pickle
import types
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from actorhost.core.errors import SerializationError

if TYPE_CHECKING:
    from actorhost.host.activation import Activation

T = TypeVar("T")
E = TypeVar("E", bound=BaseException)

IMMUTABLE = frozenset({type(None), bool, int, float, str, bytes})


class Owned(Protocol):
    """Something that crosses a call by reference, and then acts for the instance that has received it."""

    owner: Activation | None


_by_reference: ContextVar[list[tuple[object, Owned]]] = ContextVar("actorhost.by_reference")


class Copier:
    """Copies what crosses a call in one direction. The stubs in it belong to nobody until `hand_to` is called."""

    __slots__ = ("_references", "_twins", "_unfilled")

    _twins: dict[int, BaseException]
    _unfilled: list[tuple[BaseException, BaseException, bool]]

    def __init__(self) -> None:
        self._references: list[tuple[object, Owned]] = []

    def hand_to(self, receiver: Activation | None) -> None:
        for _, owned in self._references:
            owned.owner = receiver

    def value(self, value: T, what: str) -> T:
        if type(value) in IMMUTABLE:
            return value
        token = _by_reference.set(self._references)
        try:
            copied: T = pickle.loads(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        except Exception as error:
            raise SerializationError(f"{what} cannot be copied, as values that cross a call are: {error}") from error
        finally:
            _by_reference.reset(token)
        return copied

    def error(self, error: E) -> E:
        """A copy with the same type, attributes, traceback and causes.

        Pickling an exception would call its `__init__` with its `args`, which many classes do not allow.
        """
        self._twins, self._unfilled = {}, []
        copied: E = self._twin_of(error)
        while self._unfilled:  # A chain of causes can be longer than the stack is deep.
            self._fill(*self._unfilled.pop())
        return copied

    def _twin_of(self, error: BaseException | None) -> Any:
        """An exception of the same type, which is filled in later."""
        if error is not None and id(error) not in self._twins:
            arguments: tuple[object, ...] = ()
            if isinstance(error, BaseExceptionGroup):
                arguments = error.message, list(map(self._twin_of, error.exceptions))
            builtins: list[Any] = [base for base in type(error).__mro__ if base.__module__ == "builtins"]
            for base in builtins:
                with contextlib.suppress(TypeError):  # It is not the base whose layout the class has.
                    twin = base.__new__(type(error), *arguments)
                    self._unfilled.append((error, twin, True))
                    break
            else:  # An extension type, whose state only its own pickling knows.
                twin = self._copy_if_possible(error)
                self._unfilled.append((error, twin, False))
            self._twins[id(error)] = twin
        return self._twins.get(id(error))

    def _fill(self, error: BaseException, twin: BaseException, blank: bool) -> None:
        links = self._twin_of(error.__cause__), self._twin_of(error.__context__)
        for name, value in zip(_LINKS, (*links, error.__suppress_context__, error.__traceback__), strict=True):
            vars(BaseException)[name].__set__(twin, value)
        if not blank:
            return
        if not isinstance(error, BaseExceptionGroup):
            vars(BaseException)["args"].__set__(twin, tuple(map(self._part, error.args)))
        vars(twin).update({name: self._part(value) for name, value in vars(error).items()})
        for base in type(error).__mro__:
            for name, slot in vars(base).items():
                if isinstance(slot, types.MemberDescriptorType) or name == "characters_written":
                    with contextlib.suppress(AttributeError):  # It is unset or read-only.
                        # A built-in field reads as None while unset, and shows in the message once set.
                        if (value := slot.__get__(error)) is not None or base.__module__ != "builtins":
                            slot.__set__(twin, self._part(value))

    def _part(self, value: Any) -> Any:
        if type(value) in (list, tuple) and any(isinstance(item, BaseException) for item in value):
            return type(value)(map(self._part, value))
        return self._twin_of(value) if isinstance(value, BaseException) else self._copy_if_possible(value)

    def _copy_if_possible(self, value: T) -> T:
        """An exception must arrive whatever it holds, so a part that cannot be copied, such as a socket, is not."""
        try:
            return self.value(value, "a part of an exception")
        except SerializationError:
            return value


_LINKS = ("__cause__", "__context__", "__suppress_context__", "__traceback__")


def pickle_by_reference(twin: object, owned: Owned) -> tuple[Any, ...]:
    """A `__reduce__` that unpickles as `twin`, and has `owned` given to the receiver. It works only within a call."""
    references = _by_reference.get(None)
    if references is None:
        raise SerializationError(f"{twin!r} only works within its host. Keep str(host.id_of(stub)) instead.")
    references.append((twin, owned))
    return _fetch, (len(references) - 1,)


def _fetch(position: int) -> object:
    return _by_reference.get()[position][0]
