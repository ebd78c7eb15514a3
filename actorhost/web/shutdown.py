"""Keeps an app's open responses from holding up uvicorn's exit.

ASGI tells an app of a shutdown only after every response has ended, and by default uvicorn waits for that without
limit. So the app finds the server, as the object whose method handles SIGTERM, and uses two of its public attributes:
`should_exit`, and `config.timeout_graceful_shutdown`. A signal handler of our own would hide the server from other
libraries that look for it in this way, and could not end the wait for a client that has stopped reading.
"""

from __future__ import annotations

import asyncio
import contextlib
import signal
from collections.abc import Iterator

import anyio
import uvicorn
from trio.lowlevel import in_trio_task

POLL_SECONDS = 0.1


class Shutdown:
    """What one app knows of its server's exit. Under any server but uvicorn it does nothing."""

    def __init__(self) -> None:
        self._drain: float | None = None
        self._server: uvicorn.Server | None = None
        self._scopes: set[anyio.CancelScope] = set()
        self._polling: asyncio.TimerHandle | None = None

    @property
    def has_begun(self) -> bool:
        return self._server is not None and self._server.should_exit

    def limit_wait_to(self, drain: float) -> None:
        """Have the server wait this long for requests in flight, unless its user has set a time."""
        if self._drain is None:
            self._drain = drain
            self._find_server()

    def _find_server(self) -> None:
        for number in (signal.SIGTERM, signal.SIGINT):
            server = getattr(signal.getsignal(number), "__self__", None)
            if isinstance(server, uvicorn.Server):
                self._server = server
                if server.config.timeout_graceful_shutdown is None:
                    server.config.timeout_graceful_shutdown = self._drain  # type: ignore[assignment]
                return

    @contextlib.contextmanager
    def cancelling(self, scope: anyio.CancelScope) -> Iterator[None]:
        """Within the block, cancel `scope` when the server is told to stop."""
        if self._polling is None and not in_trio_task():
            self._find_server()
            if self._server is not None:
                self._poll()
        self._scopes.add(scope)
        try:
            yield
        finally:
            self._scopes.remove(scope)
            if not self._scopes and self._polling is not None:
                self._polling.cancel()
                self._polling = None

    def _poll(self) -> None:
        self._polling = asyncio.get_running_loop().call_later(POLL_SECONDS, self._poll)
        if self.has_begun:
            for scope in list(self._scopes):
                scope.cancel()
