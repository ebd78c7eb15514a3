"""One execution of a run's handler, from its first line."""

from __future__ import annotations

import math
from collections.abc import Awaitable, Callable
from typing import NoReturn

import trio

from actorhost.capabilities.tasks.branches import Branches, Wait
from actorhost.capabilities.tasks.errors import StepTimeoutError
from actorhost.capabilities.tasks.journal import Journal
from actorhost.capabilities.tasks.rules import Complete, Fail, Park, overdue, shortest_park
from actorhost.capabilities.tasks.runs import Run
from actorhost.capabilities.tasks.signal import Stoppable
from actorhost.core.errors import contain
from actorhost.core.fence import current_fence
from actorhost.core.nap import Nap
from actorhost.lifecycle.capability import Services


class Attempt(Stoppable):
    """The handler has a task of its own, and the job's task supervises it. So a handler that is deaf holds nothing up.

    Whatever the handler does once the attempt is over is ignored.
    """

    def __init__(self, services: Services, run: Run, journal: Journal, conclude: Conclude) -> None:
        super().__init__()
        self.run = run
        self.journal = journal
        self.over = False
        self.unconcluded: Exception | None = None
        """Why its outcome could not be stored, if it could not."""
        self._nap = Nap()
        self.branches = Branches(services, self._nap.end)
        self._services = services
        self._conclude = conclude
        self.reacted_to: list[tuple[BaseException, str]] = []
        """Exceptions in whose `except` or `finally` blocks a step was reached, each with the first such step."""
        self.callbacks: dict[Stoppable, None] = {}
        self._limits: dict[Stoppable, tuple[float, str, float]] = {}

    async def supervise(self, handler: Callable[[], Awaitable[object]], max_concurrent: int | None) -> None:
        """Run `handler`, and return when the attempt is over."""
        self._services.spawn(self._run, handler)
        while not self.over:
            self._services.timers.set(self._nap.end, self.run.deadline)
            await self._nap.take_until(min((limit[0] for limit in self._limits.values()), default=math.inf))
            self.check_deadline()
            self._time_out_callbacks()
            await self.branches.give_turns()
            if not self.over and (
                park := self.branches.park(shortest_park(self.run, self.journal.size, max_concurrent))
            ):
                self._conclude(self, park)
        if self.unconcluded is not None:
            raise self.unconcluded

    async def _run(self, handler: Callable[[], Awaitable[object]]) -> None:
        current_fence.set(self.fence)
        self.branches.begin()
        outcome: Complete | Fail | None = None
        try:
            with self.scope():
                if not self.over:
                    outcome = Complete(await handler())
        except BaseException as error:
            outcome = Fail(contain(error))
        if outcome is not None and not self.over:
            self._conclude(self, outcome)

    def fail(self, error: Exception) -> None:
        """End the attempt from inside, in a way that the handler cannot catch."""
        self._conclude(self, Fail(error))

    def check_deadline(self) -> None:
        if not self.over and (late := overdue(self.run, self._services.now_us())):
            self._conclude(self, late)

    def stop(self, reason: Exception) -> None:
        self.over = True
        self._services.timers.set(self._nap.end, None)
        for callback in self.callbacks:
            callback.warn(reason)
        super().stop(reason)
        self.branches.end()
        self._nap.end()

    async def unwind(self) -> NoReturn:
        """Leave an attempt that is over: by cancellation, or by an error if the code has shielded itself."""
        await trio.lowlevel.checkpoint()
        self.fence.check()
        raise AssertionError("the attempt is not over")

    async def wait(self, park: Park) -> None:
        """Wait durably. The run parks if it can, and then this does not return."""
        await trio.lowlevel.checkpoint_if_cancelled()
        wait = Wait(park)
        if self.over:
            pass
        elif self.branches.alone and self.branches.can_park(wait):
            self._conclude(self, park)
        else:
            await self.branches.wait(wait)
        if self.over:
            await self.unwind()

    # Timeouts are kept here, rather than by each callback's scope, so that the signal comes before the cancellation.

    async def within(self, seconds: float, name: str, callback: Stoppable, work: Awaitable[object]) -> object:
        """Await the work of the step `name`. If it is stopped, this gives None."""
        deadline = trio.current_time() + seconds
        self._limits[callback] = (deadline, name, seconds)
        self._nap.end_by(deadline)
        try:
            with callback.scope():
                return await work
            return None
        finally:
            self._limits.pop(callback, None)

    def _time_out_callbacks(self) -> None:
        now = trio.current_time()
        for callback, (deadline, name, seconds) in list(self._limits.items()):
            if deadline <= now:
                del self._limits[callback]
                callback.stop(StepTimeoutError(f"step {name!r} took longer than its timeout of {seconds:g} s"))


Conclude = Callable[[Attempt, Complete | Fail | Park], None]
