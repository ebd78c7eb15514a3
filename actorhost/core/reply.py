"""One value or error, on its way to one waiting task, of trio's or of asyncio's."""

from __future__ import annotations

import asyncio
import copy
from typing import Any

import trio

from actorhost.core.nap import Nap
from actorhost.core.trio_internals import running_task

guest_nap: trio.lowlevel.RunVar[Nap | None] = trio.lowlevel.RunVar("actorhost.guest_nap", default=None)
"""Ending it keeps a guest run going for one more round, in which an asyncio caller may well call again.

A guest with nothing to do waits in a thread, and getting it back from there costs several times what a call does.
"""


class Reply:
    __slots__ = ("_future", "_task", "abandoned", "done", "error", "value")

    def __init__(self) -> None:
        self.done = False
        self.abandoned = False
        """Whether its task has stopped waiting."""
        self.value: object = None
        self.error: BaseException | None = None
        self._task: trio.lowlevel.Task | None = None
        self._future: asyncio.Future[None] | None = None

    @trio.lowlevel.enable_ki_protection
    def release(self, reason: Exception | None) -> None:
        """Let the task have it, or have `reason` in its place. This is the reply's `Output` at the gate."""
        if self.done:
            return
        if reason is not None:
            self.error = _for_another_task(reason)
        self.done = True
        if self._task is not None:
            task, self._task = self._task, None
            trio.lowlevel.reschedule(task)
        elif self._future is not None and not self._future.done():
            self._future.set_result(None)
            if (nap := guest_nap.get()) is not None:
                nap.end()

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> Any:
        """Give the value or raise the error. This is always a checkpoint."""
        task = running_task()
        try:
            if self.done:
                await (asyncio.sleep(0) if task is None else trio.lowlevel.checkpoint())
            elif task is None:
                self._future = asyncio.get_running_loop().create_future()
                await self._future
            else:
                self._task = task
                await trio.lowlevel.wait_task_rescheduled(self._abort)
        finally:
            self.abandoned = True
        if self.error is not None:
            raise self.error
        return self.value

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED


def _for_another_task(error: Exception) -> Exception:
    """Raising one exception in many tasks would pile all their tracebacks on it."""
    try:
        twin = copy.copy(error)
    except Exception:
        return error
    if twin.args != error.args:
        return error
    twin.__cause__ = error.__cause__
    return twin.with_traceback(error.__traceback__)
