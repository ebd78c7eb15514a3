"""The sleep of a task that looks after something, and that others wake when it has to look again."""

import math

import trio


class Nap:
    __slots__ = ("_ends", "_scope", "_task")

    def __init__(self) -> None:
        self._ends = math.inf
        self._scope: trio.CancelScope | None = None
        self._task: trio.lowlevel.Task | None = None

    @trio.lowlevel.enable_ki_protection
    async def take(self) -> None:
        """Sleep until `end` is called."""
        self._task = trio.lowlevel.current_task()
        await trio.lowlevel.wait_task_rescheduled(self._abort)

    async def take_until(self, deadline: float) -> None:
        """Sleep until `end` is called, or until a time on trio's clock, which `end_by` can bring forward."""
        self._ends = deadline
        with trio.CancelScope(deadline=deadline) as self._scope:
            await self.take()

    @trio.lowlevel.enable_ki_protection
    def end(self) -> None:
        """If the task is awake, this does nothing."""
        if self._task is not None:
            task, self._task = self._task, None
            trio.lowlevel.reschedule(task)

    def end_by(self, deadline: float) -> None:
        if deadline < self._ends and self._scope is not None:
            self._ends = self._scope.deadline = deadline

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED
