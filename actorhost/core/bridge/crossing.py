"""Crossing between trio and asyncio, which share one thread."""

from __future__ import annotations

import asyncio
import contextvars
import inspect
from collections.abc import Awaitable, Callable
from typing import Generic, TypeVar, TypeVarTuple

import outcome
import trio
from trio.lowlevel import in_trio_task

from actorhost.core.bridge.loop import current_loop
from actorhost.core.bridge.tracking import Group, TrackedTask
from actorhost.core.errors import HostClosedError, InvalidInputError, contains

T = TypeVar("T")
Args = TypeVarTuple("Args")


class TrioTask(Generic[T]):
    """A trio task that asyncio code has started."""

    def __init__(self, fn: Callable[[], Awaitable[T]]) -> None:
        self.ended: asyncio.Future[outcome.Outcome[T | None]] = asyncio.get_running_loop().create_future()
        self._scope = trio.CancelScope()
        try:
            trio.lowlevel.spawn_system_task(self._run, fn, name=fn, context=contextvars.copy_context())
        except RuntimeError:  # The trio run has ended with its last host, or is ending.
            raise HostClosedError("the host has shut down") from None

    async def _run(self, fn: Callable[[], Awaitable[T]]) -> None:
        async def within_scope() -> T | None:
            with self._scope:
                return await fn()
            return None

        result = await outcome.acapture(within_scope)
        if isinstance(result, outcome.Error) and isinstance(result.error, trio.Cancelled):
            result = outcome.Error(HostClosedError("the host has shut down"))
        self.ended.set_result(result)

    def cancel(self) -> None:
        self._scope.cancel()

    async def join(self) -> T:
        """If the waiter is cancelled, so is the task; and the waiter still waits for it to end."""
        result: T = (await to_the_end(self.ended, self.cancel)).unwrap()  # type: ignore[assignment]
        return result


async def to_the_end(future: asyncio.Future[T], on_cancel: Callable[[], None] = lambda: None) -> T:
    """Wait for `future`, and put off any cancellation until it is done."""
    cancelled = None
    while not future.done():
        try:
            await asyncio.shield(future)
        except asyncio.CancelledError as error:
            cancelled = error
            on_cancel()
    if cancelled is not None:
        raise cancelled
    return future.result()


async def run_in_trio(fn: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Await trio code, from a task of either kind."""
    return await (fn(*args) if in_trio_task() else TrioTask(lambda: fn(*args)).join())


async def run_in_asyncio(fn: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Await asyncio code, from a task of either kind. A caller that is cancelled cancels it, and waits for it."""
    if inspect.iscoroutine(fn):
        fn.close()
    if not callable(fn):
        raise InvalidInputError("run_in_asyncio takes a function and its arguments: run_in_asyncio(client.get, url)")
    if not in_trio_task():
        return await fn(*args)
    await trio.lowlevel.checkpoint_if_cancelled()
    loop, caller = current_loop(), trio.lowlevel.current_task()
    cancellations: list[trio.lowlevel.RaiseCancelT] = []

    @trio.lowlevel.disable_ki_protection
    async def awaited() -> T:
        return await fn(*args)

    def cancel(raise_cancel: trio.lowlevel.RaiseCancelT) -> trio.lowlevel.Abort:
        cancellations.append(raise_cancel)
        caller.context.copy().run(task.cancel)  # A deadline passes in no task, yet it is the caller's own.
        return trio.lowlevel.Abort.FAILED

    call = outcome.acapture(awaited)  # A SystemExit that left the task would stop the whole loop.
    caller.custom_sleep_data = group = Group.for_current_task(loop)
    # Not `create_task`: an eager factory would begin it here, where libraries would take it for trio's.
    task = asyncio.Task(call, loop=loop) if group is None else TrackedTask(call, group, None).task
    task.add_done_callback(lambda _: trio.lowlevel.reschedule(caller))
    await trio.lowlevel.wait_task_rescheduled(cancel)
    if group is not None:
        group.is_open = False
    if cancellations and (task.cancelled() or not _has_failed(task.result())):
        cancellations[0]()
    result: T = task.result().unwrap()
    return result


def _has_failed(result: outcome.Outcome[object]) -> bool:
    return isinstance(result, outcome.Error) and not contains(result.error, asyncio.CancelledError)
