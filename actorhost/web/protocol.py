"""uvicorn's HTTP protocol, with a response's head and body sent in one packet. A second costs a sixth of a request."""

from __future__ import annotations

import asyncio
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol


class _HoldingHeads:
    """A transport that keeps a head back until the next write, or until the end of the loop's turn."""

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self._transport = transport
        self._call_soon = loop.call_soon
        self._head = b""
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head:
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


class Protocol(HttpToolsProtocol):
    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._socket, self._holder = transport, _HoldingHeads(transport, self.loop)
        self.transport = cast(asyncio.Transport, self._holder)

    def handle_websocket_upgrade(self) -> None:
        self._holder.flush()
        self.transport = self._socket
        super().handle_websocket_upgrade()
