"""The trio tasks in which one instance's code runs."""

from __future__ import annotations

import contextvars
import functools
from collections.abc import Awaitable, Callable
from typing import Protocol

import trio

from actorhost.core.errors import contains
from actorhost.core.ids import ObjectId
from actorhost.host.activation import stalls
from actorhost.host.activation.runner import Runner
from actorhost.host.activation.stalls import StallWatch

_RETURNED = object()


class TaskOwner(Protocol):
    id: ObjectId

    def became_busy(self) -> None: ...

    def became_idle(self) -> None: ...

    def task_failed(self, error: BaseException) -> None: ...

    def killed_mid_turn(self) -> None:
        """The object's code was stopped in the middle of a turn, by something that is being raised further."""

    def got_ctrl_c(self) -> None:
        """A Ctrl-C has landed in one of the tasks, where it cannot be raised further."""


class TaskGroup:
    """Runs an instance's code in that instance's context, and counts the reasons for it to stay awake.

    Each task is one reason, and so is the start of the instance, which the count begins with.
    """

    __slots__ = ("_context", "_nursery", "_owner", "_runner", "_stalls", "busy", "cancelled")

    def __init__(
        self, nursery: trio.Nursery, context: contextvars.Context, owner: TaskOwner, watch: StallWatch, runner: Runner
    ) -> None:
        self.busy = 1
        self.cancelled = False
        self._nursery = nursery
        self._context = context
        self._owner = owner
        self._stalls = watch
        self._runner = runner

    def keep_awake(self) -> None:
        self.busy += 1
        if self.busy == 1:
            self._owner.became_busy()

    def let_sleep(self) -> None:
        self.busy -= 1
        if not self.busy and not self.cancelled:
            self._owner.became_idle()

    def spawn(self, fn: Callable[..., Awaitable[object]], *args: object) -> None:
        """Run `fn(*args)` in a new task. Whatever it raises goes to the owner, and no further."""
        if not self.cancelled:
            self.keep_awake()
            self._stalls.task_began()
            start_soon: Callable[..., None] = self._nursery.start_soon
            self._context.run(start_soon, self.guard, fn, args, name="actorhost object")

    def call_soon(self, fn: Callable[[], None]) -> None:
        """Like `spawn`, for a plain function, which needs no task of its own."""
        if not self.cancelled:
            self.keep_awake()
            self._runner.call_soon(functools.partial(self._call, fn))

    def _call(self, fn: Callable[[], None]) -> None:
        began = self._stalls.stopwatch()
        try:
            if not self.cancelled:
                self._context.copy().run(fn)
        except BaseException as error:
            self._failed(error)
        if (seconds := self._stalls.stopwatch() - began) > stalls.BLOCKED_SECONDS:
            self._stalls.report(self._owner.id, seconds)
        self.let_sleep()

    def run_instant(self, fn: Callable[[], Awaitable[object]]) -> None:
        """Run an async function that cannot suspend, here and now, which costs a third of what a task would."""
        try:
            if self._context.copy().run(next, fn().__await__(), _RETURNED) is not _RETURNED:
                raise AssertionError("a method was taken to have no await, and has suspended")
        except BaseException:
            self._owner.killed_mid_turn()
            raise

    def cancel(self) -> None:
        self.cancelled = True
        self._nursery.cancel_scope.cancel()

    @trio.lowlevel.enable_ki_protection
    async def guard(self, fn: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
        """The body of each task."""
        try:
            if not self.cancelled:
                await _open_to_ctrl_c(fn, args)
        except BaseException as error:
            self._failed(error)
        finally:
            self._stalls.task_ended()
            self.let_sleep()

    def _failed(self, error: BaseException) -> None:
        if contains(error, KeyboardInterrupt):
            self._owner.got_ctrl_c()
        else:
            self._owner.task_failed(error)


@trio.lowlevel.disable_ki_protection
async def _open_to_ctrl_c(fn: Callable[..., Awaitable[object]], args: tuple[object, ...]) -> None:
    """An object's code may loop for ever, so Ctrl-C must reach it. The host's bookkeeping around it must finish."""
    await fn(*args)
