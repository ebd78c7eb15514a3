"""The asyncio loop of a simulation."""

from __future__ import annotations

import asyncio
import contextlib
import inspect
import threading
import weakref
from collections import Counter, deque
from collections.abc import Callable
from contextvars import Context, copy_context
from time import monotonic
from typing import Any

import attrs
import trio

from actorhost.core.bridge.loop import Loop
from actorhost.core.bridge.tracking import Group, TrackedTask, running, simulator
from actorhost.core.bridge.waits import Awaited, awaited_by
from actorhost.host.calling.caller import current_caller

BLOCKING_SECONDS = 1
"""The whole simulation waits this long for an answer from outside. One that takes longer may need trio's tasks."""
PATIENCE_SECONDS = 5
"""Virtual time waits this long. Then the answer is taken never to come, and timeouts can expire."""
ROUNDS_FOR_A_COMMIT = 8
MAX_BUSY_ROUNDS = 100
"""A task that never blocks keeps other work waiting for no more than this."""


@attrs.frozen
class _Held:
    handle: asyncio.Handle
    callback: Callable[..., object]
    args: tuple[object, ...]
    context: Context

    def run(self) -> None:
        if not self.handle.cancelled():
            self.callback(*self.args)


class SimulatedLoop(Loop):
    """It runs alike every time, although its libraries use real sockets and threads.

    Whatever trio or a timer gives it to do is *held*, and begun one at a time. When that comes to wait for the outside,
    the simulation blocks until the answer is there. How often a socket has to be read varies, so once a group of tasks
    has heard from one, it is in an *exchange*, and trio gets no turn until it waits for something else.
    """

    def __init__(self, on_await: Callable[[TrackedTask, bool], None]) -> None:
        """`on_await` is told of each suspension, and whether that is in an exchange."""
        self._held: deque[_Held] = deque()
        self._paused: dict[int, list[_Held]] = {}
        """By the incarnation of a node that stands still, what has been held for its objects meanwhile."""
        self._from_threads: deque[_Held] = deque()
        self._outside: dict[TrackedTask | asyncio.Future[Any], float] = {}
        """The tasks that wait for the outside, and the jobs of executors, each with since when in real time."""
        self._deliveries: Counter[object] = Counter()
        self._crashed: set[int] = set()
        self._polling: set[TrackedTask] = set()
        self._exchanging: weakref.WeakSet[Group] = weakref.WeakSet()
        self._is_in_exchange = False
        self._tasks: dict[TrackedTask, Group | None] = {}
        """Those that are alive, each with the group in which it has last waited for the outside."""
        self._on_await = on_await
        super().__init__()
        [self._wakeup_descriptor] = self.selector.get_map()
        simulator.set(self)

    # What it is given to do

    def call_soon(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        if getattr(callback, "__name__", "") == "_deliver_cancellation":
            # anyio spins until a cancelled task has left its scope, which would keep virtual time from passing.
            self._deliveries[callback] += 1
            if (spins := self._deliveries[callback] - MAX_BUSY_ROUNDS) > 0:
                if (caller := current_caller.get()) is not None and caller.incarnation in self._crashed:
                    return asyncio.Handle(callback, args, self)  # A frozen task never leaves.
                return self.call_later(spins / 1000, callback, *args, context=context)
        if self.is_running():
            return super().call_soon(callback, *args, context=context)
        self.wakeup.notify()
        return self._hold(self._held, callback, args, context)

    def call_soon_threadsafe(self, callback: Any, *args: Any, context: Context | None = None) -> asyncio.Handle:  # type: ignore[override]
        handle = self._hold(self._from_threads, callback, args, context)
        with contextlib.suppress(RuntimeError):  # The run is over, and a thread of a dead host's has only now finished.
            super().call_soon_threadsafe(int)  # This ends a wait for the outside.
        return handle

    def call_at(self, when: float, callback: Any, *args: Any, context: Context | None = None) -> asyncio.TimerHandle:  # type: ignore[override]
        own = context or copy_context()
        handle: asyncio.TimerHandle = super().call_at(
            when, lambda: self._held.append(_Held(handle, callback, args, own))
        )
        return handle

    def _hold(self, queue: deque[_Held], callback: Any, args: Any, context: Context | None) -> asyncio.Handle:
        queue.append(held := _Held(asyncio.Handle(callback, args, self), callback, args, context or copy_context()))
        return held.handle

    def _release(self, held: _Held) -> None:
        caller = held.context.get(current_caller)
        if caller is not None and caller.incarnation in self._paused:
            self._paused[caller.incarnation].append(held)
        else:
            super().call_soon(held.run, context=held.context)

    def pause(self, incarnation: int) -> None:
        self._paused.setdefault(incarnation, [])

    def resume(self, incarnation: int) -> None:
        self._held += self._paused.pop(incarnation, ())
        self.wakeup.notify()

    # Who waits for the outside

    def run_in_executor(self, executor: Any, func: Any, *args: Any) -> asyncio.Future[Any]:  # type: ignore[override]
        job: asyncio.Future[Any] = super().run_in_executor(executor, func, *args)
        self._outside[job] = monotonic()
        return job

    def add_reader(self, fd: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        self._note_polling()
        super().add_reader(fd, callback, *args)

    def add_writer(self, fd: Any, callback: Any, *args: Any) -> None:  # type: ignore[override]
        self._note_polling()
        super().add_writer(fd, callback, *args)

    def _note_polling(self) -> None:
        """Whatever a task awaits next, it is waiting for that descriptor."""
        if running.task is not None:
            self._polling.add(running.task)

    def task_began(self, task: TrackedTask) -> None:
        self._tasks[task] = None

    def task_ran(self, task: TrackedTask) -> None:
        self._outside.pop(task, None)
        is_polling = task in self._polling
        self._polling.discard(task)
        self._is_in_exchange |= (in_exchange := task.children_group in self._exchanging)
        if task.has_ended:
            self._tasks.pop(task, None)
        elif task in self._tasks:
            if is_polling or awaited_by(task) is Awaited.OUTSIDE:
                self._outside[task], self._tasks[task] = monotonic(), task.children_group
            self._on_await(task, in_exchange)

    def _patience_left(self, seconds: float) -> float:
        """How much longer to wait for the outside, if each wait is given this long."""
        self._outside = {waiter: since for waiter, since in self._outside.items() if _still_waits(waiter)}
        could_answer = threading.active_count() > 1 or self._from_threads or len(self.selector.get_map()) > 1
        if not (self._outside and could_answer):
            return 0
        return max(max(self._outside.values()) + seconds - monotonic(), 0)

    @property
    def awaits_outside(self) -> bool:
        return not self.is_closed() and self._patience_left(PATIENCE_SECONDS) > 0

    def wake_for_news(self) -> bool:
        """Call it when trio is idle, so that the order of its tasks does not depend on when the news came."""
        if has_news := not self.is_closed() and bool(self._from_threads or self.selector.events(0)):
            self._take_news()
            self.wakeup.notify()
        return has_news

    def _take_news(self) -> None:
        if any(key.fd != self._wakeup_descriptor for key, _ in self.selector.events(0)):
            groups = [each.children_group for each in self._outside if isinstance(each, TrackedTask)]
            self._exchanging.update(filter(None, groups))
            self._is_in_exchange = True
        self.has_events = True
        while self._from_threads:
            self._release(self._from_threads.popleft())

    # Crashes

    def freeze(self, is_dead: Callable[[trio.lowlevel.Task], bool], thawed: trio.Event) -> None:
        """Stop the tasks of a host that has crashed. Those that have real connections unwind, which closes them."""
        dead = [task for task in self._tasks if is_dead(task.group.trio_task)]
        callers = (task.group.trio_task.context.get(current_caller) for task in dead)
        self._crashed.update(caller.incarnation for caller in callers if caller is not None)
        connected = {self._tasks[task] for task in dead if self._tasks[task] is task.children_group}
        for task in dead:
            if task.children_group is None or not task.children_group.is_open:
                pass  # It is a library's own, and the library lives on.
            elif task.children_group in connected:
                self.call_soon(_cancel_once, task.task)
            else:
                del self._tasks[task]
                task.coroutine = _Frozen(task.coroutine, thawed)

    # Running

    async def drive(self) -> None:
        busy_rounds = 0
        while True:
            idle_for = self._run_exchange() if self._is_in_exchange else self.run_rounds(1)
            if self._is_in_exchange:
                continue
            if not idle_for and (busy_rounds := busy_rounds + 1) % MAX_BUSY_ROUNDS:
                await trio.lowlevel.checkpoint()
                continue
            busy_rounds = 0
            if self._patience_left(BLOCKING_SECONDS):
                for _ in range(ROUNDS_FOR_A_COMMIT):
                    await trio.lowlevel.checkpoint()
                self._block()
            elif self._held:
                self._release(self._held.popleft())
                await trio.lowlevel.checkpoint()
            else:
                if not idle_for:
                    self._take_news()
                await self.rest(idle_for)

    def _block(self) -> bool:
        """Wait for the outside, and say whether there was a reason to."""
        if not (seconds := self._patience_left(BLOCKING_SECONDS)):
            return False
        while seconds and not self._from_threads:
            if any(key.fd != self._wakeup_descriptor for key, _ in self.selector.events(seconds)):
                break
            if not self._from_threads:  # Only the wakeup of an earlier answer, which a round clears away.
                self.has_events = True
                self.run_rounds(1)
            seconds = self._patience_left(BLOCKING_SECONDS)
        self._take_news()
        return True

    def _run_exchange(self) -> float:
        while (idle_for := self.run_rounds(MAX_BUSY_ROUNDS * MAX_BUSY_ROUNDS)) and self._block():
            pass
        self._is_in_exchange = False
        return idle_for


def _still_waits(waiter: TrackedTask | asyncio.Future[Any]) -> bool:
    if not isinstance(waiter, TrackedTask):
        return not waiter.done()
    is_wanted = waiter.children_group is not None and waiter.children_group.is_open
    return is_wanted and waiter.waiter is not None and not waiter.waiter.done()


def _cancel_once(task: asyncio.Task[Any]) -> None:
    if not task.cancelling():
        task.cancel()


class _Frozen:
    """Stands for a coroutine, which goes on only once the scenario has ended, and is then cancelled."""

    def __init__(self, coroutine: Any, thawed: trio.Event) -> None:
        self._coroutine = coroutine
        self._thawed = thawed
        self._is_cancelled = False

    def send(self, value: object) -> Any:
        return self._coroutine.send(value) if self._is_cancelled else self.throw(asyncio.CancelledError())

    def throw(self, *error: Any) -> Any:
        if not self._thawed.is_set():
            return next(iter(asyncio.get_running_loop().create_future()))
        self._is_cancelled = True
        if inspect.iscoroutine(self._coroutine) and inspect.getcoroutinestate(self._coroutine) == inspect.CORO_CREATED:
            # It begins first, or else any coroutine that it has been given would be reported as never awaited.
            asyncio.current_task().cancel()  # type: ignore[union-attr]
            return self._coroutine.send(None)
        return self._coroutine.throw(*error)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._coroutine, name)
