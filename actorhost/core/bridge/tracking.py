"""Follows asyncio tasks, with the tasks that they start and the timers that they set.

trio can say which tasks a task has, when each runs and what its deadline is. Parking, replay and the simulator need
that, and asyncio keeps none of it.
"""

from __future__ import annotations

import asyncio
import itertools
import math
import threading
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context, ContextVar, copy_context
from typing import Any, Protocol

import attrs
import trio


class Watcher(Protocol):
    def task_began(self, task: TrackedTask) -> None: ...

    def task_ran(self, task: TrackedTask) -> None:
        """It has just been suspended, or has ended."""


class Handler(Protocol):
    def watcher_of_asyncio(self) -> Watcher | None:
        """Who is to follow the asyncio code that the running trio task is about to start."""


current_handler: ContextVar[Handler | None] = ContextVar("actorhost.handler", default=None)
simulator: trio.lowlevel.RunVar[Watcher | None] = trio.lowlevel.RunVar("actorhost.simulator", default=None)
"""It follows all asyncio code."""


class _Running(threading.local):
    task: TrackedTask | None = None


running = _Running()
_moments = itertools.count(1)


@attrs.define(eq=False)
class Group:
    """The tasks that descend from one `run_in_asyncio`, or from one task while it has stepped aside."""

    loop: asyncio.AbstractEventLoop
    trio_task: trio.lowlevel.Task
    """It has the group as its `custom_sleep_data`, for as long as it waits."""
    watchers: list[Watcher]
    tasks: dict[TrackedTask, None] = attrs.Factory(dict)
    is_open: bool = True
    """Whether the code that began it is still running. A task that outlives that may be a library's own."""

    @classmethod
    def for_current_task(cls, loop: asyncio.AbstractEventLoop) -> Group | None:
        """None if nobody would watch."""
        own = None if (handler := current_handler.get()) is None else handler.watcher_of_asyncio()
        watchers = [each for each in (own, simulator.get()) if each is not None]
        return cls(loop, trio.lowlevel.current_task(), watchers) if watchers else None

    @property
    def next_timer(self) -> float:
        return min((task.next_timer for task in self.tasks), default=math.inf)


@attrs.define(eq=False)
class Timer:
    """What a task has asked of `call_at` or `call_later`. Every kind of timeout and sleep comes down to one."""

    deadline: float
    """On trio's clock."""
    _callback: Callable[..., object]
    _args: tuple[object, ...]
    context: Context
    handle: asyncio.TimerHandle = attrs.field(init=False)
    fired_at: int = 0

    @property
    def is_pending(self) -> bool:
        return not (self.fired_at or self.handle.cancelled())

    def fire(self) -> None:
        self.fired_at = next(_moments)
        self._callback(*self._args)

    def expire(self) -> None:
        """Have it fire now."""
        self.handle.cancel()
        loop = asyncio.get_running_loop()
        if hasattr(scope := getattr(self._callback, "__self__", None), "deadline"):
            scope.deadline = loop.time()  # type: ignore[union-attr]  # One of anyio's looks at the clock for itself.
        loop.call_soon(self.fire, context=self.context)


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
        self._loop = group.loop
        self._timers: list[Timer] = []
        self._sleep: tuple[asyncio.Future[None], object] | None = None
        self._put_off: asyncio.CancelledError | None = None
        self._marked_at = next(_moments)
        self.task = asyncio.Task(self, loop=self._loop, **options)
        group.tasks[self] = None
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
            self.parent._timers += [timer for timer in self._timers if timer.is_pending]
        self._timers = []

    # Its tasks

    def _start_child(self, loop: asyncio.AbstractEventLoop, coroutine: Any, **options: Any) -> asyncio.Task[Any]:
        options.pop("eager_start", None)
        if self.children_group is None or not asyncio.iscoroutine(coroutine):
            return asyncio.Task(coroutine, loop=loop, **options)
        return TrackedTask(coroutine, self.children_group, self, **options).task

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
            timer = Timer(trio.current_time() + when - loop.time(), callback, args, context or copy_context())
            timer.handle = loop.call_at(when, timer.fire, context=timer.context)
        finally:
            self._hook_timers()
        if len(self._timers).bit_count() == 1:
            self._timers = [each for each in self._timers if each.is_pending]
        self._timers.append(timer)
        return timer.handle

    @property
    def next_timer(self) -> float:
        return min((timer.deadline for timer in self._timers if timer.is_pending), default=math.inf)

    def mark(self) -> None:
        """Timers that have fired by now are not to blame for any later cancellation."""
        if self._put_off is None:
            self._marked_at = next(_moments)

    def timers_around(self) -> list[Timer]:
        """Its own and its ancestors', innermost first: those that are pending, and the last to fire since `mark`."""
        timers: list[Timer] = []
        task: TrackedTask | None = self
        while task is not None:
            timers += reversed(task._timers)
            task = task.parent
        last = max([self._marked_at, *(timer.fired_at for timer in timers)])
        return [timer for timer in timers if timer.is_pending or timer.fired_at == last]

    def deadlines_around(self) -> list[float]:
        return [timer.deadline for timer in self.timers_around() if timer.is_pending]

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
        return self._put_off is not None and self.task.cancelling() > 0

    def raise_if_cancelled(self) -> None:
        if self._put_off is not None and (error := self._take_put_off()) is not None:
            raise error

    def _take_put_off(self) -> asyncio.CancelledError | None:
        """None if the task has left the timeout that cancelled it."""
        error, self._put_off = self._put_off, None
        return error if self.task.cancelling() else None
