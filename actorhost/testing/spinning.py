"""Notices work that never lets time move, for which `advance` and `settle` would otherwise wait forever."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterator

import trio

from actorhost.core.events import Event
from actorhost.host.current import current_activation
from actorhost.host.ids import ObjectId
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
        activation = task.context.get(current_activation) if self._scopes else None
        if activation is not None and self._count(task) > MAX_STEPS_AT_ONE_INSTANT:
            self._give_up(f"{activation.id!r} keeps running without letting time pass")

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
