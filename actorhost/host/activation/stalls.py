"""Names an object that blocks the event loop, and with it every other object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator

import trio

from actorhost.core.events import Reporter, logger
from actorhost.core.ids import ObjectId
from actorhost.host.calling.caller import Caller, current_caller

BLOCKED_SECONDS = 1.0
LINGER_STEPS = 256


class StallWatch(trio.abc.Instrument):
    """An instrument slows every task of the program, so it is installed only while objects have tasks."""

    def __init__(self, reporter: Reporter, stopwatch: Callable[[], float], is_ours: Callable[[Caller], bool]) -> None:
        self._reporter = reporter
        self.stopwatch = stopwatch
        self._is_ours = is_ours
        self._began = 0.0
        self._enabled = False
        self._tasks = 0
        self._steps_left = 0
        """Until it is removed. Zero when it is not installed."""

    @contextlib.contextmanager
    def enabled(self) -> Iterator[None]:
        self._enabled = True
        self._install()
        try:
            yield
        finally:
            self._enabled = False
            if self._steps_left:
                self._steps_left = 0
                trio.lowlevel.remove_instrument(self)

    def task_began(self) -> None:
        self._tasks += 1
        if self._enabled:
            self._install()

    def task_ended(self) -> None:
        self._tasks -= 1

    def _install(self) -> None:
        if not self._steps_left:
            self._began = self.stopwatch()
            trio.lowlevel.add_instrument(self)
        self._steps_left = LINGER_STEPS

    def after_io_wait(self, timeout: float) -> None:
        self._began = self.stopwatch()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        began, self._began = self._began, self.stopwatch()
        if (seconds := self._began - began) > BLOCKED_SECONDS:
            caller = task.context.get(current_caller)
            if caller is not None and self._is_ours(caller):
                self.report(caller.id, seconds)
                self._began = self.stopwatch()  # The next task is not to blame for a slow report.
        if not self._tasks:
            self._steps_left -= 1
            if not self._steps_left:
                trio.lowlevel.remove_instrument(self)

    def report(self, id: ObjectId, seconds: float) -> None:
        logger.warning("%r blocked the event loop for %.1f s. Move such work to trio.to_thread.run_sync.", id, seconds)
        self._reporter.report("object:blocked", id, {"seconds": seconds})
