"""Carries one WebSocket's messages between an ASGI server and its object. This module needs the extra `web`."""

from __future__ import annotations

from collections.abc import Callable

import anyio
import attrs
from starlette.requests import HTTPConnection
from starlette.types import Message, Receive, Scope, Send

from actorhost.core.errors import HostClosedError, OverloadedError
from actorhost.core.ids import ObjectId
from actorhost.host.api.object import overrides
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.exceptions import decode_error
from actorhost.host.calling.message import Encoded, Kind
from actorhost.host.calling.message import Message as ObjectMessage
from actorhost.host.node import Node
from actorhost.host.sockets import (
    MESSAGE_OVERHEAD_BYTES,
    MOVED,
    RESET,
    SERVICE_RESTART,
    SHUTDOWN,
    TRY_AGAIN_LATER,
    Closing,
    Outbox,
    WebSocket,
    is_accepted,
    subprotocol_of,
)

MAX_MESSAGES_IN_FLIGHT = 64
"""With this many of a socket's handlers unfinished, its next messages wait. Once they fill as much as one message
may, it is not read. Reading ahead that far lets the server see the pongs of a client that is merely quick."""
CLOSING_SECONDS = 10

PROTOCOL_ERRORS = (1002, 1007, 1009)
"""The server closes with these over what a client sent, and reports that as if the client had closed."""
NO_STATUS, DROPPED, TOO_BIG = 1005, 1006, 1009

MORE_FOLLOWS = "actorhost.more_follows"
"""An ASGI extension of our own server's. With this key set, an event says that the next one is sent at once."""


class Connection:
    """It runs in the process that holds the object, in a task of either library."""

    _id: ObjectId
    _says_if_more: bool

    def __init__(
        self, client: Client, node: Node, receive: Receive, send: Send, max_message_bytes: int, max_queue_bytes: int
    ) -> None:
        self._client = client
        self._node = node
        self._receive = receive
        self._send = send
        self._max_message = max_message_bytes
        self._outbox = Outbox(max_queue_bytes)
        self._socket: WebSocket | None = None
        self._error: Exception | None = None
        self._in_flight = 0
        self._waiting: list[str | bytes] = []
        self._waiting_bytes = 0
        self._delivering = self._moving = False
        self._one_finished: anyio.Event | None = None

    async def offer(self, id: ObjectId, scope: Scope) -> bool:
        """Offer the socket to its object, and say whether it was accepted."""
        self._id, self._says_if_more = id, MORE_FOLLOWS in scope.get("extensions", ())
        self._socket = socket = WebSocket(id, HTTPConnection(scope), self._outbox)
        try:
            await self._receive()
            await make_call(self._client, self._message(Kind.SOCKET_OPEN, "web_socket_open"))
        except Exception:
            self._leave()
            raise
        except BaseException:
            self._end()  # The object may have accepted, and cannot know that the server has given up.
            raise
        if not is_accepted(socket):
            self._leave()
        return is_accepted(socket)

    async def carry(self) -> None:
        """Pass messages both ways, until the socket has closed."""
        assert self._socket is not None
        try:
            await self._carry(self._socket)
        finally:
            self._end()

    async def _carry(self, socket: WebSocket) -> None:
        stirred, closed = anyio.Event(), anyio.Event()

        def notify() -> None:
            stirred.set()
            if self._outbox.closing is not None:
                closed.set()

        async def cut_off_a_client_that_does_not_read() -> None:
            await closed.wait()
            await anyio.sleep(CLOSING_SECONDS)
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            self._outbox.notify = notify
            notify()
            group.start_soon(cut_off_a_client_that_does_not_read)
            try:
                await self._send({"type": "websocket.accept", "subprotocol": subprotocol_of(socket)})
                group.start_soon(self._read, group.cancel_scope)
                while self._outbox.messages or self._outbox.closing is None:
                    if self._outbox.messages:
                        await self._send(self._next_event())
                    else:
                        stirred = anyio.Event()
                        await stirred.wait()
                closing = self._outbox.closing
                await self._send({"type": "websocket.close", "code": closing.code, "reason": closing.reason})
            except OSError:
                # The client has gone. The reader delivers all that it had sent, and then learns how.
                self._outbox.mute()
                self._moving = True
                while self._moving or self._waiting:
                    self._moving = False
                    await anyio.sleep(1)
            except Exception as error:
                self._fail(error)
            finally:
                group.cancel_scope.cancel()

    def _next_event(self) -> Message:
        event = _as_event(self._outbox.take())
        if self._says_if_more and self._outbox.messages:
            event[MORE_FOLLOWS] = True
        return event

    async def _read(self, connection: anyio.CancelScope) -> None:
        try:
            while (event := await self._receive())["type"] == "websocket.receive":
                self._take(event["bytes"] if event.get("text") is None else event["text"])
                del event  # An idle socket would keep its last message.
                await self._until_waiting_is_within(self._max_message)
            await self._until_waiting_is_within(0)
            self._disconnected(event)
        except OSError:
            pass  # That is a drop.
        except Exception as error:
            self._fail(error)
        connection.cancel()

    async def _until_waiting_is_within(self, size: int) -> None:
        while self._waiting_bytes > size:
            self._one_finished = anyio.Event()
            await self._one_finished.wait()

    def _take(self, message: str | bytes) -> None:
        if (size := _size(message)) > self._max_message:
            self._outbox.close(Closing(TOO_BIG, "message too big"))
        assert self._socket is not None
        room = self._node.rooms.find(self._id)
        if not (self._outbox.closing or (room and room.auto_respond(self._socket, message, self._node.now()))):
            self._waiting.append(message)
            self._waiting_bytes += size + MESSAGE_OVERHEAD_BYTES
            self._deliver()

    def _deliver(self) -> None:
        if self._delivering:  # A call that is refused finishes at once, and comes back here.
            return
        self._delivering = self._moving = True
        while self._waiting and self._in_flight < MAX_MESSAGES_IN_FLIGHT:
            message = self._waiting.pop(0)
            self._waiting_bytes -= _size(message) + MESSAGE_OVERHEAD_BYTES
            if self._outbox.closing is None:
                self._tell("web_socket_message", message)
        self._delivering = False

    def _disconnected(self, event: Message) -> None:
        # uvicorn reports a drop, and its own shutdown, like a close frame, except that it gives no reason.
        code, framed = event.get("code", NO_STATUS), "reason" in event
        if code == SERVICE_RESTART and not framed:
            self._outbox.orphaned = True
        dropped = code == DROPPED or (code == NO_STATUS and not framed)
        clean = not dropped and code not in PROTOCOL_ERRORS
        self._outbox.close(Closing(DROPPED if dropped else code, event.get("reason") or "", clean))

    def _tell(self, hook: str, *args: object) -> None:
        """Start one of the object's hooks, if it has it. What that raises is reported as the object's failure."""
        if overrides(self._node.settings.classes[self._id.namespace], hook):
            self._in_flight += 1
            self._client.router.send(self._message(Kind.SOCKET_EVENT, hook, *args), _HookAnswer(self._hook_finished))

    def _message(self, kind: Kind, hook: str, *args: object) -> ObjectMessage:
        tracer = self._client.tracer
        return ObjectMessage(
            self._id, kind, hook, Live(((self._socket, *args), {})), trace=tracer.headers() if tracer else None
        )

    def _hook_finished(self, error: Encoded | None) -> None:
        self._in_flight -= 1
        if self._one_finished is not None:
            self._one_finished.set()
        if error is not None:
            # The client must not go on as if its message had been handled.
            if isinstance(reason := decode_error(error, self._client, None), OverloadedError):
                self._outbox.close(Closing(TRY_AGAIN_LATER, "overloaded"))
            else:
                is_moving = isinstance(reason, HostClosedError)
                self._outbox.close(SHUTDOWN if self._client.closing else MOVED if is_moving else RESET)
        if self._waiting:
            self._node.context.copy().run(self._deliver)  # This may be running as the object's code.

    def _fail(self, error: Exception) -> None:
        if self._outbox.closing is None:
            self._error = error

    def _end(self) -> None:
        """Leave, and tell the object how the socket that it accepted has ended."""
        closing = self._leave()
        if self._outbox.orphaned or self._socket is None or not is_accepted(self._socket):
            return
        if self._error is not None:
            self._tell("web_socket_error", self._error)
        else:
            self._tell("web_socket_close", closing.code, closing.reason, closing.clean)

    def _leave(self) -> Closing:
        """Take the socket out of its object's list."""
        closing = self._outbox.closing = self._outbox.closing or Closing(DROPPED, "")
        self._outbox.discard()
        if self._socket is not None:
            self._node.rooms.remove_socket(self._id, self._socket)
        return closing


@attrs.frozen
class _HookAnswer:
    finished: Callable[[Encoded | None], None]
    inline = False  # The next hook may be sent as the last is answered, from inside the object's code.

    def item(self, value: Encoded) -> None:
        raise NotImplementedError("a hook has no items")

    def finish(self, value: Encoded, error: Encoded | None) -> None:
        self.finished(error)

    def refused(self, error: Encoded) -> None:
        self.finished(error)


def _as_event(message: str | bytes) -> Message:
    return {"type": "websocket.send", "text" if isinstance(message, str) else "bytes": message}


def size_of(event: Message) -> int:
    """Roughly the memory that an event takes."""
    return len(event.get("text") or event.get("bytes") or "") + MESSAGE_OVERHEAD_BYTES


def _size(message: str | bytes) -> int:
    return len(message if isinstance(message, bytes) or message.isascii() else message.encode(errors="replace"))
