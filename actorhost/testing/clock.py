"""Virtual time."""

from __future__ import annotations

import math
from collections.abc import Callable
from time import monotonic

import trio
import trio.testing

from actorhost.core.times import SECOND
from actorhost.core.trio_internals import anyone_waits_for_idle
from actorhost.testing.asyncio_loop import SimulatedLoop
from actorhost.testing.threads import Threads

DEADLOCK_SECONDS = 2
POLL_SECONDS = 0.001


class VirtualTime(trio.abc.Instrument):
    """Drives trio's clock and the host's wall clock. Time stands still until no task and no thread can go on."""

    def __init__(self, start: int, on_step: Callable[[trio.lowlevel.Task], None], threads: Threads) -> None:
        self.seconds = 0.0
        self.on_deadlock: Callable[[], None] | None = None
        self.on_move: Callable[[], None] | None = None
        self.asyncio_loop: SimulatedLoop | None = None
        self._stuck_since = 0.0
        self._start = start
        self._on_step = on_step
        self._threads = threads
        self._polled = False
        self._sleepers: set[trio.CancelScope] = set()
        self._waiting_for_threads = trio.lowlevel.ParkingLot()

    # The wall clock

    def now(self) -> int:
        return self._start + round(self.seconds * SECOND)

    async def sleep_until(self, when: int) -> None:
        deadline = max((when - self._start) / SECOND, math.nextafter(self.seconds, math.inf))
        with trio.CancelScope(deadline=deadline if when > self.now() else self.seconds) as scope:
            self._sleepers.add(scope)
            try:
                await trio.sleep_forever()
            finally:
                self._sleepers.remove(scope)

    def set_wall_clock(self, when: int) -> None:
        self._start += when - self.now()
        self._moved()
        for scope in self._sleepers:
            scope.cancel()

    def _moved(self) -> None:
        if self.on_move is not None:
            self.on_move()

    # trio's clock

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self._polled, self._stuck_since = False, 0.0
        self._on_step(task)

    def real_wait_for(self, deadline: float) -> float:
        """trio asks this when no task is ready."""
        if deadline <= self.seconds:
            return 0
        if (loop := self.asyncio_loop) is None:
            return self._wait_or_jump(deadline)
        return 0 if loop.wake_for_news() else min(self._wait_or_jump(deadline), POLL_SECONDS)

    def _outside_is_working(self) -> bool:
        return self._threads.are_working() or (self.asyncio_loop is not None and self.asyncio_loop.awaits_outside)

    def _wait_or_jump(self, deadline: float) -> float:
        if self._outside_is_working():
            return math.inf
        if self._waiting_for_threads.unpark_all():
            return 0
        if anyone_waits_for_idle():
            return math.inf
        if deadline == math.inf:
            return self._wait_for_outside()
        if self._polled:
            self.seconds = deadline
            self._moved()
        self._polled = not self._polled  # I/O that is ready gets its turn before time moves.
        return 0

    def _wait_for_outside(self) -> float:
        """Only real I/O can help now."""
        if self.on_deadlock is None:
            return math.inf
        self._stuck_since = self._stuck_since or monotonic()
        if monotonic() - self._stuck_since < DEADLOCK_SECONDS:
            return DEADLOCK_SECONDS
        self.on_deadlock()
        self.on_deadlock = None
        return 0

    async def quiet(self) -> None:
        """Wait until nothing more can happen at this instant."""
        while True:
            await trio.testing.wait_all_tasks_blocked()
            if self._outside_is_working():
                await self._waiting_for_threads.park()
                continue
            # Deadlines that differ only by rounding are one instant.
            gap = trio.lowlevel.current_statistics().seconds_to_next_deadline
            if gap > 0.5 / SECOND:
                return
            await trio.sleep(max(gap, 0))

    async def advance(self, length: int) -> None:
        await trio.sleep_until(max(self.seconds, (round(self.seconds * SECOND) + length) / SECOND))
        await self.quiet()
