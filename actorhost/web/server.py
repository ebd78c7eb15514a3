"""The server behind `actorhost serve`: uvicorn, with a limit on its connections."""

from __future__ import annotations

import asyncio
import contextlib
import socket
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from http import HTTPStatus
from typing import Any

import uvicorn
from starlette.types import ASGIApp

from actorhost.core.values import MIB
from actorhost.web.connections import Connections, last_response
from actorhost.web.protocol import Protocol
from actorhost.web.socket_protocol import SocketProtocol

SWEEP_SECONDS = 1
ACCEPTS_AT_ONCE = 16
"""A connection that is closed to make room keeps its descriptor until the loop's next round. This bounds those."""
MAX_REFUSED_KEPT = 8
RETRY_ACCEPT_SECONDS = 0.1
KERNEL_BACKLOG_BYTES = 128 << 10

_TCP_NOTSENT_LOWAT = getattr(socket, "TCP_NOTSENT_LOWAT", 25)  # A Python built for an old Linux lacks the name.


class Server(uvicorn.Server):
    """Serves `app` on `listener`, to at most `max_connections` at once. `options` go to `uvicorn.Config`.

    It accepts connections itself, because the event loop would take a descriptor for each one that is waiting before
    any could be refused. At the limit, a new connection replaces the one that has been idle longest, or gets a 503.

    As it stops, it keeps each idle connection for `linger` seconds, for a request that may be on its way. That is for
    a server that has a successor. `on_shutdown` is called first, and may set it.
    """

    def __init__(
        self,
        app: ASGIApp,
        listener: socket.socket,
        max_connections: int,
        on_shutdown: Callable[[], None] = lambda: None,
        **options: Any,
    ) -> None:
        config = uvicorn.Config(
            app,
            http=Protocol,
            ws=SocketProtocol,
            lifespan="off",
            access_log=False,
            server_header=False,
            ws_max_size=MIB,
            ws_per_message_deflate=False,
            **options,
        )
        super().__init__(config)
        self.linger: float = 0
        self._on_shutdown = on_shutdown
        self._listener = listener
        self._max_connections = max_connections
        self._connections = Connections()
        self._starting: dict[asyncio.Task[Any], Protocol] = {}
        """Accepted connections that the loop has yet to read from."""
        self._refused: deque[socket.socket] = deque()

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets=[])
        self._loop = asyncio.get_running_loop()
        self._listener.setblocking(False)
        self._listening = self._loop.call_soon(self._listen)
        self._sweeping = self._loop.call_later(SWEEP_SECONDS, self._sweep)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._on_shutdown()
        self._listening.cancel()
        self._loop.remove_reader(self._listener.fileno())
        self._listener.close()
        try:
            if self._starting:
                await asyncio.wait(self._starting)
            self._connections.linger = self.linger
            await super().shutdown()
        finally:
            self._sweeping.cancel()
            self._close_refused(keep=0)

    def _listen(self) -> None:
        self._loop.add_reader(self._listener.fileno(), self._accept)

    def _accept(self) -> None:
        for _ in range(ACCEPTS_AT_ONCE):
            unread = [protocol.slot for protocol in self._starting.values()]
            unplaced = sum(slot is None for slot in unread)
            full = len(self._connections.open) + unplaced >= self._max_connections
            idle = self._connections.longest_idle()
            if full and idle in unread:
                return  # Whether those are idle is known in a round or two, and the listener will still be readable.
            try:
                client, _ = self._listener.accept()
            except BlockingIOError:
                return
            except ConnectionError:
                continue
            except OSError:  # Other code has used up the descriptors, or the kernel is short of memory.
                self._loop.remove_reader(self._listener.fileno())
                self._listening = self._loop.call_later(RETRY_ACCEPT_SECONDS, self._listen)
                return
            client.setblocking(False)
            if not full:
                self._start(client)
            elif idle is not None:
                idle.dismiss(HTTPStatus.SERVICE_UNAVAILABLE)
                self._start(client)
            else:
                self._refuse(client)

    def _start(self, client: socket.socket) -> None:
        async def start() -> None:
            try:
                client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                # Otherwise megabytes wait in the kernel, where we cannot see a slow client taking them.
                with contextlib.suppress(OSError):
                    client.setsockopt(socket.IPPROTO_TCP, _TCP_NOTSENT_LOWAT, KERNEL_BACKLOG_BYTES)
                await self._loop.connect_accepted_socket(lambda: protocol, client)
            except OSError:  # The client has gone already.
                client.close()

        protocol = Protocol(self.config, self.server_state, self._connections)
        task = self._loop.create_task(start())
        self._starting[task] = protocol
        task.add_done_callback(self._starting.pop)

    def _refuse(self, client: socket.socket) -> None:
        """Answer 503, and close a little later, since a request that meets a closed socket causes a reset."""
        with contextlib.suppress(OSError):
            client.send(last_response(HTTPStatus.SERVICE_UNAVAILABLE))
            client.shutdown(socket.SHUT_WR)
        self._refused.append(client)
        self._close_refused(keep=MAX_REFUSED_KEPT)

    def _close_refused(self, *, keep: int) -> None:
        while len(self._refused) > keep:
            with self._refused.popleft() as client, contextlib.suppress(OSError):
                client.recv(1 << 16)

    def _sweep(self) -> None:
        self._sweeping = self._loop.call_later(SWEEP_SECONDS, self._sweep)
        self._connections.sweep(stopping=self.should_exit)
        self._close_refused(keep=0)


class SideServer(Server):
    """A second server in the process, which leaves the signals to the first."""

    @contextlib.contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Serve for the length of a block, or until `should_exit` is set."""
        serving = asyncio.create_task(self.serve())
        try:
            yield
        finally:
            self.should_exit = True
            await serving
