"""Carries one WebSocket's messages between the server and its object."""

from __future__ import annotations

import contextlib
import functools
from collections import deque
from collections.abc import Callable

import anyio
from starlette.requests import HTTPConnection
from starlette.responses import PlainTextResponse, Response
from starlette.types import Receive, Scope, Send

from actorhost.core.errors import ActorHostError, OverloadedError
from actorhost.host.calls import Call, make_call
from actorhost.host.host import Host
from actorhost.host.ids import ObjectId
from actorhost.host.methods import Method
from actorhost.host.object import overrides
from actorhost.host.sockets import RESET, TRY_AGAIN_LATER, Closing, Outbox, WebSocket

MAX_MESSAGES_IN_FLIGHT = 64
"""With this many of a socket's handlers unfinished, it is not read until the oldest has."""
CLOSING_SECONDS = 10

NO_STATUS, DROPPED, TOO_BIG = 1005, 1006, 1009


class Connection:
    _host: Host
    _id: ObjectId

    def __init__(self, receive: Receive, send: Send, max_message_bytes: int, max_queue_bytes: int) -> None:
        self._receive = receive
        self._send = send
        self._max_message = max_message_bytes
        self._outbox = Outbox(max_queue_bytes)
        self._socket: WebSocket | None = None
        self._error: Exception | None = None

    async def begin(self, host: Host, id: ObjectId, scope: Scope) -> Response | None:
        """Offer the socket to its object. None means that it was accepted."""
        self._host, self._id = host, id
        self._socket = socket = WebSocket(id, HTTPConnection(scope), self._outbox)
        try:
            await self._receive()
            await make_call(host, id, self._hook("web_socket_open"), (socket,), {})
        except BaseException:
            self._leave()
            raise
        if socket._tags is None:
            self._leave()
            return PlainTextResponse("Forbidden", 403)
        return None

    async def finish(self, scope: Scope, refusal: Response | None) -> None:
        if refusal is not None:
            if "websocket.http.response" in scope.get("extensions", {}):
                await refusal(scope, self._receive, self._send)
            else:
                await self._send({"type": "websocket.close"})
            return
        assert self._socket is not None
        try:
            await self._carry(self._socket)
        finally:
            closing = self._leave()
            if closing.tell_object and self._error is not None:
                self._tell("web_socket_error", self._error)
            elif closing.tell_object:
                self._tell("web_socket_close", closing.code, closing.reason, closing.clean)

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
                await self._send({"type": "websocket.accept", "subprotocol": socket._subprotocol})
                group.start_soon(self._read, socket, group.cancel_scope)
                while self._outbox.messages or self._outbox.closing is None:
                    if self._outbox.messages:
                        message = self._outbox.take()
                        await self._send({"type": "websocket.send", _key(message): message})
                    else:
                        stirred = anyio.Event()
                        await stirred.wait()
                closing = self._outbox.closing
                await self._send({"type": "websocket.close", "code": closing.code, "reason": closing.reason})
            except OSError:
                await anyio.sleep(1)  # The client has gone, and the reader is about to learn how.
            except Exception as error:
                self._error = error if self._outbox.closing is None else None
            finally:
                group.cancel_scope.cancel()

    async def _read(self, socket: WebSocket, connection: anyio.CancelScope) -> None:
        in_flight: deque[Call] = deque()
        while (event := await self._receive())["type"] == "websocket.receive":
            message = event["bytes"] if event.get("text") is None else event["text"]
            runtime = self._host.runtime
            if _size(message) > self._max_message:
                self._outbox.close(Closing(TOO_BIG, "message too big", tell_object=True, clean=False))
            room = runtime.rooms.get(self._id.hex)
            if self._outbox.closing or (room and room.auto_respond(socket, message, runtime.world.clock.now())):
                continue
            if call := self._tell("web_socket_message", message):
                in_flight.append(call)
            while in_flight and (in_flight[0].done or len(in_flight) >= MAX_MESSAGES_IN_FLIGHT):
                with contextlib.suppress(Exception):  # It has been reported.
                    await in_flight.popleft().wait()
        # uvicorn reports a dropped connection like a close frame without a code, except that it gives no reason.
        code = event.get("code", NO_STATUS)
        clean = code != DROPPED and (code != NO_STATUS or "reason" in event)
        self._outbox.close(Closing(code if clean else DROPPED, event.get("reason") or "", True, clean))
        connection.cancel()

    def _tell(self, hook: str, *args: object) -> Call | None:
        """Start one of the object's hooks, if it has it. What that raises is reported as the object's failure."""
        if not overrides(self._host.settings.classes[self._id.namespace], hook):
            return None
        call = _SocketEvent(self._id, self._hook(hook), (self._socket, *args), {})
        call.abandoned, call.outbox = True, self._outbox
        with contextlib.suppress(ActorHostError):
            call.send(self._host)
        return call

    def _hook(self, name: str) -> Method:
        return _as_method(name, getattr(self._host.settings.classes[self._id.namespace], name))

    def _leave(self) -> Closing:
        """Take the socket out of its object's list."""
        closing = self._outbox.closing = self._outbox.closing or Closing(DROPPED, "", tell_object=True, clean=False)
        if self._socket is not None:
            self._host.runtime.leave_room(self._id, self._socket)
        return closing


class _SocketEvent(Call):
    __slots__ = ("outbox",)
    outbox: Outbox

    def release(self, reason: Exception | None) -> None:
        if isinstance(reason, OverloadedError):
            self.outbox.close(Closing(TRY_AGAIN_LATER, "overloaded", tell_object=True, clean=False))
        elif reason is not None:
            self.outbox.close(RESET)  # The client must not go on as if its message had been handled.
        super().release(reason)


@functools.lru_cache(maxsize=256)
def _as_method(name: str, function: Callable[..., object]) -> Method:
    return Method(name, function, streams=False, instant=False, copies=False)


def _key(message: str | bytes) -> str:
    return "text" if isinstance(message, str) else "bytes"


def _size(message: str | bytes) -> int:
    return len(message if isinstance(message, bytes) or message.isascii() else message.encode(errors="replace"))
