"""Wakes the objects that are not in memory, when the index says so."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Collection

import trio

from actorhost.core.clock import Timers
from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.store.api import WakeIndex
from actorhost.store.entries import WakeEntry

WAKING_AT_ONCE = 64


class Dispatcher:
    """Wakes each object whose entry is due, earliest first, with one timer for all of them.

    An object counts against `WAKING_AT_ONCE` only until it has checked its entry out, which is before any of its code
    runs. So an object that is slow to start holds up no other.
    """

    def __init__(
        self,
        index: WakeIndex,
        namespaces: Collection[str],
        timers: Timers,
        now: Callable[[], int],
        wake_for_due_work: Callable[[ObjectId, WakeEntry], None],
    ) -> None:
        self._index = index
        self._namespaces = namespaces
        self._timers = timers
        self._now = now
        self._wake_for_due_work = wake_for_due_work
        self._waking: set[ObjectId] = set()
        self._look_again = trio.Event()
        self._next_look = math.inf
        self._scope = trio.CancelScope()

    def look_by(self, when: int) -> None:
        """Read the index again, at this time at the latest."""
        if when < self._next_look:
            self._next_look = when
            self._timers.set(self._look_now, when)

    def wake_handled(self, id: ObjectId) -> None:
        """An object has checked its entry out, or has closed."""
        self._waking.discard(id)
        self._look_now()

    def stop(self) -> None:
        self._scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        with self._scope:
            while True:
                await self._look_again.wait()
                self._look_again, self._next_look = trio.Event(), math.inf
                self._timers.set(self._look_now, None)
                with contextlib.suppress(ActorHostError):  # The store reports that, and says when the index is back.
                    await self._wake_those_due()

    async def _wake_those_due(self) -> None:
        listings = await self._index.soonest(self._namespaces, WAKING_AT_ONCE + 1)
        now = self._now()
        for id, entry in listings:
            if len(self._waking) >= WAKING_AT_ONCE or self._scope.cancel_called:
                return
            if entry.wake is not None and entry.wake > now:
                self.look_by(entry.wake)
                return
            if id not in self._waking:
                self._waking.add(id)
                self._wake_for_due_work(id, entry)

    def _look_now(self) -> None:
        self._look_again.set()
