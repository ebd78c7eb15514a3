"""The errors that more than one layer raises, and the stored form of any error."""

from __future__ import annotations

import json
import traceback
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import attrs

MAX_RECORDED_CHARACTERS = 16_384


class ActorHostError(Exception):
    """The base of every error that actorhost raises."""

    retryable: bool = False
    """Whether the same call may succeed if it is simply made again."""


class InvalidInputError(ActorHostError, ValueError):
    """An argument is of the wrong kind, badly spelled or past a limit. Nothing was stored."""


class UsageError(ActorHostError, RuntimeError):
    """A call was made at a time or place where it cannot work."""


class WrongAsyncLibraryError(UsageError):
    """Code for asyncio was awaited under trio, or the other way round. No step or message is retried for it."""


class SerializationError(InvalidInputError):
    """A value cannot be stored, copied, or rebuilt as the type asked for."""


class UnknownMethodError(ActorHostError, AttributeError):
    """A stub was asked for something that is not a public `async def` method."""


class TransactionError(UsageError):
    """A `storage.transaction()` block was misused, and has been rolled back."""


class SqlError(InvalidInputError):
    """A statement was refused, or did not give the rows that were asked of it."""


class HostLockedError(ActorHostError):
    """Another host has the data directory open."""


class HostClosedError(UsageError):
    """The host has shut down."""


class HostUnavailableError(ActorHostError):
    """No host took the call in time. It has not started, so it is safe to repeat."""

    retryable = True


class ObjectResetError(ActorHostError):
    """The object died before it answered. The call may or may not have taken effect."""

    retryable = True


class StorageFaultError(ObjectResetError):
    """The disk failed a read, a write or a sync, so the object was reset."""


class FencedError(ActorHostError):
    """Code that belongs to an attempt or a step that is over tried to write or to make a call."""


class OverloadedError(ActorHostError):
    """Too much is waiting already. The call was not started."""


class ObjectFailedError(ActorHostError):
    """Stands in for something an object raised that is not an `Exception`, such as `SystemExit`."""


class CorruptFileError(ActorHostError):
    """A file is not the database that it should be. It is left as it was found."""

    def __init__(self, path: Path | str, detail: str) -> None:
        super().__init__(path, detail)
        self.path = path

    def __str__(self) -> str:
        return (
            f"{self.path} is damaged ({self.args[1]}). `actorhost restore`, `delete` or `check --rebuild` can mend it."
        )


class NewerFormatError(ActorHostError):
    """A file was written by a later version of the code. It is left as it was found."""

    def __init__(self, path: Path | str, part: str, found: int, known: int) -> None:
        super().__init__(path, part, found, known)
        self.path = path

    def __str__(self) -> str:
        _, part, found, known = self.args
        return (
            f"{self.path} is from a newer version: its {part} format is {found}, and this code knows {known}. Upgrade."
        )


@attrs.frozen
class ErrorInfo:
    """What is kept of an exception."""

    name: str
    message: str
    traceback: str = attrs.field(default="", eq=False, repr=False)

    @classmethod
    def _of(cls, error: BaseException) -> ErrorInfo:
        """A group stands for its one exception, or lists its several. This raises nothing, whatever `error` does."""
        real = only_leaf(error)
        message = message_of(real)
        if isinstance(real, BaseExceptionGroup):
            message = "; ".join(f"{type(leaf).__name__}: {message_of(leaf)}" for leaf in islice(leaves(real), 100))
        try:
            text = "".join(traceback.format_exception(real))
        except Exception:  # Its notes or its causes cannot be printed.
            text = "".join(traceback.format_tb(real.__traceback__))
        return cls(type(real).__name__, message[:MAX_RECORDED_CHARACTERS], text[-MAX_RECORDED_CHARACTERS:])

    @classmethod
    def _from_json(cls, text: str) -> ErrorInfo:
        return cls(**json.loads(text))

    def _to_json(self) -> str:
        return json.dumps(attrs.asdict(self))


class RecordedError(ActorHostError):
    """Stands for an exception of which only an `ErrorInfo` is left: its object has died, or is another."""

    def __init__(self, error: ErrorInfo) -> None:
        super().__init__(error)
        self.error = error

    def __str__(self) -> str:
        return f"{self.error.name}: {self.error.message}"


def message_of(error: BaseException) -> str:
    try:
        return str(error)
    except Exception:
        return "<exception str() failed>"


def is_storage_fault(error: BaseException) -> bool:
    """Whether nothing went wrong but a disk, which for code that is still alive is that of an object that it called."""
    return all(isinstance(leaf, StorageFaultError) for leaf in leaves(error))


def is_transient(error: BaseException) -> bool:
    """Whether a call has only met a reset, a move or an overload, and so may succeed if it is made again."""
    return all(
        isinstance(leaf, OverloadedError | HostClosedError) or (isinstance(leaf, ActorHostError) and leaf.retryable)
        for leaf in leaves(error)
    )


def contains(error: BaseException, kind: type[BaseException] | tuple[type[BaseException], ...]) -> bool:
    """Whether `error` is a `kind`, or is a group with one inside."""
    return isinstance(error, kind) or (isinstance(error, BaseExceptionGroup) and error.subgroup(kind) is not None)


def leaves(error: BaseException) -> Iterator[BaseException]:
    """The exceptions inside nested groups, or else `error` itself."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    else:
        yield error


def only_leaf(error: BaseException) -> BaseException:
    """The one exception inside nested groups, or else `error` itself."""
    first, *others = leaves(error)
    return error if others else first
