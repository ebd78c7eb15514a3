"""Decides which objects are in memory: it hibernates the idle ones, and keeps within the descriptor limit."""

from __future__ import annotations

import contextlib
import fcntl
import heapq
import itertools
import math
import os
import resource
from collections import OrderedDict
from typing import TYPE_CHECKING

import trio

from actorhost.core.errors import OverloadedError
from actorhost.core.nap import Nap
from actorhost.host.ending import Ending
from actorhost.storage.disk import syncs_at_once

if TYPE_CHECKING:
    from actorhost.host.activation import Activation

DESCRIPTORS_PER_OBJECT = 3
MOST_OPEN_FILES = 16_384
CROWD = 512
"""By default, with more objects than this in memory, one that woke only for due work leaves as soon as that is done."""
STALL_SECONDS = 0.25
DEADLOCK_SECONDS = 30


def open_files_allowed() -> int:
    """How many objects can be open at once, leaving a quarter of the descriptors to the program."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    if limit == resource.RLIM_INFINITY:
        return MOST_OPEN_FILES
    return max(4, min((limit * 3 // 4 - syncs_at_once() - 8) // DESCRIPTORS_PER_OBJECT, MOST_OPEN_FILES))


def _grow_descriptor_table(size: int) -> None:
    """Linux doubles the table as it fills, and once there are threads each doubling stalls us for some 15 ms."""
    with contextlib.suppress(OSError), open(os.devnull) as any_file:
        os.close(fcntl.fcntl(any_file, fcntl.F_DUPFD_CLOEXEC, size))


class Residency:
    """`max_resident` gives way when every resident is busy. The descriptor limit never does.

    The last quarter of that limit is kept for objects that other objects call, and each level of such calls leaves
    half of the rest to the next. Otherwise callers could fill the host and wait forever for their callees.
    """

    def __init__(self, hibernate_after: float, max_resident: int | None) -> None:
        self._hibernate_after = hibernate_after
        self._now = trio.lowlevel.current_clock().current_time
        self._ceiling = open_files_allowed()
        _grow_descriptor_table(self._ceiling * DESCRIPTORS_PER_OBJECT)
        self._room = self._ceiling * 3 // 4
        self._limit = min(max_resident or self._room, self._room)
        self._crowd = CROWD if max_resident is None and hibernate_after < math.inf else math.inf
        self._open: set[Activation] = set()
        self._closing = 0
        self._idle: OrderedDict[Activation, float] = OrderedDict()
        self._waiting: dict[Activation, trio.Event] = {}
        self._line: list[tuple[int, int, Activation]] = []
        self._tickets = itertools.count()
        self._stalled_since = 0.0
        self._next_stall_check = math.inf
        self._nap = Nap()

    @property
    def anyone_waiting(self) -> bool:
        return bool(self._waiting)

    async def admit(self, activation: Activation) -> None:
        """Wait until the activation may open its file, or has ended."""
        if activation.ended:
            return
        if not self._waiting:
            self._note_movement(in_line=True)
        self._waiting[activation] = admitted = trio.Event()
        self.promote(activation)
        if not admitted.is_set():
            self._nap.end_by(self._next_stall_check)
            await admitted.wait()

    def promote(self, activation: Activation) -> None:
        """Put a waiting activation in line according to its depth."""
        if activation in self._waiting:
            heapq.heappush(self._line, (-activation.depth, next(self._tickets), activation))
            self._balance()

    def became_busy(self, activation: Activation) -> None:
        self._idle.pop(activation, None)

    def became_idle(self, activation: Activation) -> None:
        if activation.probing:
            activation.probe("idle")
        if (
            len(self._open) > self._crowd
            and not activation.called
            and not activation.waker.wakes_within(self._hibernate_after)
        ):
            activation.hibernate()
        if activation.ended:
            return
        now = self._now()
        if activation in self._idle:
            self._idle.move_to_end(activation)
        else:
            self._nap.end_by(now + self._hibernate_after)
        self._idle[activation] = now
        if self._waiting or len(self._open) > self._limit:
            self._balance()

    def ended(self, activation: Activation) -> None:
        self._idle.pop(activation, None)
        if activation in self._open:
            self._closing += 1
        elif activation in self._waiting:
            self._waiting.pop(activation).set()

    def closed(self, activation: Activation) -> None:
        if activation in self._open:
            self._open.remove(activation)
            self._closing -= 1
            self._note_movement(in_line=not activation.depth)
            self._balance()

    def _balance(self, *, stalled: bool = False) -> None:
        while self._line:
            activation = self._line[0][2]
            if activation in self._waiting:
                if len(self._open) >= self._capacity(activation.depth, stalled):
                    break
                self._open.add(activation)
                self._waiting.pop(activation).set()
                if not activation.depth:
                    self._note_movement(in_line=True)
            heapq.heappop(self._line)
        while self._idle and len(self._open) - self._closing + len(self._waiting) > self._limit:
            next(iter(self._idle)).hibernate()

    def _capacity(self, depth: int, stalled: bool) -> int:
        if depth:
            return self._ceiling - ((self._ceiling - self._room) >> depth)
        return self._room if stalled else self._limit

    def _note_movement(self, *, in_line: bool) -> None:
        """Callees that come and go show that there is no deadlock, but bring no other object nearer to its turn."""
        self._stalled_since = self._now()
        check = self._stalled_since + STALL_SECONDS
        self._next_stall_check = check if in_line else min(check, self._next_stall_check)
        if self._waiting:
            self._nap.end_by(self._next_stall_check)

    def _relieve_stall(self, now: float) -> None:
        self._balance(stalled=len(self._open) - self._closing >= self._limit)
        self._next_stall_check = now + (STALL_SECONDS if len(self._open) < self._room else DEADLOCK_SECONDS)
        if now >= self._stalled_since + DEADLOCK_SECONDS:
            for activation in [activation for activation in self._waiting if activation.depth]:
                reason = f"{activation.id!r} cannot wake: {len(self._open)} objects are busy. Raise `ulimit -n`."
                activation.end(Ending.ABORTED, OverloadedError(reason))

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            now = self._now()
            if self._waiting and now >= self._next_stall_check:
                self._relieve_stall(now)
            next_look = self._next_stall_check if self._waiting else math.inf
            while self._idle:
                activation, since = next(iter(self._idle.items()))
                if since + self._hibernate_after > now:
                    next_look = min(next_look, since + self._hibernate_after)
                    break
                activation.hibernate()
            await self._nap.take_until(next_look)
