"""Follows asyncio tasks, with the tasks that they start and the timers that they set.

trio can say which tasks a task has, when each runs and what its deadline is. Parking, replay and the simulator need
that, and asyncio keeps none of it.
"""

from __future__ import annotations

import asyncio
import math
import threading
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol

import attrs
import trio


class Watcher(Protocol):
    def task_began(self, task: TrackedTask) -> None: ...

    def task_ran(self, task: TrackedTask) -> None:
        """It has just been suspended, or has ended."""


class Owner(Watcher, Protocol):
    """The watcher of a handler's own tasks."""

    def timer_is_due(self, timer: Timer) -> None:
        """It is to `fire` it, now or once the steps that have ended have given their results."""

    def interrupt(self) -> None:
        """Someone else is cancelling its tasks, as a loop does when it exits."""


class Handler(Protocol):
    def owner_of_asyncio(self) -> Owner | None:
        """Who is to follow the asyncio code that the running trio task is about to start."""


current_handler: ContextVar[Handler | None] = ContextVar("actorhost.handler", default=None)
simulator: trio.lowlevel.RunVar[Watcher | None] = trio.lowlevel.RunVar("actorhost.simulator", default=None)
"""It follows all asyncio code."""


class _Running(threading.local):
    task: TrackedTask | None = None


running = _Running()


@attrs.define(eq=False)
class Group:
    """The tasks that descend from one `run_in_asyncio`, or from one task while it has stepped aside."""

    loop: asyncio.AbstractEventLoop
    trio_task: trio.lowlevel.Task
    """It has the group as its `custom_sleep_data`, for as long as it waits."""
    watchers: list[Watcher]
    owner: Owner | None = None
    tasks: dict[TrackedTask, None] = attrs.Factory(dict)
    is_open: bool = True
    """Whether the code that began it is still running. A task that outlives that may be a library's own."""

    @classmethod
    def for_current_task(cls, loop: asyncio.AbstractEventLoop) -> Group | None:
        """None if nobody would watch."""
        owner = None if (handler := current_handler.get()) is None else handler.owner_of_asyncio()
        watchers = [each for each in (owner, simulator.get()) if each is not None]
        return cls(loop, trio.lowlevel.current_task(), watchers, owner) if watchers else None

    @property
    def next_timer(self) -> float:
        return min((task.next_timer for task in self.tasks), default=math.inf)


@attrs.define(eq=False)
class Timer:
    """What a task has asked of `call_at` or `call_later`. Every kind of timeout and sleep comes down to one."""

    task: TrackedTask
    deadline: float
    """On trio's clock."""
    _callback: Callable[..., object]
    _args: tuple[object, ...]
    context: Context
    handle: asyncio.TimerHandle = attrs.field(init=False)
    _has_fired: bool = False

    @property
    def is_pending(self) -> bool:
        return not (self._has_fired or self.handle.cancelled())

    def come_due(self) -> None:
        owner = self.task.group.owner
        self.fire() if owner is None else owner.timer_is_due(self)

    def fire(self) -> None:
        if self.is_pending:
            if self.task.group.owner is not None:
                self.task.blame(self)
            self._has_fired = True
            self._callback(*self._args)

    def fire_soon(self) -> None:
        self.task.group.loop.call_soon(self.fire, context=self.context)

    def expire(self) -> None:
        """Have it fire before its time."""
        if hasattr(scope := getattr(self._callback, "__self__", None), "deadline"):
            # One of anyio's scopes looks at the clock for itself. This cancels the timer, and the scope as well.
            self.task.blame(self)
            scope.deadline = self.task.group.loop.time()  # type: ignore[union-attr]
        self.fire_soon()


class _Task(asyncio.Task[Any]):
    """It tells its owner when it is cancelled by asyncio code that is no handler's."""

    def cancel(self, msg: object = None) -> bool:
        if not (self.done() or trio.lowlevel.in_trio_task()) and current_handler.get() is None:
            tracked: Any = self.get_coro()
            if tracked.group.owner is not None:
                tracked.group.owner.interrupt()
        return super().cancel(msg)


class _Uncancellable(asyncio.Future[None]):
    def cancel(self, msg: object = None) -> bool:
        return False  # Its task then raises `CancelledError` once it wakes.


class TrackedTask(Coroutine[Any, Any, Any]):
    """An asyncio task, and what stands for its coroutine there.

    Only while the task's code is running does its loop have our task factory and our `call_at` and `call_later`. So
    the rest of a program's loop never meets them.
    """

    def __init__(self, coroutine: Any, group: Group, parent: TrackedTask | None, **options: Any) -> None:
        self.coroutine = coroutine
        self.group = group
        self.parent = parent
        self.children_group: Group | None = group
        self.waiter: asyncio.Future[Any] | None = None
        """What it has been suspended on. None if it is only letting others run."""
        self.has_ended = False
        self.has_been_told_to_end = False
        self._loop = group.loop
        self._timers: list[Timer] = []
        self._sleep: tuple[asyncio.Future[None], object] | None = None
        self._put_off: asyncio.CancelledError | None = None
        self.blamed: int | None = None
        """Which of `timers_around` has fired since `mark`, and so may have cancelled it."""
        self._cancelled_before = 0
        self._children: dict[TrackedTask, None] = {}
        """Those that are alive, or have descendants that are."""
        self.task: asyncio.Task[Any] = _Task(self, loop=self._loop, **options)
        group.tasks[self] = None
        if parent is not None:
            parent._children[self] = None
        for watcher in group.watchers:
            watcher.task_began(self)

    # As a coroutine

    def send(self, value: object) -> Any:
        return self._step(self.coroutine.send, value)

    def throw(self, *error: Any) -> Any:
        return self._step(self.coroutine.throw, *error)

    def close(self) -> None:
        self.coroutine.close()

    def __await__(self) -> Generator[Any, None, Any]:
        raise TypeError("only its task can run it")

    def __getattr__(self, name: str) -> Any:
        return getattr(self.coroutine, name)

    def _step(self, resume: Callable[..., Any], *args: object) -> Any:
        loop, factory = self._loop, self._loop.get_task_factory()
        running.task, self.waiter = self, None
        loop.set_task_factory(self._start_child)
        self._hook_timers()
        try:
            self.waiter = resume(*args)
        except BaseException:
            self._end()
            raise
        else:
            if self._put_off is not None and (error := self._take_put_off()) is not None:
                self.task.uncancel()
                self.task.cancel(*error.args[:1])
            return self.waiter
        finally:
            running.task = None
            loop.set_task_factory(factory)
            del loop.call_at, loop.call_later
            for watcher in self.group.watchers:
                watcher.task_ran(self)

    def _end(self) -> None:
        self.has_ended = True
        del self.group.tasks[self]
        if self.parent is not None and self.parent.group is self.group:
            for timer in self._timers:
                if timer.is_pending:
                    timer.task = self.parent
                    self.parent._timers.append(timer)
        self._timers, task = [], self
        while task.has_ended and not task._children and task.parent is not None:
            del task.parent._children[task]
            task = task.parent

    # Its tasks

    def _start_child(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        options.pop("eager_start", None)
        if self.children_group is None or not asyncio.iscoroutine(coroutine):
            return asyncio.Task(coroutine, loop=loop, **options)
        return TrackedTask(coroutine, self.children_group, self, **options).task

    def _family(self) -> Iterator[TrackedTask]:
        left = [self]
        while left:
            yield (task := left.pop())
            left += task._children

    @property
    def is_aside(self) -> bool:
        return self.children_group is not self.group

    def step_aside(self) -> None:
        """Until `step_back`, the tasks that it starts and the timers that it sets are not its group's."""
        watcher = simulator.get()
        self.children_group = None if watcher is None else Group(self._loop, self.group.trio_task, [watcher])

    def step_back(self) -> None:
        if self.children_group is not None:
            self.children_group.is_open = False
        self.children_group = self.group

    # Its timers

    def _hook_timers(self) -> None:
        self._loop.call_at, self._loop.call_later = self._call_at, self._call_later  # type: ignore[method-assign, assignment]

    def _call_later(self, delay: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        return self._call_at(self._loop.time() + delay, callback, *args, context=context)

    def _call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> Any:
        loop = self._loop
        if running.task is not self:  # Someone has kept the method.
            return type(loop).call_at(loop, when, callback, *args, context=context)
        del loop.call_at, loop.call_later  # Either may call the other.
        try:
            if self.is_aside:
                return loop.call_at(when, callback, *args, context=context)
            timer = Timer(self, trio.current_time() + when - loop.time(), callback, args, context or copy_context())
            timer.handle = loop.call_at(when, timer.come_due, context=timer.context)
        finally:
            self._hook_timers()
        if len(self._timers).bit_count() == 1:
            self._timers = [each for each in self._timers if each.is_pending]
        self._timers.append(timer)
        return timer.handle

    @property
    def next_timer(self) -> float:
        return min((timer.deadline for timer in self._timers if timer.is_pending), default=math.inf)

    def timers_around(self) -> list[Timer]:
        """Its own and its ancestors' that are pending, innermost first."""
        timers: list[Timer] = []
        task: TrackedTask | None = self
        while task is not None:
            timers += (timer for timer in reversed(task._timers) if timer.is_pending)
            task = task.parent
        return timers

    # Why it is cancelled

    def mark(self) -> None:
        """It has reached a step, so what has happened by now is not to blame for any later cancellation."""
        if self._put_off is None:
            self.blamed, self._cancelled_before = None, self.task.cancelling()

    def blame(self, timer: Timer) -> None:
        """Note its place before it fires. By the time that it has cancelled a step, other timers may be around that."""
        for task in self._family():
            if (task.blamed is None or not task.is_being_cancelled) and timer in (around := task.timers_around()):
                task.blamed = around.index(timer)

    @property
    def is_being_cancelled(self) -> bool:
        """Since `mark`. In Python 3.11 and 3.12, a task group that fails can leave its task's count raised for good."""
        return self.task.cancelling() > self._cancelled_before

    @property
    def is_unwinding(self) -> bool:
        return self.is_being_cancelled or self.has_been_told_to_end

    # Waiting, as a trio task does

    @property
    def custom_sleep_data(self) -> object:
        return None if self._sleep is None or self._sleep[0].done() else self._sleep[1]

    async def suspend(self, data: object, *, cancellable: bool) -> None:
        """Wait for `resume`. A cancellation that comes after that, or may not end the wait, is put off."""
        future = self._loop.create_future() if cancellable else _Uncancellable(loop=self._loop)
        self._sleep = future, data
        try:
            await future
        except asyncio.CancelledError as error:
            if future.cancelled():
                raise
            self._put_off = error
        finally:
            self._sleep = None

    def resume(self) -> None:
        assert self._sleep is not None
        self._sleep[0].set_result(None)

    @property
    def is_cancelled(self) -> bool:
        return self._put_off is not None and self.is_being_cancelled

    def raise_if_cancelled(self) -> None:
        if self._put_off is not None and (error := self._take_put_off()) is not None:
            raise error

    def _take_put_off(self) -> asyncio.CancelledError | None:
        """None if the task has left the timeout that cancelled it."""
        error, self._put_off = self._put_off, None
        return error if self.is_being_cancelled else None
