"""Wall-clock time, and timers that follow it."""

from __future__ import annotations

import itertools
import math
import sys
import time
from collections.abc import Callable
from typing import Protocol

import trio
from sortedcontainers import SortedDict

from actorhost.core.times import SECOND

POLL_SECONDS = 0.5


class Clock(Protocol):
    """Wall-clock time, in microseconds since the Unix epoch."""

    def now(self) -> int: ...

    async def sleep_until(self, when: int) -> None:
        """Return no later than `when`, and perhaps earlier."""


class SystemClock:
    def now(self) -> int:
        return int(time.time() * SECOND)

    async def sleep_until(self, when: int) -> None:
        # trio's clock sees neither a suspend nor a change of the date, so no sleep may be long.
        await trio.sleep(max(0, min((when - self.now()) / SECOND, POLL_SECONDS)))


class VirtualClock(trio.abc.Clock):
    """A clock for trio that skips time, as trio's own `MockClock` does."""


def time_is_mocked() -> bool:
    """Any other clock of a program's own is taken to keep real time, since guessing wrong would fire alarms early."""
    # Importing trio.testing imports pytest, which would slow every start. Whoever has a MockClock has imported it.
    mock = getattr(sys.modules.get("trio.testing"), "MockClock", VirtualClock)
    return isinstance(trio.lowlevel.current_clock(), (mock, VirtualClock))


_mocked_since: trio.lowlevel.RunVar[float] = trio.lowlevel.RunVar("actorhost.mocked_since")


class MockedClock:
    """For when a test has mocked trio's clock: whatever time that skips is added to the date."""

    def __init__(self) -> None:
        self._clock = trio.lowlevel.current_clock()
        self._since = _mocked_since.get(time.monotonic())
        _mocked_since.set(self._since)

    def now(self) -> int:
        # A clock that runs by itself has counted the real time too.
        counted_twice = min(getattr(self._clock, "rate", 0), 1) * (time.monotonic() - self._since)
        return int((time.time() + self._clock.current_time() - counted_twice) * SECOND)

    async def sleep_until(self, when: int) -> None:
        await trio.sleep(max(0, (when + 1 - self.now()) / SECOND))


class Timers:
    """Calls plain functions at wall-clock times, never early, from one task. Each function has at most one time."""

    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._queue: SortedDict[tuple[int, int], Callable[[], None]] = SortedDict()
        self._places: dict[Callable[[], None], tuple[int, int]] = {}
        self._tiebreak = itertools.count()
        self._sleep = trio.CancelScope()
        self._sleeping_until = math.inf

    def set(self, callback: Callable[[], None], when: int | None) -> None:
        """Call `callback` at `when` instead of at any time set before; or, given None, not at all."""
        if (place := self._places.get(callback)) is not None:
            if place[0] == when:
                return
            del self._queue[place], self._places[callback]
        if when is not None:
            self._places[callback] = place = (when, next(self._tiebreak))
            self._queue[place] = callback
            if when < self._sleeping_until:
                self._sleep.cancel()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            for place in list(self._queue.irange(maximum=(self._clock.now() + 1, -1))):
                if (callback := self._queue.pop(place, None)) is not None:
                    del self._places[callback]
                    callback()
            with trio.CancelScope() as self._sleep:
                if self._queue:
                    self._sleeping_until = earliest = self._queue.peekitem(0)[0][0]
                    await self._clock.sleep_until(earliest)
                else:
                    self._sleeping_until = math.inf
                    await trio.sleep_forever()
