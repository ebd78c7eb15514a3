"""Begins an activation's events in the order in which they came."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import TYPE_CHECKING, TypeAlias

from actorhost.host.calls import Call

if TYPE_CHECKING:
    from actorhost.host.activation import Activation

# These bound what one object begins in a round of the event loop, and so how long others wait for theirs.
TASKS_PER_ROUND = 32
INSTANT_CALLS_PER_TASK = 128
INSTANT_SECONDS_PER_TASK = 0.001

Work: TypeAlias = Callable[[], Awaitable[object]]


class Admission:
    """Each event in the queue keeps the object awake. It begins with a hold, which the object's start lifts."""

    __slots__ = ("_activation", "_most_takers", "_takers", "holds", "queue")

    def __init__(self, activation: Activation) -> None:
        self._activation = activation
        self.queue: deque[Call | Work] = deque()
        self.holds = 1
        self._takers = 0
        self._most_takers = TASKS_PER_ROUND

    def enqueue(self, event: Call | Work) -> None:
        if not self._activation.ended:
            self.queue.append(event)
            self._admit()

    @contextlib.contextmanager
    def holding(self) -> Iterator[None]:
        self.holds += 1
        # The next event may hold back the rest in its turn, and every task begun for them would be wasted.
        self._most_takers = 1
        try:
            yield
        finally:
            self.lift_hold()

    def lift_hold(self, _: object = None) -> None:
        self.holds -= 1
        self._admit()

    def _admit(self) -> None:
        activation = self._activation
        if self.holds or activation.ended:
            return
        if activation.file.lent:
            self.holds += 1
            activation.file.gate.hold(self.lift_hold)
            return
        first = self.queue[0] if self.queue else None
        most = 1 if isinstance(first, Call) and first.method.instant else self._most_takers
        while self._takers < len(self.queue) and self._takers < most:
            self._takers += 1
            activation.spawn(self._take_event)

    async def _take_event(self) -> None:
        # trio starts tasks in any order, so a task learns which event is its own only once it runs.
        activation = self._activation
        self._takers -= 1
        # A simulation must not depend on real time.
        enough = math.inf if activation.probing else time.perf_counter() + INSTANT_SECONDS_PER_TASK
        for _ in range(INSTANT_CALLS_PER_TASK):
            if self.holds or not self.queue:
                return
            event = self.queue.popleft()
            activation.let_sleep()  # The task now counts in the event's place.
            if not (isinstance(event, Call) and event.method.instant):
                if self._takers < len(self.queue):
                    self._most_takers = min(self._most_takers + 1, TASKS_PER_ROUND)
                    self._admit()
                await (event.run(activation) if isinstance(event, Call) else event())
                return
            activation.run_instant(event)
            if time.perf_counter() > enough:
                break
        self._admit()
