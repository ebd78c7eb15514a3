"""What is measured of one object while it is in memory: its commits, its wakes and its backlog."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol, TypeAlias

import trio

from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.host.metrics.instruments import NAMESPACE, Level
from actorhost.host.metrics.node_meter import NodeMeter
from actorhost.storage.object_file import ObjectFile

MOST_ROWS = 100_000
"""A count looks at no more than these, which bounds how long it keeps the event loop."""
ROWS_COUNTED_EACH_TURN = 50
PAUSE_PER_ROW = SECOND // 10_000
"""After a count of more rows than that. It is over a hundred times what a row takes to count."""

Count: TypeAlias = Callable[[int], list[tuple[str | None, int]]]
"""Groups up to so many rows by the value of a level's attribute, with None for those that do not count."""


class Metered(Protocol):
    id: ObjectId
    file: ObjectFile
    now: Callable[[], int]

    def contained(self, work: Callable[[], None]) -> None: ...

    def set_timer(self, callback: Callable[[], None], when: int | None) -> None: ...


class ObjectMeter:
    """It is its file's `TurnWatcher`.

    The backlog is counted from the object's tables as a turn ends, so it needs no care where rows change, and none
    when a transaction is undone. A large one is counted only now and then, or draining it would take quadratic time.
    """

    def __init__(self, meter: NodeMeter, instance: Metered) -> None:
        self._meter = meter
        self._instance = instance
        self._attributes = {NAMESPACE: instance.id.namespace}
        self._clock = trio.lowlevel.current_clock().current_time
        self._turn_began = self._clock()
        self._committing_since: float | None = None
        self._counts: dict[Level, Count] = {}
        self._running = self._stale = False
        self._paused_until = 0
        instance.file.watcher = self

    def woke(self, source: str, due: int) -> None:
        """An alarm or a job is beginning."""
        delay = max(self._instance.now() - due, 0) / SECOND
        self._meter.instruments.wake_delay.record(delay, {**self._attributes, "actorhost.wake.source": source})

    # As the file's watcher

    def turn_began(self) -> None:
        self._turn_began, self._stale = self._clock(), True

    def turn_ended(self) -> None:
        self._committing_since = self._turn_began

    def turn_is_durable(self) -> None:
        since, self._committing_since = self._committing_since, None
        if since is not None and self._instance.file.backing.exists:  # Otherwise there was nothing to commit.
            self._meter.instruments.commit_duration.record(self._clock() - since, self._attributes)

    # The backlog

    def watch(self, level: Level, count: Count) -> None:
        self._counts[level] = count

    def started(self) -> None:
        """All that has a backlog is being watched by now. Until then, the count of the last activation stands."""
        self._running = True
        self._count()

    def turn_is_ending(self) -> None:
        if self._running and self._counts:
            if self._instance.now() >= self._paused_until:
                self._count()
                self._stale = False
            else:
                self._instance.set_timer(self._count_when_ready, self._paused_until)

    def stop(self) -> None:
        """Call this after any rollback, while the file can still be read."""
        if self._running and (self._stale or self._instance.file.dirty):
            self._count()
        self._running = False
        self._counts.clear()
        self._instance.set_timer(self._count_when_ready, None)

    def _count_when_ready(self) -> None:
        if self._running and self._stale:
            backing = self._instance.file.backing
            self._count() if backing.is_ready() else backing.when_ready(self._count_when_ready)

    def _count(self) -> None:
        self._instance.contained(self._count_now)

    def _count_now(self) -> None:
        groups = [(level, *group) for level, count in self._counts.items() for group in count(MOST_ROWS)]
        self._meter.set_backlog(self._instance.id, {(level, label): n for level, label, n in groups if label})
        rows = sum(n for _, _, n in groups)
        self._paused_until = self._instance.now() + rows * PAUSE_PER_ROW if rows > ROWS_COUNTED_EACH_TURN else 0
        self._stale = self._instance.file.dirty
