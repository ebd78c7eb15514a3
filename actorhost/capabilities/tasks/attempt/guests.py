"""The branches of an attempt that are asyncio tasks."""

from __future__ import annotations

import math
from typing import Protocol

import trio

from actorhost.core.bridge.tracking import Timer, TrackedTask
from actorhost.core.bridge.waits import Awaited, awaited_by

ROUNDS_BETWEEN_TASKS = 4
"""One task's end reaches another through callbacks, each a round of the loop later: two for a `gather`."""
SIGNAL_SECONDS = 1
"""An event or a queue is taken to wait for another branch once it has stayed silent for this long."""


class Hosting(Protocol):
    def task_ran(self, task: TrackedTask) -> None: ...

    def fire_in_order(self, timer: Timer) -> None: ...

    def interrupt(self) -> None: ...


class Guests:
    """The tasks that the handler has started through `run_in_asyncio`, and theirs. A callback's are not among them."""

    def __init__(self, branches: Hosting) -> None:
        self.tasks: dict[TrackedTask, bool] = {}
        """Each with whether it has reached a step."""
        self._branches = branches
        self._silent_since: float | None = None

    def task_began(self, task: TrackedTask) -> None:
        self.tasks[task] = False

    def task_ran(self, task: TrackedTask) -> None:
        self._silent_since = None
        if task.has_ended:
            del self.tasks[task]
        if not task.is_aside:
            self._branches.task_ran(task)

    def timer_is_due(self, timer: Timer) -> None:
        self._branches.fire_in_order(timer)

    def interrupt(self) -> None:
        self._branches.interrupt()

    def only_waits_for_others(self, task: TrackedTask) -> bool:
        return not task.is_aside and awaited_by(task) in (Awaited.TASKS, Awaited.SIGNAL)

    def signals_expected_by(self) -> float:
        """Nothing says who will set an event, so whoever is not a branch is given a while."""
        if not any(task.custom_sleep_data is None and awaited_by(task) is Awaited.SIGNAL for task in self.tasks):
            return -math.inf
        if self._silent_since is None:
            self._silent_since = trio.current_time()
        return self._silent_since + SIGNAL_SECONDS

    @property
    def next_timer(self) -> float:
        return min((task.next_timer for task in self.tasks), default=math.inf)

    async def let_them_run(self) -> None:
        """From trio, wait for long enough that any task which was about to run has."""
        if (task := next(iter(self.tasks), None)) is None:
            return
        loop, passed = task.group.loop, trio.Event()

        def count(left: int) -> None:
            loop.call_soon(count, left - 1) if left else passed.set()

        count(ROUNDS_BETWEEN_TASKS)
        await passed.wait()

    def cancel_strays(self) -> None:
        """The handler has exited. asyncio lets tasks outlive it, as the others of a `gather` do when one fails."""
        for task, has_reached_step in self.tasks.items():
            is_branch = has_reached_step or awaited_by(task) is Awaited.SIGNAL
            if is_branch and not task.is_unwinding:
                task.task.cancel()
