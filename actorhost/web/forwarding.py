"""Passes a WebSocket's events to and from the process that holds its object, where a `Relay` takes them."""

from __future__ import annotations

from collections import deque
from typing import cast

import anyio
import trio
from starlette.types import Message as Event
from starlette.types import Receive, Scope, Send

from actorhost.core.ids import ObjectId
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live
from actorhost.host.calling.exceptions import decode_error
from actorhost.host.calling.message import Encoded, Kind, Message, Pending
from actorhost.host.calling.requests import encode_scope
from actorhost.host.connection import CLOSING_SECONDS, DROPPED, MORE_FOLLOWS, size_of
from actorhost.host.sockets import SERVICE_RESTART


class Forwarder:
    """Forwards one socket, as the `Answer` and the `Source` of a message of the kind `SOCKET`.

    Each direction holds one batch at a time, so a side that is slow makes the other wait, as it would in one process.
    """

    inline = False
    _scope: Scope

    def __init__(
        self, client: Client, receive: Receive, send: Send, max_message_bytes: int, max_queue_bytes: int
    ) -> None:
        self._client = client
        self._receive = receive
        self._send = send
        self._max_message_bytes = max_message_bytes
        self._max_queue_bytes = max_queue_bytes
        self._pending: Pending | None = None
        self._was_pulled = self._closing = False
        self._error: Exception | None = None
        self._finished = anyio.Event()

        self._to_client: deque[Event] = deque()
        self._to_client_changed = anyio.Event()
        self._to_host: list[Event] = []
        self._to_host_bytes = 0
        self._client_error: Exception | None = None
        self._to_host_changed, self._to_host_taken = trio.Event(), anyio.Event()

    async def offer(self, id: ObjectId, scope: Scope) -> bool:
        """Say whether the object has accepted the socket."""
        self._scope, tracer = scope, self._client.tracer
        message = Message(id, Kind.SOCKET, "socket", Live(None, self), trace=tracer.headers() if tracer else None)
        self._pending = self._client.router.send(message, self)
        try:
            await self._to_client_changed.wait()
            await self._receive()
        except BaseException:
            self._leave()
            raise
        if self._error is not None and not self._to_client:
            raise self._error
        return bool(self._to_client)

    async def carry(self) -> None:
        async def cut_off_a_client_that_does_not_read() -> None:
            await self._finished.wait()
            if self._error is not None or self._closing:  # Otherwise the other end has given up on it already.
                await anyio.sleep(CLOSING_SECONDS)
            group.cancel_scope.cancel()

        try:
            async with anyio.create_task_group() as group:
                group.start_soon(cut_off_a_client_that_does_not_read)
                try:
                    await self._send(self._to_client.popleft())
                    group.start_soon(self._read)
                    await self._write()
                except OSError:  # The client has gone. The reader passes on all that it had sent.
                    self._stop_credit()
                    await self._wait_while_host_pulls()
                except Exception as error:
                    self._fail(error)
                group.cancel_scope.cancel()
        finally:
            self._leave()

    async def _wait_while_host_pulls(self) -> None:
        while not self._finished.is_set():
            self._was_pulled = False
            with anyio.move_on_after(1):
                await self._finished.wait()
            if not (self._was_pulled or self._to_host):
                return

    async def _write(self) -> None:
        says_if_more = MORE_FOLLOWS in self._scope.get("extensions", ())
        while True:
            while self._to_client:
                event = self._to_client.popleft()
                await self._send({**event, MORE_FOLLOWS: True} if says_if_more and self._to_client else event)
                if event["type"] == "websocket.close":
                    return
            if self._finished.is_set():
                if self._error is not None:
                    await self._send(
                        {"type": "websocket.close", "code": SERVICE_RESTART, "reason": "the host has gone"}
                    )
                return
            self._to_client_changed = anyio.Event()
            assert self._pending is not None
            self._pending.ask_next()
            await self._to_client_changed.wait()

    async def _read(self) -> None:
        try:
            while (event := await self._receive())["type"] == "websocket.receive":
                self._put(event)
                del event  # An idle socket would keep its last message.
                while self._to_host_bytes > self._max_message_bytes:
                    self._to_host_taken = anyio.Event()
                    await self._to_host_taken.wait()
            # When only this server stops, the object lives on, and has to hear of the close. A reason tells it so.
            self._put({"reason": "", **event} if event.get("code") == SERVICE_RESTART else event)
        except OSError:
            self._leave()
        except Exception as error:
            self._fail(error)

    def _put(self, event: Event) -> None:
        self._to_host.append(dict(event))
        self._to_host_bytes += size_of(event)
        self._to_host_changed.set()

    def _fail(self, error: Exception) -> None:
        self._client_error = error
        self._to_host_changed.set()

    def _stop_credit(self) -> None:
        if self._pending is not None:
            self._pending.cancel()

    def _leave(self) -> None:
        """Tell the object that the socket has ended, in case it has not heard yet."""
        if self._client_error is None:
            self._put({"type": "websocket.disconnect", "code": DROPPED})
        self._stop_credit()

    # As the `Source`

    def head(self) -> object:
        return encode_scope(self._scope, self._client), self._max_message_bytes, self._max_queue_bytes

    async def pull(self, question: str) -> object:
        while not self._to_host:
            if self._client_error is not None:
                raise self._client_error
            self._to_host_changed = trio.Event()
            await self._to_host_changed.wait()
        batch, self._to_host, self._to_host_bytes = self._to_host, [], 0
        self._was_pulled = True
        self._to_host_taken.set()
        return batch

    # As the `Answer`

    def item(self, value: Encoded) -> None:
        self._to_client.extend(cast("list[Event]", value))
        self._closing |= bool(self._to_client) and self._to_client[-1]["type"] == "websocket.close"
        self._to_client_changed.set()

    def finish(self, value: Encoded, error: Encoded | None) -> None:
        self._error = None if error is None else decode_error(error, self._client, None)
        self._finished.set()
        self.item(value or [])

    def refused(self, error: Encoded) -> None:
        self.finish(None, error)
