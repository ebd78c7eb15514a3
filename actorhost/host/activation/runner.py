"""One task for all the objects' work that cannot suspend."""

from __future__ import annotations

from collections.abc import Callable

import trio

from actorhost.core.wakeup import Wakeup


class Runner:
    """Calls plain functions in the next round of the event loop. A task for each would cost more than most of them."""

    def __init__(self) -> None:
        self._queue: list[Callable[[], None]] = []
        self._wakeup = Wakeup()

    def call_soon(self, work: Callable[[], None]) -> None:
        """`work` raises nothing."""
        self._queue.append(work)
        self._wakeup.notify()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            await (trio.lowlevel.checkpoint() if self._queue else self._wakeup.wait())
            queue, self._queue = self._queue, []
            for work in queue:
                work()
