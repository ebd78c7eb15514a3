"""uvicorn's HTTP protocol as `serve` uses it: with a bound on all that a client can make it hold."""

from __future__ import annotations

import asyncio
from typing import Any

from uvicorn import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle
from uvicorn.server import ServerState

from actorhost.web.connections import Connections, Slot, last_response
from actorhost.web.socket_protocol import SocketProtocol

MAX_HEAD_BYTES = 64 << 10
"""For a request's line and headers, and likewise for its trailers. It is checked after each piece."""
PIECE_BYTES = 8 << 10


class _Flow(FlowControl):
    """Reads no more while some input is unparsed.

    uvicorn reads on after each response, even with thousands of pipelined requests waiting.
    """

    backlog = b""
    """What has been read and not yet parsed."""

    def resume_reading(self) -> None:
        if not self.backlog:
            super().resume_reading()


class _CoalescingTransport:
    """Sends a response's head with the start of its body, so that a small one is one system call and one packet.

    The head is held until the next write, or the end of the loop's round.
    """

    __slots__ = ("_head", "_loop", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = loop
        self._head: bytes | None = None

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
            self._loop.call_soon(self.flush)
        elif not self.is_closing():
            head, self._head = self._head, b""
            self._transport.writelines((head, data))

    def flush(self) -> None:
        if self._head:
            self.write(b"")

    def end_response(self) -> None:
        if self._head:  # The answer to a HEAD has no second write.
            self.write(b"")
        self._head = None

    def close(self) -> None:
        self.flush()
        self._transport.close()


class Protocol(HttpToolsProtocol):
    """Limits a request's head, and stops parsing while a pipelined request waits. It keeps its `Slot` informed."""

    flow: _Flow
    slot: Slot = None  # type: ignore[assignment]
    """None until the connection is made, like uvicorn's `transport`."""
    _head_bytes = 0
    _upgraded = False
    _answering: RequestResponseCycle | None = None
    _coalescing: _CoalescingTransport

    def __init__(self, config: Config, server_state: ServerState, connections: Connections) -> None:
        super().__init__(config, server_state, app_state={})
        self._all_connections = connections

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self.flow = _Flow(transport)
        self._coalescing = _CoalescingTransport(transport, self.loop)
        self.slot = Slot(self._all_connections, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.slot.release()
        super().connection_lost(exc)
        # uvicorn tells only the last request that it has parsed.
        if self._answering is not None and not self._answering.response_complete:
            self._answering.disconnected = True
            self._answering.message_event.set()

    def data_received(self, data: bytes) -> None:
        self.slot.silent = False
        data, start = self.flow.backlog + data, 0
        while start < len(data) and not self.pipeline:
            piece = data[start : start + PIECE_BYTES]
            start += len(piece)
            self._head_bytes += len(piece)
            super().data_received(piece)
            if self._upgraded or self.transport.is_closing():
                return
            if self._head_bytes > MAX_HEAD_BYTES:
                self._refuse_head()
                return
        self.flow.backlog = data[start:]
        if self.flow.backlog:
            self.flow.pause_reading()

    def _refuse_head(self) -> None:
        if self.cycle is None or self.cycle.response_complete:
            self.transport.write(last_response(414 if len(getattr(self, "url", b"")) > MAX_HEAD_BYTES // 2 else 431))
        self.transport.close()

    def shutdown(self) -> None:
        """When lingering, close only after a response that says so, or after a silence.

        A client that has been told that it may keep the connection could be sending on it as it closes.
        """
        if not (linger := self._all_connections.linger):
            super().shutdown()
            return
        self.retire(linger)
        self.slot.silent = False
        self.timeout_keep_alive = linger  # type: ignore[assignment]
        if self.cycle is None or self.cycle.response_complete:
            self._unset_keepalive_if_required()
            self.timeout_keep_alive_task = self.loop.call_later(linger, self.timeout_keep_alive_handler)

    def resume_writing(self) -> None:
        self.slot.mark_progress()
        super().resume_writing()

    def on_message_begin(self) -> None:
        self.slot.expects_response = True
        super().on_message_begin()

    def on_body(self, body: bytes) -> None:
        self._head_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._head_bytes = 0
        super().on_message_complete()

    def on_response_complete(self) -> None:
        self._coalescing.end_response()
        if not self._upgraded:  # An upgrade may have been pipelined behind this request.
            self.slot.mark_idle()
        if self.pipeline or self._all_connections.linger or self.transport.is_closing():
            super().on_response_complete()
        else:  # uvicorn would also set a timer, whose work the sweep does.
            self.slot.silent = True
            self.flow.resume_reading()
        if self.flow.backlog and not self.pipeline and not self.transport.is_closing():
            self.data_received(b"")
            if not self.pipeline:
                self.flow.resume_reading()

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        self._answering = cycle
        cycle.transport = self._coalescing  # type: ignore[assignment]
        self.slot.expects_response = False
        self.slot.mark_busy()
        super()._start_asgi_task(cycle, app)

    def handle_websocket_upgrade(self) -> None:
        self._upgraded = True
        self.slot.mark_busy()
        self.flow.backlog = b""
        self.flow.resume_reading()
        super().handle_websocket_upgrade()
        protocol = self.transport.get_protocol()
        assert isinstance(protocol, SocketProtocol)
        protocol.slot = self.slot
        if self.slot.is_lingering:
            protocol.shutdown()
