"""The connections that `serve` holds: how many there may be, and when one that is doing nothing is closed."""

from __future__ import annotations

import asyncio
import resource
import time
from collections import OrderedDict
from http import HTTPStatus

from actorhost.core.errors import InvalidInputError
from actorhost.web import exchange

DEFAULT_MAX_CONNECTIONS = 10_000
MAX_STORAGE_DESCRIPTORS = 50_000
MIN_PROGRAM_DESCRIPTORS = 64
HEAD_SECONDS = 30
"""How long a client has to send a request's line and headers, from when it connected or got its last response."""
KEEP_ALIVE_SECONDS = 5
"""How long a connection is kept after a response, if nothing more comes on it."""


def connection_limit(wanted: int | None) -> int:
    """How many connections to hold at most, so that storage and the program's own code never lack a descriptor.

    Storage may take half of the process's descriptors, and an eighth is left for the program.
    """
    descriptors, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if descriptors == resource.RLIM_INFINITY:
        return wanted or DEFAULT_MAX_CONNECTIONS
    kept = min(descriptors // 2, MAX_STORAGE_DESCRIPTORS) + max(descriptors // 8, MIN_PROGRAM_DESCRIPTORS)
    room = max(descriptors - kept, 0)
    if room < (wanted or 1):
        raise InvalidInputError(
            f"a limit of {descriptors} open files leaves room for {room} connections. Raise it with `ulimit -n`."
        )
    return wanted or min(room, DEFAULT_MAX_CONNECTIONS)


def last_response(status: int) -> bytes:
    """A response with no body, for a connection that is about to be closed."""
    retry = "retry-after: 1\r\n" if status == HTTPStatus.SERVICE_UNAVAILABLE else ""
    phrase = HTTPStatus(status).phrase
    return f"HTTP/1.1 {status} {phrase}\r\n{retry}content-length: 0\r\nconnection: close\r\n\r\n".encode()


class Slot:
    """One connection's place among `Connections`. Its protocol, HTTP or WebSocket, reports here what it is doing."""

    __slots__ = (
        "_connections",
        "_flushing",
        "_unsent_bytes",
        "_wrote_at",
        "complete",
        "expects_response",
        "silent",
        "transport",
    )

    def __init__(self, connections: Connections, transport: asyncio.Transport) -> None:
        self._connections = connections
        self.transport = transport
        self.expects_response = True
        """False between requests, when a client would take a response for the answer to its next one."""
        self.complete = True
        """Whether all that has been written ends with a whole response."""
        self.silent = False
        """Whether it has had a response, and nothing has come on it since."""
        self._flushing = False
        self._unsent_bytes = 0
        self._wrote_at = time.monotonic()
        connections.open.add(self)
        self.mark_idle()

    @property
    def is_lingering(self) -> bool:
        """Whether its server is stopping, and lets each client finish what it has begun."""
        return self._connections.linger > 0

    def mark_busy(self) -> None:
        """A request or a WebSocket has begun."""
        self.complete = self._flushing = False
        self._connections.idle.pop(self, None)

    def mark_idle(self) -> None:
        """No request is in progress. The connection counts as idle once its last response has been sent."""
        self.complete = True
        self._flushing = self.transport.get_write_buffer_size() > 0
        if not self._flushing:
            self._connections.idle[self] = time.monotonic()

    def mark_progress(self) -> None:
        """The client has taken some of what was waiting for it."""
        self._wrote_at = time.monotonic()

    def release(self) -> None:
        self._connections.open.discard(self)
        self._connections.idle.pop(self, None)

    def dismiss(self, status: int) -> None:
        """Close an idle connection, and answer with `status` if its client is waiting for an answer."""
        if self.expects_response and not self.transport.is_closing():
            self.transport.write(last_response(status))
        self.abort()

    def abort(self) -> None:
        self.release()
        self.transport.abort()

    def check_writing(self, now: float) -> None:
        """Abort if the client has stopped reading. Closing would wait, for ever, to send what is left."""
        before, self._unsent_bytes = self._unsent_bytes, self.transport.get_write_buffer_size()
        if not before or self._unsent_bytes < before:
            self._wrote_at = now
        elif now - self._wrote_at > exchange.STALL_SECONDS:
            self.abort()
            return
        if self._flushing:
            self.mark_idle()


class Connections:
    """All the open connections. One periodic `sweep` enforces their time limits, so that a request needs no timer."""

    def __init__(self) -> None:
        self.open: set[Slot] = set()
        self.idle: OrderedDict[Slot, float] = OrderedDict()
        """Those with no request in progress, and since when. The longest idle comes first."""
        self.linger: float = 0
        """Set as a server stops that has a successor: how long an idle connection is kept for one more request."""

    def longest_idle(self) -> Slot | None:
        return next(iter(self.idle), None)

    def sweep(self, *, stopping: bool) -> None:
        """Close the connections whose clients have stalled or fallen silent.

        A server that is `stopping` does not wait to flush a WebSocket, or a response that was cut short.
        """
        now = time.monotonic()
        while (slot := self.longest_idle()) and now - self.idle[slot] > HEAD_SECONDS:
            slot.dismiss(HTTPStatus.REQUEST_TIMEOUT)
        for slot in list(self.open):
            is_cut_short = stopping and slot.transport.is_closing() and not slot.complete
            if is_cut_short or (slot.silent and now - self.idle.get(slot, now) > KEEP_ALIVE_SECONDS):
                slot.abort()
            else:
                slot.check_writing(now)
