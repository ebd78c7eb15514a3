"""Whether a node's store can be written, which a readiness probe asks."""

from __future__ import annotations

import contextvars
import math

import trio

from actorhost.core.errors import StorageFaultError
from actorhost.core.events import logger
from actorhost.store.api import Store

READY = "ready"
"""The name of a `PING` that is answered only if the store can be written."""
PATIENCE_SECONDS = 2
TRUSTED_SECONDS = 0.5


class Readiness:
    """Finds out by writing, since a store that is idle has no failures to go by, and no successes after one.

    Anyone who can reach the port may ask. So there is one write at a time, in a task of its own because a disk that
    hangs cannot be cancelled, and its outcome answers for `TRUSTED_SECONDS`.
    """

    def __init__(self, store: Store, context: contextvars.Context) -> None:
        self._store = store
        self._context = context
        self._problem: str | None = None
        self._trusted_until = -math.inf
        self._written: trio.Event | None = None
        """For the write that is in flight."""
        self._overdue_at = math.inf
        self._scope = trio.CancelScope()

    async def check(self) -> None:
        """Raise `StorageFaultError` unless a write has just been made durable. It waits `PATIENCE_SECONDS` at most."""
        if self._written is None and trio.current_time() >= self._trusted_until:
            self._written, self._scope = trio.Event(), trio.CancelScope()
            self._overdue_at = trio.current_time() + PATIENCE_SECONDS
            trio.lowlevel.spawn_system_task(self._write, self._written, context=self._context.copy())
        if (written := self._written) is not None:
            with trio.move_on_at(self._overdue_at):
                await written.wait()
            if not written.is_set():
                self._conclude(f"it has not answered for {PATIENCE_SECONDS} s")
        if self._problem is not None:
            raise StorageFaultError(f"the store cannot be written: {self._problem}")

    def close(self) -> None:
        self._scope.cancel()

    async def _write(self, written: trio.Event) -> None:
        with self._scope:
            try:
                await self._store.check_writable()
            except Exception as error:
                self._conclude(str(error))
            else:
                self._conclude(None)
        self._written, self._trusted_until = None, trio.current_time() + TRUSTED_SECONDS
        written.set()

    def _conclude(self, problem: str | None) -> None:
        """The log gets the cause, which may name paths and addresses that a probe's answer should not."""
        if problem is not None and self._problem is None:
            logger.warning("this host is not ready, because its store cannot be written: %s", problem)
        elif problem is None and self._problem is not None:
            logger.warning("this host is ready again")
        self._problem = problem
