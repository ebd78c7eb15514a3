"""Names an object that blocks the event loop, and with it every other object."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

import trio

from actorhost.core.events import logger
from actorhost.host.current import current_activation
from actorhost.host.ids import ObjectId

if TYPE_CHECKING:
    from actorhost.host.runtime import Runtime

STALL_SECONDS = 1.0
LINGER_STEPS = 256


class StallWatch(trio.abc.Instrument):
    """An instrument slows every task of the program, so it is installed only while objects have tasks."""

    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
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
            self._began = time.perf_counter()
            trio.lowlevel.add_instrument(self)
        self._steps_left = LINGER_STEPS

    def after_io_wait(self, timeout: float) -> None:
        self._began = time.perf_counter()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        began, self._began = self._began, time.perf_counter()
        if (seconds := self._began - began) > STALL_SECONDS:
            activation = task.context.get(current_activation)
            if activation is not None and activation.runtime is self._runtime:
                self.note(activation.id, seconds)
                self._began = time.perf_counter()  # The next task is not to blame for a slow report.
        if not self._tasks:
            self._steps_left -= 1
            if not self._steps_left:
                trio.lowlevel.remove_instrument(self)

    def note(self, id: ObjectId, seconds: float) -> None:
        if seconds > STALL_SECONDS and self._runtime.world.probe is None:
            logger.warning(
                "%r blocked the event loop for %.1f s. Move such work to trio.to_thread.run_sync.", id, seconds
            )
            self._runtime.report("object:blocked", id, {"seconds": seconds})
