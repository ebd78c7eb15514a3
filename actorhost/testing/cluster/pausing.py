"""Stops all the tasks of one simulated process, as SIGSTOP or a suspended machine would."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable, Hashable

import trio

from actorhost.core.bridge.loop import Loop
from actorhost.core.bridge.tracking import running
from actorhost.core.trio_internals import put_back, take_from_run_queue


class Processes(trio.abc.Instrument):
    """Knows the process of each task, which is that of the task that started it.

    A paused process's timers go on expiring, and its input arriving. The tasks that they wake are kept from running.
    """

    def __init__(self) -> None:
        self._context = contextvars.copy_context()
        self._inheriting = True
        self._of: dict[trio.lowlevel.Task, Hashable] = {}
        self._held: dict[Hashable, list[trio.lowlevel.Task]] = {}

    def become(self, process: Hashable) -> None:
        self._of[trio.lowlevel.current_task()] = process

    def start_outside(self, fn: Callable[[], Awaitable[None]]) -> None:
        """Start a task that belongs to no process, whichever is running."""
        self._inheriting = False
        trio.lowlevel.spawn_system_task(fn, context=self._context.copy())
        self._inheriting = True

    def current(self) -> Hashable | None:
        if trio.lowlevel.in_trio_task():
            return self._of.get(trio.lowlevel.current_task())
        return None if running.task is None else self._of.get(running.task.group.trio_task)

    def pause(self, process: Hashable) -> None:
        self._held.setdefault(process, []).extend(take_from_run_queue(lambda task: self._of.get(task) is process))

    def resume(self, process: Hashable) -> None:
        put_back(self._held.pop(process, []))

    def task_spawned(self, task: trio.lowlevel.Task) -> None:
        is_shared = getattr(task.coro, "cr_code", None) is Loop.serve.__code__
        if self._inheriting and not is_shared and (process := self.current()) is not None:
            self._of[task] = process

    def task_exited(self, task: trio.lowlevel.Task) -> None:
        self._of.pop(task, None)

    def task_scheduled(self, task: trio.lowlevel.Task) -> None:
        if self._held and (process := self._of.get(task)) in self._held:
            self.pause(process)
