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


class StallWatch(trio.abc.Instrument):
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._began = time.perf_counter()

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        self._began = time.perf_counter()
        trio.lowlevel.add_instrument(self)
        try:
            yield
        finally:
            trio.lowlevel.remove_instrument(self)

    def before_task_step(self, task: trio.lowlevel.Task) -> None:
        self._began = time.perf_counter()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if (seconds := time.perf_counter() - self._began) > STALL_SECONDS:
            activation = task.context.get(current_activation)
            if activation is not None and activation.runtime is self._runtime:
                self.note(activation.id, seconds)

    def note(self, id: ObjectId, seconds: float) -> None:
        if seconds > STALL_SECONDS and self._runtime.world.probe is None:
            logger.warning(
                "%r blocked the event loop for %.1f s. Move such work to trio.to_thread.run_sync.", id, seconds
            )
            self._runtime.report("object:blocked", id, {"seconds": seconds})
