"""An asyncio loop for a trio run that has none."""

from __future__ import annotations

import asyncio
import contextlib
import math
import selectors
from collections.abc import Callable
from contextvars import Context
from typing import Any

import trio

from actorhost.core.errors import HostClosedError
from actorhost.core.trio_internals import outside_of_task
from actorhost.core.wakeup import Wakeup

LINGER_SECONDS = 1
"""How long the tasks that are left at the end are waited for. They may be shielded, or be waiting for threads."""
ROUNDS_PER_STEP = 16
"""How many of its own rounds the loop may have for each of trio's."""

_own: trio.lowlevel.RunVar[Loop | None] = trio.lowlevel.RunVar("actorhost.asyncio_loop", default=None)


def current_loop() -> asyncio.AbstractEventLoop:
    """The loop whose guest trio is; or else the trio run's own, which a simulator's clock may supply."""
    with contextlib.suppress(RuntimeError):
        return asyncio.get_running_loop()
    if (loop := _own.get()) is None:
        loop = getattr(trio.lowlevel.current_clock(), "_new_asyncio_loop", Loop)()
        try:
            trio.lowlevel.spawn_system_task(loop.serve)
        except RuntimeError:
            loop.close()
            raise HostClosedError("the trio run is ending") from None
        _own.set(loop)
    return loop


class Selector(selectors.DefaultSelector):
    """It never blocks its loop. It tells `wants_events` for how long the loop would have."""

    def __init__(self, wants_events: Callable[[float], bool]) -> None:
        super().__init__()
        self._wants_events = wants_events

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        return self.events(0) if self._wants_events(math.inf if timeout is None else timeout) else []

    def events(self, timeout: float) -> list[tuple[selectors.SelectorKey, int]]:
        return super().select(timeout)


class Loop(asyncio.SelectorEventLoop):
    """asyncio's standard loop, on trio's clock. A trio task runs it whenever it has something to do.

    Its code finds what it would on a loop whose guest trio is: a trio run, and no trio task.
    """

    def __init__(self) -> None:
        self.selector = Selector(self._begin_round)
        self.wakeup = Wakeup()
        self.has_events = False
        self._now = trio.lowlevel.current_clock().current_time
        self._rounds_left = 0
        self._idle_for = 0.0
        super().__init__(self.selector)
        self._clock_resolution = 1e-6  # After months of virtual time, a float is coarser than the system's clock.

    def time(self) -> float:
        return self._now()

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        self._got_work()
        return super().call_soon(callback, *args, context=context)

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        self._got_work()
        return super().call_at(when, callback, *args, context=context)

    def _got_work(self) -> None:
        self._idle_for = 0
        self.wakeup.notify()

    def run_rounds(self, most: int) -> float:
        """Run until it is idle, or for `most` rounds. Give the seconds until it has more to do."""
        self._rounds_left, self._idle_for = most, 0
        # A task that raises one of these has it as its result too, so whoever awaits that gets it.
        with outside_of_task(), contextlib.suppress(KeyboardInterrupt, SystemExit):
            self.run_forever()
        return self._idle_for

    def _begin_round(self, timeout: float) -> bool:
        has_events, self.has_events = self.has_events, False
        self._rounds_left -= 1
        self._idle_for = 0 if has_events else timeout
        if self._idle_for or not self._rounds_left:
            self.stop()
        return has_events

    async def serve(self) -> None:
        """Drive it until the trio run ends. Then cancel its tasks and close it, as `asyncio.run` would."""
        driving = trio.CancelScope(shield=True)

        async def drive() -> None:
            with driving:
                await self.drive()

        with contextlib.closing(self):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(drive)
                try:
                    await trio.sleep_forever()
                finally:
                    driving.deadline = trio.current_time() + LINGER_SECONDS
                    self.create_task(_end_tasks()).add_done_callback(lambda _: driving.cancel())

    async def drive(self) -> None:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._watch_selector)
            while True:
                await self.rest(self.run_rounds(ROUNDS_PER_STEP))

    async def rest(self, seconds: float) -> None:
        """Wait for that long, or until it has work."""
        if not seconds:
            await trio.lowlevel.checkpoint()
        elif seconds == math.inf:
            await self.wakeup.wait()
        else:
            await self.wakeup.wait_until(self.time() + seconds)

    async def _watch_selector(self) -> None:
        while True:
            await trio.lowlevel.wait_readable(self.selector)
            self.has_events = True
            self.wakeup.notify()
            while self.has_events:
                await trio.lowlevel.checkpoint()


async def _end_tasks() -> None:
    others = asyncio.all_tasks() - {asyncio.current_task()}
    for task in others:
        task.cancel()
    await asyncio.gather(*others, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()
