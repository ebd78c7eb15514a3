"""trio's low-level operations, for code that runs in a task of either library."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable
from types import TracebackType
from typing import TypeAlias

import trio
from trio.lowlevel import in_trio_task

from actorhost.core.bridge.tracking import TrackedTask, running
from actorhost.core.errors import UsageError

Task: TypeAlias = trio.lowlevel.Task | TrackedTask

CANCELLED = (trio.Cancelled, asyncio.CancelledError)


def current_task() -> Task:
    if in_trio_task():
        return trio.lowlevel.current_task()
    if (task := running.task) is None:
        raise UsageError(
            "from asyncio, a step can be awaited only in the handler's own `aio.run_in_asyncio`, "
            "or in a task that this starts with `create_task`, `gather` or a task group"
        )
    return task


def checkpoint() -> Awaitable[None]:
    return trio.lowlevel.checkpoint() if in_trio_task() else asyncio.sleep(0)


def cancel_shielded_checkpoint() -> Awaitable[None]:
    """asyncio has no such thing, and gets a plain one."""
    return trio.lowlevel.cancel_shielded_checkpoint() if in_trio_task() else asyncio.sleep(0)


def checkpoint_if_cancelled() -> Awaitable[None]:
    return trio.lowlevel.checkpoint_if_cancelled() if in_trio_task() else _raise_if_cancelled()


async def _raise_if_cancelled() -> None:
    if running.task is not None:
        running.task.raise_if_cancelled()


def suspend(task: Task, data: object = None, *, cancellable: bool) -> Awaitable[object]:
    """Have the running task wait for `resume`. Until then, `data` is its `custom_sleep_data`."""
    if isinstance(task, TrackedTask):
        return task.suspend(data, cancellable=cancellable)
    task.custom_sleep_data = data
    answer = trio.lowlevel.Abort.SUCCEEDED if cancellable else trio.lowlevel.Abort.FAILED
    return trio.lowlevel.wait_task_rescheduled(lambda _: answer)


def resume(task: Task) -> None:
    task.resume() if isinstance(task, TrackedTask) else trio.lowlevel.reschedule(task)


class AsyncioCancelScope:
    """It cancels the asyncio task that is inside it, once, and absorbs that cancellation."""

    def __init__(self) -> None:
        self._task: asyncio.Task[object] | None = None
        self._cancelled = False
        self._cancelled_before = 0

    def cancel(self) -> None:
        if self._task is not None and not self._cancelled:
            self._task.cancel()
        self._cancelled = True

    def __enter__(self) -> None:
        self._task = task = asyncio.current_task()
        assert task is not None
        self._cancelled_before = task.cancelling()
        if self._cancelled:
            task.cancel()

    def __exit__(self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None) -> bool:
        task, self._task = self._task, None
        assert task is not None
        return self._cancelled and task.uncancel() <= self._cancelled_before and kind is asyncio.CancelledError


CancelScope: TypeAlias = trio.CancelScope | AsyncioCancelScope


def new_cancel_scope() -> CancelScope:
    return trio.CancelScope() if in_trio_task() else AsyncioCancelScope()
