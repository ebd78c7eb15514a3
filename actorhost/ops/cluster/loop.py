"""Lets the commands, which block, use a cluster's database, which is asynchronous."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import TypeVar

import trio

from actorhost.core.errors import ActorHostError, StorageFaultError

T = TypeVar("T")


class DatabaseFailedError(ActorHostError):
    """The database is away, or has refused. That is no fault of the object that was being read."""


class Loop:
    """An event loop in a thread of its own, on which connections last from one call to the next."""

    def __init__(self) -> None:
        async def idle() -> None:
            started.set_result(trio.lowlevel.current_trio_token())
            await self._closed.wait()

        started: Future[trio.lowlevel.TrioToken] = Future()
        self._closed = trio.Event()
        self._thread = threading.Thread(target=trio.run, args=(idle,), name="actorhost database", daemon=True)
        self._thread.start()
        self._token = started.result()

    def run(self, operation: Callable[..., Awaitable[T]], *args: object) -> T:
        try:
            return trio.from_thread.run(operation, *args, trio_token=self._token)
        except StorageFaultError as error:
            raise DatabaseFailedError(str(error)) from None

    def call(self, function: Callable[[], None]) -> None:
        trio.from_thread.run_sync(function, trio_token=self._token)

    def close(self) -> None:
        """Cancels whatever an interrupted caller has left running."""
        self.call(self._closed.set)
        self._thread.join()
