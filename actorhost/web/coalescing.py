"""Joins small writes to a connection, since a system call and a packet cost more than all else in one."""

from __future__ import annotations

import asyncio
from typing import Any

HELD_BYTES = 16 << 10


class CoalescingTransport:
    """Stands for a transport, and holds what is written until the end of the loop's round, or until there is much.

    So a response's head goes with its body, and a burst of a socket's messages goes together.
    """

    __slots__ = ("_bytes", "_held", "_loop", "_transport", "is_closing")

    def __init__(self, transport: asyncio.Transport, loop: asyncio.AbstractEventLoop) -> None:
        self.is_closing = transport.is_closing
        self._transport = transport
        self._loop = loop
        self._held: list[bytes] = []
        self._bytes = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        if not self._held:
            self._loop.call_soon(self.flush)
        self._held.append(data)
        self._bytes += len(data)
        if self._bytes > HELD_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._held:
            held, self._held, self._bytes = self._held, [], 0
            if not self.is_closing():
                self._transport.writelines(held)

    def close(self) -> None:
        self.flush()
        self._transport.close()
