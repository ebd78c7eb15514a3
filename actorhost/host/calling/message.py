"""What is sent to an object, and the interfaces at both ends of its way."""

from __future__ import annotations

import enum
from collections.abc import Mapping
from typing import Protocol, TypeAlias

import attrs

from actorhost.core.ids import ObjectId

Encoded: TypeAlias = object
"""A value or an exception as `encoding` makes it. It shares nothing mutable with the original, and can be pickled."""


class Kind(enum.IntEnum):
    """What a message asks for."""

    CALL = enum.auto()
    """Run the method `name`."""
    STREAM = enum.auto()
    """Run the async generator `name`. It gives one item at once, and another for each `ask_next`."""
    COMMAND = enum.auto()
    """Run what an extension has registered under `name`."""
    FETCH = enum.auto()
    """Answer a request: with a whole response, or with ASGI messages as items."""
    SOCKET_OPEN = enum.auto()
    SOCKET_EVENT = enum.auto()
    """Run the WebSocket hook `name`. What that raises is reported, since there is no caller to raise it in."""
    DELIVERY = enum.auto()
    """Run some durable messages, each unless it has been run, and give their outcomes."""
    EVICT = enum.auto()
    KILL = enum.auto()
    DELETE = enum.auto()
    RESTORE = enum.auto()
    EXISTS = enum.auto()
    LIST = enum.auto()
    """Give a page of the ids of a namespace, as `finding` has it."""
    FIND_RUNS = enum.auto()
    PING = enum.auto()
    """Answer at once; or, if `name` is `readiness.READY`, once the store has taken a write."""
    # The rest only come from another process, and are answered at the end of its link.
    SOCKET = enum.auto()
    """Carry a whole WebSocket. Its ASGI messages come from the sender's `Source`, and go back as items, in batches."""
    STATS = enum.auto()
    JSON_CALL = enum.auto()
    """Run the method or async generator `name`, for a sender that lacks its classes. Values travel as JSON text."""

    @property
    def has_object(self) -> bool:
        return self not in (Kind.LIST, Kind.FIND_RUNS, Kind.PING, Kind.STATS)

    @property
    def has_items(self) -> bool:
        return self in (Kind.STREAM, Kind.FETCH, Kind.SOCKET, Kind.JSON_CALL)


NO_OBJECT = ObjectId("host", "")
"""The address of a message to the host itself."""


@attrs.define(weakref_slot=False)
class Message:
    """Plain data, with no function, task or instance in it. Nobody changes one, so it can be sent again."""

    id: ObjectId
    kind: Kind
    name: str
    arguments: Encoded
    nested: bool = False
    """An object has sent it. Calls in flight may depend on it, so it gets in where others are kept waiting."""
    trace: Mapping[str, str] | None = None


class Answer(Protocol):
    """Where the results of one message go. Its methods raise nothing."""

    @property
    def inline(self) -> bool:
        """Whether the method may run in the sender's task: that is trio's, and no object's code is further up in it."""

    def item(self, value: Encoded) -> None: ...

    def finish(self, value: Encoded, error: Encoded | None) -> None:
        """Called exactly once, after any items, unless `refused` is."""

    def refused(self, error: Encoded) -> None:
        """The message has not started and never will here, so it could be sent to another host."""


class Source(Protocol):
    """How something that stays in its process, such as a request, is used from another."""

    def head(self) -> object:
        """The plain data that the message carries in its place."""

    async def pull(self, question: str) -> object:
        """Give the receiver the next piece that it has asked for."""


class Pending(Protocol):
    """The sender's hold on a message that has been sent."""

    def ask_next(self) -> None: ...

    def cancel(self) -> None:
        """Nobody waits any more. A generator is stopped, and a method goes on."""


class Router(Protocol):
    """Takes messages to their objects, wherever those are."""

    def send(self, message: Message, answer: Answer) -> Pending | None:
        """This never waits or raises, and keeps the order of the messages to each object.

        It gives None if there is nothing to ask for or to cancel.
        """
