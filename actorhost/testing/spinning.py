"""Notices work that never lets time move, for which `advance` and `settle` would otherwise wait forever."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

import trio

from actorhost.core.events import Event
from actorhost.core.ids import ObjectId
from actorhost.host.calling.caller import current_caller
from actorhost.testing.errors import SimulationError

MAX_REPEATS_AT_ONE_INSTANT = 2_500
MAX_BEGINNINGS_AT_ONE_INSTANT = 250_000
MAX_STEPS_AT_ONE_INSTANT = 250_000
"""For any one task of an object's."""

_BEGINNINGS = frozenset({"alarm:started", "job:started", "task:attempt:started"})


class SpinWatch:
    def __init__(self) -> None:
        self._scopes: list[trio.CancelScope] = []
        self._reason = ""
        self._instant: float | None = None
        self._counts: Counter[object] = Counter()

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        with trio.CancelScope() as scope:
            self._scopes.append(scope)
            try:
                yield
            finally:
                self._scopes.remove(scope)
                self._counts.clear()  # A task would keep its object in memory.
        if scope.cancelled_caught:
            raise SimulationError(f"gave up on work that never ends: {self._reason}")

    def notice_event(self, event: Event) -> None:
        if self._scopes and event.type in _BEGINNINGS and event.id is not None:
            work = (event.id, event.payload.get("id"), event.payload.get("run_id"))
            if self._count(work) > MAX_REPEATS_AT_ONE_INSTANT or self._count("any") > MAX_BEGINNINGS_AT_ONE_INSTANT:
                self._give_up(
                    f"{ObjectId(event.namespace, event.id, event.name)!r} keeps making work that is due at once"
                )

    def notice_step(self, task: trio.lowlevel.Task) -> None:
        caller = task.context.get(current_caller) if self._scopes else None
        if caller is not None and self._count(task) > MAX_STEPS_AT_ONE_INSTANT:
            self._give_up(f"{caller.id!r} keeps running without letting time pass")

    def spinner_in_drain(self, task: trio.lowlevel.Task) -> ObjectId | None:
        """The object that `task` belongs to, if it keeps the time of a shutdown from running out."""
        caller = task.context.get(current_caller)
        if caller is None or self._count(task) <= MAX_STEPS_AT_ONE_INSTANT:
            return None
        self._counts.clear()
        return caller.id

    def _count(self, key: object) -> int:
        if (now := trio.current_time()) != self._instant:
            self._instant = now
            self._counts.clear()
        self._counts[key] += 1
        return self._counts[key]

    def _give_up(self, reason: str) -> None:
        self._reason = reason
        for scope in self._scopes:
            scope.cancel()
