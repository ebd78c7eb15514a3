"""Watches the trio tasks of one attempt: to replay their steps in order, and to see when all of them only wait."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import TypeAlias

import attrs
import trio

from actorhost.capabilities.tasks.rules import Park, joint_park
from actorhost.core.times import SECOND
from actorhost.core.trio_internals import deadline_of, descendants, has_exited, waits_for_children
from actorhost.lifecycle.capability import Services

Place: TypeAlias = tuple[int, ...]

NEW_GROUND: Place = (2,)
"""The place in line of a step that has no outcome yet."""
MAX_ROUNDS_FOR_QUIET = 100

_current: ContextVar[Branches] = ContextVar("actorhost.branches")
_watcher: trio.lowlevel.RunVar[_Watcher | None] = trio.lowlevel.RunVar("actorhost.watcher", default=None)


class _Watcher(trio.abc.Instrument):
    """One for all attempts, and installed only while some attempt needs it."""

    def __init__(self) -> None:
        self._watched: set[Branches] = set()

    @classmethod
    def watch(cls, branches: Branches, wanted: bool) -> None:
        self = _watcher.get() or cls()
        _watcher.set(self)
        was_installed = bool(self._watched)
        (self._watched.add if wanted else self._watched.discard)(branches)
        if was_installed != bool(self._watched):
            (trio.lowlevel.remove_instrument if was_installed else trio.lowlevel.add_instrument)(self)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if (branches := task.context.get(_current)) is not None and branches in self._watched:
            branches.stepped(task)


@attrs.define(eq=False)
class Wait:
    """A task in a durable wait. It is the task's `custom_sleep_data`, which trio clears the moment it may run again."""

    park: Park
    task: trio.lowlevel.Task = attrs.field(factory=trio.lowlevel.current_task)

    def wake(self) -> None:
        if self.task.custom_sleep_data is self:
            trio.lowlevel.reschedule(self.task)


class Branches:
    def __init__(self, services: Services, poke: Callable[[], None]) -> None:
        self._services = services
        self._poke = poke
        self._root: trio.lowlevel.Task | None = None
        self.waits: dict[Wait, None] = {}
        self._line: list[tuple[Place, int, trio.lowlevel.Task]] = []
        self._tickets = itertools.count()
        self._stirred = False
        self._blockers: set[trio.lowlevel.Task] = set()
        """Tasks that kept the run from parking at the last look. There is no use in another while one is left."""

    def begin(self) -> None:
        """The current task is the handler's."""
        self._root = trio.lowlevel.current_task()
        _current.set(self)

    def end(self) -> None:
        """Let go of every task that waits here, even a shielded one."""
        if self.waits or self._line:
            for wait in self.waits:
                wait.wake()
            for _, _, task in self._line:
                trio.lowlevel.reschedule(task)
            self._line.clear()
            self.waits.clear()
            self._watch()

    @property
    def alone(self) -> bool:
        return trio.lowlevel.current_task() is self._root and not self._root.child_nurseries

    def stepped(self, task: trio.lowlevel.Task) -> None:
        self._stirred = True
        if task in self._blockers and (has_exited(task) or self._is_at_rest(task)):
            self._blockers.remove(task)
        if self.waits and not self._blockers:
            self._poke()

    def _watch(self) -> None:
        _Watcher.watch(self, bool(self.waits or self._line))

    # Durable waits

    async def wait(self, wait: Wait) -> None:
        """Wait in memory, for as long as the run cannot park."""
        if not self.waits:
            self._blockers.clear()
        self.waits[wait] = None
        self._watch()
        self._services.timers.set(wait.wake, wait.park.until)
        wait.task.custom_sleep_data = wait
        try:
            await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.SUCCEEDED)
        finally:
            self._services.timers.set(wait.wake, None)
            self.waits.pop(wait, None)
            self._watch()

    def can_park(self, wait: Wait) -> bool:
        """False if one of the user's own timeouts would end the wait first: a park would forget it."""
        left = deadline_of(wait.task) - trio.current_time()
        until = wait.park.until
        return left == float("inf") if until is None else left * SECOND > until - self._services.now_us()

    def park(self, shortest: int) -> Park | None:
        """The earliest wait, if every task is in a durable wait or waits for its children, for long enough."""
        if not self.waits or self._blockers or self._root is None:
            return None
        if shortest:
            soon = self._services.now_us() + shortest
            if any(wait.park.until is not None and wait.park.until < soon for wait in self.waits):
                return None
        self._blockers = {task for task in descendants(self._root) if not self._is_at_rest(task)}
        if self._blockers:
            return None
        return joint_park([wait.park for wait in self.waits])

    def hear(self, event_type: str) -> None:
        for wait in self.waits:
            if event_type in wait.park.events:
                wait.wake()

    def _is_at_rest(self, task: trio.lowlevel.Task) -> bool:
        wait = task.custom_sleep_data
        return self.can_park(wait) if isinstance(wait, Wait) else waits_for_children(task)

    # Replay

    @property
    def replaying(self) -> bool:
        return bool(self._line)

    async def take_turn(self, place: Place) -> None:
        """Wait until the steps that ended earlier have been replayed, and the code after them has run.

        It cannot be cancelled: a step that gave its result once gives it again.
        """
        if not self._line:
            self._poke()
        heapq.heappush(self._line, (place, next(self._tickets), trio.lowlevel.current_task()))
        self._watch()
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)

    async def give_turns(self) -> None:
        while self._line:
            for _ in range(MAX_ROUNDS_FOR_QUIET):
                self._stirred = False
                # Only the second of two rounds is sure to come after every task that was ready.
                await trio.lowlevel.checkpoint()
                await trio.lowlevel.checkpoint()
                if not self._stirred:
                    break
            while self._line:
                place, _, task = heapq.heappop(self._line)
                trio.lowlevel.reschedule(task)
                if place != NEW_GROUND:
                    break
            self._watch()
