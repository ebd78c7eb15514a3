"""uvicorn's WebSocket protocol as `serve` uses it: with a bound on all that a client can make it hold."""

from __future__ import annotations

import asyncio
from typing import Any, cast

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from actorhost.host.connection import MORE_FOLLOWS
from actorhost.web.connections import Slot

MAX_UNREAD_PONGS = 512
MAX_FRAGMENTS_APART = 1024
HANDSHAKE_POLL_SECONDS = 0.05
HELD_BYTES = 16 << 10


class _BatchingTransport:
    """Sends a burst of messages in one system call, which would otherwise be half the cost of each."""

    __slots__ = ("_held", "_transport", "is_closing", "more_follows")

    def __init__(self, transport: asyncio.Transport) -> None:
        self.is_closing = transport.is_closing
        self.more_follows = False
        self._transport = transport
        self._held = bytearray()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if self.more_follows and len(self._held) + len(data) < HELD_BYTES:
            self._held += data
        else:
            held, self._held = self._held, bytearray()
            self._transport.write(held + data if held else data)

    def close(self) -> None:
        if self._held and not self.is_closing():
            self._transport.write(self._held)
        self._transport.close()


class SocketProtocol(WebSocketsSansIOProtocol):
    """Bounds the pongs and fragments that it holds, and does not take a busy client for a dead one.

    A pong that is late proves nothing while we are not reading, or while the client is working through our data.
    """

    slot: Slot
    """Handed over by the HTTP protocol at the upgrade."""
    _alive = False
    _unread_pongs = _unsent_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        self._batching = _BatchingTransport(self.transport)
        self.transport = cast(asyncio.Transport, self._batching)

    async def run_asgi(self) -> None:
        self.scope["extensions"][MORE_FOLLOWS] = {}
        await super().run_asgi()

    async def send(self, message: Any) -> None:
        self._batching.more_follows = MORE_FOLLOWS in message
        try:
            await super().send(message)
        finally:
            self._batching.more_follows = False

    def connection_lost(self, exc: Exception | None) -> None:
        self.slot.release()
        super().connection_lost(exc)

    def shutdown(self) -> None:
        """When lingering, let a handshake finish first. A client reconnects after 1012, and may give up at a 500."""
        if not self.slot.is_lingering:
            super().shutdown()
        elif not self.transport.is_closing():
            if self.handshake_complete:
                super().shutdown()
            else:
                self.loop.call_later(HANDSHAKE_POLL_SECONDS, self.shutdown)

    def data_received(self, data: bytes) -> None:
        self._alive = True
        super().data_received(data)

    def resume_writing(self) -> None:
        self._alive, self._unread_pongs = True, 0
        self.slot.mark_progress()
        super().resume_writing()

    def send_keepalive_ping(self) -> None:
        self._alive = self.read_paused
        super().send_keepalive_ping()
        self._unsent_bytes = self.transport.get_write_buffer_size()

    def keepalive_timeout(self) -> None:
        before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size()
        if (self._alive or self.read_paused or self._unsent_bytes < before) and self.ping_timeout is not None:
            self._alive = self.read_paused
            self.pong_timer = self.loop.call_later(self.ping_timeout, self.keepalive_timeout)
        else:
            super().keepalive_timeout()

    def handle_ping(self) -> None:
        self._unread_pongs += not self.writable.is_set()
        if self._unread_pongs > MAX_UNREAD_PONGS:
            self.transport.abort()
        elif not self.transport.is_closing():
            super().handle_ping()

    def handle_cont(self, event: Frame) -> None:
        if len(self.frames) > MAX_FRAGMENTS_APART:  # Empty ones count for nothing against a message's size.
            self.frames = [b"".join(self.frames)]
        super().handle_cont(event)
