"""WebSockets belong to the host, so that their object can leave memory while they stay open."""

from __future__ import annotations

import functools
from collections import deque
from collections.abc import Callable, Iterable
from datetime import datetime
from typing import TYPE_CHECKING, Any

import attrs

from actorhost.core.checks import check_name, check_text
from actorhost.core.errors import InvalidInputError, OverloadedError, TransactionError, UsageError
from actorhost.core.ids import ObjectId
from actorhost.core.times import to_datetime
from actorhost.core.values import Codec
from actorhost.host.calling.caller import Caller, current_caller

if TYPE_CHECKING:
    from starlette.requests import HTTPConnection

MAX_SOCKETS = 32_768
MAX_TAGS = 10
MAX_AUTO_RESPONSE_CHARACTERS = 2_048
MAX_REASON_BYTES = 123
MESSAGE_OVERHEAD_BYTES = 64

GOING_AWAY, INTERNAL_ERROR, SERVICE_RESTART, TRY_AGAIN_LATER = 1001, 1011, 1012, 1013

LAST_HOOKS = ("web_socket_close", "web_socket_error")
"""Overload never refuses these: nobody could send one again, and there is only one for each socket."""

_ATTACHMENT = Codec("the attachment", "deserialize_attachment(type=...)", max_bytes=16_384)


@attrs.frozen
class Closing:
    code: int
    reason: str
    clean: bool = False


@attrs.define
class Outbox:
    """What has passed the output gate and waits for the client."""

    limit: int
    notify: Callable[[], None] = lambda: None
    messages: deque[str | bytes] = attrs.field(factory=deque)
    closing: Closing | None = None
    orphaned: bool = False
    """The object has died or the server is stopping, so the object is not woken to hear of the close."""
    _size: int = 0
    _muted: bool = False

    def mute(self) -> None:
        """Nothing can reach the client any more, though its own messages may still be waiting."""
        self._muted = True
        self.messages.clear()

    def put(self, message: str | bytes) -> None:
        if self.closing is None and not self._muted:
            self._size += len(message) + MESSAGE_OVERHEAD_BYTES
            self.messages.append(message)
            if self._size > self.limit:
                self.messages.clear()
                self.close(Closing(TRY_AGAIN_LATER, "too slow to read"))
            elif len(self.messages) == 1:  # Its reader waits only while there is none.
                self.notify()

    def take(self) -> str | bytes:
        message = self.messages.popleft()
        self._size -= len(message) + MESSAGE_OVERHEAD_BYTES
        return message

    def close(self, closing: Closing) -> None:
        self.closing = self.closing or closing
        self.notify()

    def discard(self) -> None:
        """The connection is over. An object that keeps its `WebSocket` must not keep all that was behind it."""
        self.messages.clear()
        self.notify = lambda: None


class WebSocket:
    """One client's connection. It is the same Python object in every activation."""

    def __init__(self, id: ObjectId, request: HTTPConnection, outbox: Outbox) -> None:
        self.request = request
        """The upgrade request: its URL, headers and cookies."""
        self._id = id
        self._outbox = outbox
        self._tags: tuple[str, ...] | None = None
        self._subprotocol: str | None = None
        self._attachment = "null"
        self._auto_responded_at: int | None = None

    def send(self, message: str | bytes) -> None:
        """Send once the object's writes so far are durable. To a socket that has closed, this does nothing."""
        if not isinstance(message, bytes):
            check_text(message, "a message that is not bytes")
        self._gate(self._outbox.put, message)

    def close(self, code: int = 1000, reason: str = "") -> None:
        """Close, after what has been sent. To a socket that has closed, this does nothing."""
        if self._tags is not None and self._outbox.closing is not None:
            self._owner()
            return  # Whatever the code: `web_socket_close` may pass on one, such as 1006, that cannot be sent.
        if not isinstance(code, int) or not (1000 <= code <= 1003 or 1007 <= code <= 1014 or 3000 <= code <= 4999):
            raise InvalidInputError(f"a close code is 1000-1003, 1007-1014 or 3000-4999, not {code!r}")
        if len(check_text(reason, "a reason").encode()) > MAX_REASON_BYTES:
            raise InvalidInputError(f"a reason for closing can have at most {MAX_REASON_BYTES} bytes")
        self._gate(self._outbox.close, Closing(code, reason, clean=True))

    def serialize_attachment(self, value: object) -> None:
        """Keep a copy of a stored value, of up to 16 KiB, for as long as the connection lasts."""
        self._owner()
        self._attachment = _ATTACHMENT.encode_untyped(value)

    def deserialize_attachment(self, *, type: Any = Any) -> Any:
        return None if self._attachment == "null" else _ATTACHMENT.decode(self._attachment, type)

    def _owner(self) -> Caller:
        caller = current_caller.get()
        if caller is None or not (caller.id is self._id or caller.id == self._id):
            raise UsageError(f"this socket belongs to {self._id!r}, and only that object's code may use it")
        caller.check()
        return caller

    def _gate(self, output: Callable[[Any], None], value: object) -> None:
        if self._tags is None:
            raise UsageError("accept the socket first, with ctx.accept_web_socket(ws)")
        self._owner().send(functools.partial(self._release, output, value))

    def _release(self, output: Callable[[Any], None], value: object, dropped: Exception | None) -> None:
        if dropped is None:
            output(value)
        elif not isinstance(dropped, TransactionError):
            self._outbox.close(RESET)  # The client must not go on as if it had missed nothing.


RESET = Closing(INTERNAL_ERROR, "the object was reset")
MOVED = Closing(SERVICE_RESTART, "the object has moved")
SHUTDOWN = Closing(GOING_AWAY, "the host is shutting down")


class Room:
    """One object's sockets."""

    def __init__(self) -> None:
        self.auto_response: tuple[str, str] | None = None
        self._by_tag: dict[str | None, dict[WebSocket, None]] = {}

    def __bool__(self) -> bool:
        return bool(self._by_tag)

    def accept(self, socket: WebSocket, tags: Iterable[str], subprotocol: str | None) -> None:
        if not isinstance(socket, WebSocket):
            raise InvalidInputError(
                f"accept_web_socket takes the socket that web_socket_open was given, not {socket!r}"
            )
        socket._owner()
        several = isinstance(tags, Iterable) and not isinstance(tags, str | bytes)
        unique = tuple(dict.fromkeys(check_name(tag, "a tag") for tag in (tags if several else [tags])))
        if socket._tags is not None or socket._outbox.closing is not None:
            raise UsageError("this socket has been accepted or refused already")
        if len(unique) > MAX_TAGS:
            raise InvalidInputError(f"a socket can have at most {MAX_TAGS} tags, not {len(unique)}")
        if subprotocol is not None and subprotocol not in socket.request.scope.get("subprotocols", ()):
            raise InvalidInputError(f"the client did not offer the subprotocol {subprotocol!r}")
        if len(self._by_tag.get(None, ())) >= MAX_SOCKETS:
            raise OverloadedError(f"an object can have at most {MAX_SOCKETS:,} sockets")
        socket._tags, socket._subprotocol = unique, subprotocol
        for tag in (None, *unique):
            self._by_tag.setdefault(tag, {})[socket] = None

    def remove(self, socket: WebSocket) -> None:
        for tag in (None, *(socket._tags or ())):
            if socket in self._by_tag.get(tag, ()):
                del self._by_tag[tag][socket]
                if not self._by_tag[tag]:
                    del self._by_tag[tag]

    def sockets(self, tag: str | None) -> list[WebSocket]:
        return [socket for socket in self._by_tag.get(tag, ()) if socket._outbox.closing is None]

    def set_auto_response(self, request: str | None, response: str | None) -> None:
        if request is None and response is None:
            self.auto_response = None
            return
        pair = check_text(request, "the request"), check_text(response, "the response")
        if max(map(len, pair)) > MAX_AUTO_RESPONSE_CHARACTERS:
            raise InvalidInputError(
                f"an auto-response's texts can have at most {MAX_AUTO_RESPONSE_CHARACTERS} characters"
            )
        self.auto_response = pair

    def auto_respond(self, socket: WebSocket, message: str | bytes, now: int) -> bool:
        if self.auto_response is None or type(message) is not str or message != self.auto_response[0]:
            return False
        socket._auto_responded_at = now
        socket._outbox.put(self.auto_response[1])
        return True

    def close(self, closing: Closing) -> None:
        sockets, self._by_tag = self._by_tag.get(None, ()), {}
        for socket in sockets:
            # Also one that was closing already, or the news of that would bring a deleted object back.
            socket._outbox.orphaned = True
            socket._outbox.close(closing)


class Rooms:
    """The room of each object that has sockets, or that is in memory and has set an auto-response."""

    def __init__(self, is_active: Callable[[ObjectId], bool]) -> None:
        self._rooms: dict[ObjectId, Room] = {}
        self._is_active = is_active

    def __len__(self) -> int:
        return len(self._rooms)

    def find(self, id: ObjectId) -> Room | None:
        return self._rooms.get(id)

    def get_or_create(self, id: ObjectId) -> Room:
        return self._rooms.setdefault(id, Room())

    def count_sockets(self) -> int:
        return sum(len(room.sockets(None)) for room in self._rooms.values())

    def remove_socket(self, id: ObjectId, socket: WebSocket) -> None:
        if (room := self._rooms.get(id)) is not None:
            room.remove(socket)
            self.drop_if_unused(id)

    def drop_if_unused(self, id: ObjectId) -> None:
        if self._rooms and not self._rooms.get(id) and not self._is_active(id):
            self._rooms.pop(id, None)

    def close(self, id: ObjectId, closing: Closing) -> None:
        if (room := self._rooms.pop(id, None)) is not None:
            room.close(closing)

    def close_those(self, which: Callable[[ObjectId], bool], closing: Closing) -> None:
        for id in list(filter(which, self._rooms)):
            self.close(id, closing)

    def close_all(self, closing: Closing) -> None:
        while self._rooms:
            self._rooms.popitem()[1].close(closing)


def tags_of(socket: WebSocket) -> list[str]:
    if socket._tags is None:
        raise UsageError("this socket has not been accepted")
    return list(socket._tags)


def is_accepted(socket: WebSocket) -> bool:
    return socket._tags is not None


def subprotocol_of(socket: WebSocket) -> str | None:
    return socket._subprotocol


def auto_responded_at(socket: WebSocket) -> datetime | None:
    return None if socket._auto_responded_at is None else to_datetime(socket._auto_responded_at)
