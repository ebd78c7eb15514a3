"""Decides how long idle objects stay in memory, and keeps to `max_resident`."""

from __future__ import annotations

import math
from collections import OrderedDict
from typing import Protocol

import trio

from actorhost.core.wakeup import Wakeup

STALL_SECONDS = 0.25
LEAST_IDLE_KEPT = 1_024


class Evictable(Protocol):
    def hibernate(self) -> None:
        """Leave memory now. This leads to `Residency.left`."""

    def make_room(self) -> None:
        """Hibernate early, because there are too many."""


class Residency:
    """Hibernates each object that has been idle for `hibernate_after`, and the longest idle when there are too many.

    By default only the idle objects are counted, so nobody ever waits here. Under `max_resident` all are, and a new one
    waits in line for a resident to go idle. The limit may be passed, because the residents may be waiting for the
    newcomer: an object that another one calls never waits, and a line that has stood still for `STALL_SECONDS` is let
    in.
    """

    def __init__(self, hibernate_after: float, max_resident: int | None, store_capacity: int) -> None:
        self.hibernate_after = hibernate_after
        self._now = trio.lowlevel.current_clock().current_time
        self._most = max_resident or math.inf
        self._most_idle = max_resident or max(store_capacity, LEAST_IDLE_KEPT)
        self._present: set[Evictable] = set()
        self._stalling: set[Evictable] = set()
        """Those that have been busy since the line last stalled. Nobody waits for them again."""
        self._idle: OrderedDict[Evictable, float] = OrderedDict()
        self._line: OrderedDict[Evictable, trio.Event] = OrderedDict()
        self._stalls_at = math.inf
        self._balancing = False
        self._wakeup = Wakeup()

    @property
    def anyone_waiting(self) -> bool:
        return bool(self._line)

    async def admit(self, resident: Evictable, *, at_once: bool) -> None:
        """Wait until there is room."""
        if at_once or self._most == math.inf:
            self._present.add(resident)
            self._balance()
            return
        if not self._line:
            self._line_moved()
        self._line[resident] = admitted = trio.Event()
        self._balance()
        if not admitted.is_set():
            await admitted.wait()

    def admit_now(self, resident: Evictable) -> None:
        """Let in one that may be waiting in line."""
        if resident in self._line:
            self._present.add(resident)
            self._line.pop(resident).set()

    def became_busy(self, resident: Evictable) -> None:
        self._idle.pop(resident, None)

    def became_idle(self, resident: Evictable) -> None:
        now, idle = self._now(), self._idle
        if resident in idle:
            idle[resident] = now
            idle.move_to_end(resident)
            return
        idle[resident] = now
        self._stalling.discard(resident)
        self._wakeup.notify_by(now + self.hibernate_after)
        self._balance()

    def left(self, resident: Evictable) -> None:
        self._present.discard(resident)
        self._stalling.discard(resident)
        self._idle.pop(resident, None)
        self._line.pop(resident, None)
        if self._line:
            self._balance()

    def _balance(self) -> None:
        if self._balancing:  # Each that hibernates comes back here.
            return
        self._balancing = True
        try:
            while self._idle and (
                len(self._present) + len(self._line) > self._most or len(self._idle) > self._most_idle
            ):
                next(iter(self._idle)).make_room()
            while self._line and len(self._present) - len(self._stalling) < self._most:
                self.admit_now(next(iter(self._line)))
                self._line_moved()
        finally:
            self._balancing = False

    def _line_moved(self) -> None:
        self._stalls_at = self._now() + STALL_SECONDS
        self._wakeup.notify_by(self._stalls_at)

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            now = self._now()
            if self._line and now >= self._stalls_at:
                self._stalling = set(self._present)
                while self._line:
                    self.admit_now(next(iter(self._line)))
            next_look = self._stalls_at if self._line else math.inf
            while self._idle:
                resident, since = next(iter(self._idle.items()))
                if since + self.hibernate_after > now:
                    next_look = min(next_look, since + self.hibernate_after)
                    break
                resident.hibernate()
            await self._wakeup.wait_until(next_look)
