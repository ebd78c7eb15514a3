"""uvicorn's HTTP and WebSocket protocols as `serve` uses them: with a bound on all that a client can make them hold."""

from __future__ import annotations

import asyncio
import socket
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

MAX_HEAD_BYTES = 64 << 10
"""For a request's line and headers, and likewise for its trailers. It is checked after each piece."""
PIECE_BYTES = 8 << 10
MAX_UNREAD_PONGS = 512
KERNEL_BACKLOG_BYTES = 128 << 10
MAX_FRAGMENTS_APART = 1024

_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)  # A Python built for an old Linux lacks the name.


class _HoldingHeads:
    """A transport that sends a response's head in one packet with its body. A second costs a sixth of a request.

    It keeps a head back until the next write, or until the end of the loop's turn.
    """

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._call_soon = loop.call_soon
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self.is_closing():
            self._head = b""
        elif self._head:
            self._transport.writelines((self._head, data))
            self._head = b""
        elif data[:9] == b"HTTP/1.1 ":
            self._head = bytes(data)
            self._call_soon(self.flush)
        else:
            self._transport.write(data)

    def flush(self) -> None:
        if self._head and not self.is_closing():
            self._transport.write(self._head)
        self._head = b""

    def close(self) -> None:
        self.flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)


class _Flow(FlowControl):
    """uvicorn reads on after each response, even with thousands of pipelined requests waiting."""

    backlog = b""
    """What has been read and not yet parsed."""

    def resume_reading(self) -> None:
        if not self.backlog:
            super().resume_reading()


class Protocol(HttpToolsProtocol):
    """Parses a piece at a time, and no further while a request waits for its turn."""

    flow: _Flow
    _head_bytes = 0
    _answering: RequestResponseCycle | None = None

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket, self._holder = transport, _HoldingHeads(transport, self.loop)
        self.transport = cast(asyncio.Transport, self._holder)
        self.flow = _Flow(transport)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        # uvicorn tells only the last request that it has parsed.
        if self._answering is not None and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()

    def data_received(self, data: bytes) -> None:
        data, start = self.flow.backlog + data, 0
        while start < len(data) and not self.pipeline:
            piece = data[start : start + PIECE_BYTES]
            start += len(piece)
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self.transport is self._socket or self.transport.is_closing():  # It is a WebSocket's now, or over.
                return
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse_head()
                return
        self.flow.backlog = data[start:]
        if self.flow.backlog:
            self.flow.pause_reading()

    def _refuse_head(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            status = HTTPStatus(414 if len(getattr(self, "url", b"")) > MAX_HEAD_BYTES // 2 else 431)
            head = f"HTTP/1.1 {status.value} {status.phrase}\r\ncontent-length: 0\r\nconnection: close\r\n\r\n"
            self.transport.write(head.encode())
        self.transport.close()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        super().on_response_complete()
        if self.flow.backlog and not self.pipeline and not self.transport.is_closing():
            self.data_received(b"")
            if not self.pipeline:
                self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        super()._start_asgi_task(cycle, app)

    def handle_websocket_upgrade(self) -> None:
        self._holder.flush()
        self.transport = self._socket
        self.flow.backlog = b""
        self.flow.resume_reading()
        super().handle_websocket_upgrade()


class SocketProtocol(WebSocketsSansIOProtocol):
    """A pong that is late proves nothing while we are not reading, or while the client is working through our data."""

    _alive = False
    _unread_pongs = _unsent_bytes = 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        # Otherwise megabytes wait in the kernel, ahead of the ping, where we cannot see them go.
        transport.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, KERNEL_BACKLOG_BYTES)

    def data_received(self, data: bytes) -> None:
        self._alive = True
        super().data_received(data)

    def resume_writing(self) -> None:
        self._alive, self._unread_pongs = True, 0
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
