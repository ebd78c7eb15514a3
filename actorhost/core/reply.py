"""One value or error, on its way to one waiting task, of trio's or of asyncio's."""

from __future__ import annotations

import asyncio
import copy
from typing import Any

import trio
from trio.lowlevel import current_task, in_trio_task

from actorhost.core.wakeup import Wakeup

guest_wakeup: trio.lowlevel.RunVar[Wakeup | None] = trio.lowlevel.RunVar("actorhost.guest_wakeup", default=None)
"""Notifying it keeps a guest run going for one more round, in which an asyncio caller may well call again.

A guest with nothing to do waits in a thread, and getting it back from there costs several times what a call does.
"""


class Reply:
    """A future that a task of either library can await. Set `value` or `error`, and then call `release`."""

    # Every call makes one, and defaults on the class cost it nothing.
    done = False
    value: object = None
    error: BaseException | None = None
    _task: trio.lowlevel.Task | None = None
    _future: asyncio.Future[None] | None = None

    @trio.lowlevel.enable_ki_protection
    def release(self, reason: Exception | None) -> None:
        """Wake the task, and have it raise `reason` if there is one. This fits the gate's `Output`."""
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
            if (wakeup := guest_wakeup.get()) is not None:
                wakeup.notify()

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> Any:
        """Give the value or raise the error. This is always a checkpoint."""
        try:
            if self.done:
                await (trio.lowlevel.checkpoint() if in_trio_task() else asyncio.sleep(0))
            elif in_trio_task():
                self._task = current_task()
                await trio.lowlevel.wait_task_rescheduled(self._abort)
            else:
                self._future = asyncio.get_running_loop().create_future()
                await self._future
        except BaseException:
            self.abandon()
            raise
        if self.error is not None:
            raise self.error
        return self.value

    def abandon(self) -> None:
        """Called when the task is cancelled, and so will never see the reply."""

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
