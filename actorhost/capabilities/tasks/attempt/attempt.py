"""One execution of a run's handler, from its first line."""

from __future__ import annotations

import asyncio
import hashlib
import math
from collections.abc import Awaitable, Callable, Sequence
from typing import NoReturn, TypeAlias

import trio

from actorhost.capabilities.tasks.attempt.branches import Branches, Wait
from actorhost.capabilities.tasks.attempt.owner import RunOwner
from actorhost.capabilities.tasks.attempt.signal import CancelHandle
from actorhost.capabilities.tasks.attempt.supervisor import Supervisor
from actorhost.capabilities.tasks.errors import StepTimeoutError
from actorhost.capabilities.tasks.rules.runs import LONGEST_PAUSE, overdue
from actorhost.capabilities.tasks.rules.verdicts import Complete, Fail, Outcome, Park
from actorhost.capabilities.tasks.snapshots import WaitReason
from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.core.bridge import either
from actorhost.core.bridge.tracking import running
from actorhost.core.checks import check_name
from actorhost.core.errors import FencedError
from actorhost.core.failures import as_object_error
from actorhost.core.fence import current_fence
from actorhost.core.wakeup import Wakeup
from actorhost.host.messaging.protocol import Outcome as Reply
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import EndJob

Handler: TypeAlias = Callable[[], Awaitable[object]]

STALLED = Park("interrupted", None, frozenset({b""}))


class Attempt(CancelHandle):
    """Runs a handler until it returns, raises or parks, or until it is stopped from outside.

    The handler has a trio task of its own, and the *supervisor* another. That enforces the run's deadline and the
    steps' timeouts, replays branches in order, and parks the run once all of them only wait. The run's job ends with
    the attempt, and does not wait for the handler to exit, so a handler that ignores cancellation delays nothing.

    Every ending comes to `stop`, which the owner calls once it has stored the outcome. From then on `over` is true,
    the handler is fenced and cancelled, and whatever it returns or raises is ignored.

    A handler that is `paused` at a park stays where it is, with no job, and does not keep its object awake. The
    run's next attempt is then this object again, whose branches stay paused until that claim is durable.

    An attempt of a run that is to be undone is `frozen`: a branch that comes to an unfinished step stays there.
    """

    def __init__(self, services: Services, owner: RunOwner, run: Run) -> None:
        super().__init__()
        self.services = services
        self.owner = owner
        self.run = run
        """The row as it was claimed."""
        self.over = self.frozen = self.paused = False
        self.steps = 0
        """How many the run's journal has."""
        self._supervisor = Supervisor(services.spawn, self._supervise)
        self.branches = Branches(services, self._supervisor)
        self._job: EndJob | None = None
        self._reactions: list[tuple[BaseException, str]] = []
        self._callbacks: dict[CancelHandle, None] = {}
        self._timeouts: dict[CancelHandle, tuple[float, str, float]] = {}
        self._next_timeout = math.inf
        """None of `_timeouts` is earlier."""

    def start(self, handler: Handler, shortest_park: Callable[[], int], job: EndJob, *, sync_first: bool) -> None:
        """`job` is called as the attempt ends or pauses."""
        self._wake_at_deadline(not self.frozen)
        self._job = job
        self.services.spawn(self._run_handler, handler, shortest_park, sync_first)

    async def _run_handler(self, handler: Handler, shortest_park: Callable[[], int], sync_first: bool) -> None:
        if sync_first:
            await self.services.storage.sync()
        current_fence.set(self.fence)
        self.branches.begin(shortest_park, self._interrupt)
        outcome: Complete | Fail | None = None
        try:
            with self.scope():
                if not (self.over or self._is_halted):
                    outcome = Complete(await handler())
        except BaseException as error:
            outcome = Fail(as_object_error(error))
        self._scope = None  # Nothing is left in it, and cancelling one is slow.
        if outcome is not None and not self.over:
            self.conclude(outcome)
        self.branches.let_go()

    async def _supervise(self, wakeup: Wakeup) -> None:
        branches = self.branches
        try:
            while not (self.over or self.paused):
                if self._is_halted:
                    self._interrupt()
                elif branches.is_paused:
                    await self._go_on_from_pause()
                else:
                    await self._look()
                    if not (self.over or branches.is_paused or self._is_halted):
                        self._wake_at_deadline(not self.frozen)
                        await wakeup.wait_until(min(branches.may_park_at, self._next_timeout))
        except Exception as error:
            self._end_job(error)

    async def _go_on_from_pause(self) -> None:
        await self.services.storage.sync()
        if not (self.over or self.paused or self.frozen):
            self.branches.unpause()

    async def _look(self) -> None:
        self.check_deadline()
        self._time_out_callbacks()
        await self.branches.release_in_order()
        if not (self.over or self.branches.is_paused) and (park := self.branches.ready_to_park()):
            self.conclude(park)

    def _wake_at_deadline(self, wanted: bool) -> None:
        if self.run.deadline is not None:
            self.services._host.set_timer(self._supervisor.notify, self.run.deadline if wanted else None)

    def idempotency_key(self, name: str) -> str:
        token = f"{self.run.token}/{self.run.generation}" if self.run.generation else self.run.token
        text = f"{self.services.id} {token} {check_step_name(name)}"
        return hashlib.blake2s(text.encode(), digest_size=16).hexdigest()

    @property
    def reactions(self) -> Sequence[tuple[BaseException, str]]:
        """The exceptions in whose `except` or `finally` blocks a step was reached, each with the first such step."""
        return self._reactions

    def note_reaction(self, handled: BaseException, step: str) -> None:
        if not (self._reactions and self._reactions[-1][0] is handled):
            self._reactions.append((handled, step))

    # Ending

    def conclude(self, outcome: Outcome) -> None:
        """End the attempt from inside, in a way that the handler cannot catch."""
        job, self._job, failure = self._job, None, None  # `stop` would end it before any failure is known.
        try:
            self.owner.conclude(self.run, outcome)
        except Exception as error:
            failure = error  # This may be the handler's task, which could swallow it. The job fails with it instead.
        self._job = job
        if self.over or self.paused:
            self._end_job(failure)

    def _end_job(self, error: Exception | None = None) -> None:
        job, self._job = self._job, None
        if job is not None:
            job(error)

    def _interrupt(self) -> None:
        if self.paused:
            self.stop(FencedError(f"run {self.run.run_id!r} has parked, and will be replayed"))
        elif not self.over:
            self.conclude(Park("interrupted", self.services._host.now()))

    def check_deadline(self) -> None:
        if not (self.over or self.frozen or self.paused) and (late := overdue(self.run, self.services._host.now())):
            self.conclude(late)

    def halt(self, reason: Exception) -> None:
        """Begin no more steps, and end once the callbacks that are running have.

        They are only signalled. If they were cancelled, their effects could land after the compensations.
        """
        self.frozen = True
        for handle in (self, *self._callbacks):
            handle.set_signal(reason)
        self._supervisor.notify()

    @property
    def _is_halted(self) -> bool:
        return self.frozen and not self._callbacks

    def try_to_pause(self) -> bool:
        """The run has parked. Say whether the handler can stay where it is."""
        if self.frozen or not self.branches.try_to_pause():
            return False
        self.paused, host = True, self.services._host
        self._wake_at_deadline(False)
        host.set_timer(self._interrupt, host.now() + LONGEST_PAUSE)
        host.let_sleep()  # The handler's task no longer counts.
        self._supervisor.notify()
        return True

    def resume(self, job: EndJob) -> None:
        """Like `start`, after `unpause`."""
        self._job = job
        self._supervisor.notify()

    def unpause(self, run: Run) -> None:
        """The run has been claimed again."""
        self.run, self.paused = run, False
        self.services._host.set_timer(self._interrupt, None)
        self.services._host.keep_awake()

    def stop(self, reason: Exception) -> None:
        if self.paused:
            self.unpause(self.run)
        self.over = True
        self._wake_at_deadline(False)
        for callback in self._callbacks:
            callback.set_signal(reason)
        super().stop(reason)
        self._supervisor.dismiss()
        self.branches.end()
        self._end_job()

    async def unwind(self) -> NoReturn:
        """Leave an attempt that is over: raise a cancellation, or `FencedError` if trio code has shielded itself."""
        await either.checkpoint()
        if not trio.lowlevel.in_trio_task():
            if running.task is not None:
                running.task.has_been_told_to_end = True
            raise asyncio.CancelledError  # asyncio cancels only once, and that may have been swallowed.
        self.fence.check()
        raise AssertionError("the attempt is not over")

    # Waiting

    async def checkpoint(self) -> None:
        """Let other tasks run, and unwind if the attempt has ended meanwhile."""
        await either.checkpoint()
        if self.over:
            await self.unwind()

    async def wait(self, park: Park, take: Callable[[Reply], None] | None = None) -> None:
        """Wait durably. The run parks if it can, and then this returns only if the handler was paused."""
        await either.checkpoint_if_cancelled()
        wait = Wait(park, take)
        if (
            not self.over
            and self.branches.alone
            and not wait.awaits_reply
            and (allowed := self.branches.park_for(wait))
        ):
            self.conclude(allowed)
        if not self.over:
            try:
                await self.branches.wait(wait)
            finally:
                if self.paused:  # Code from outside the run has cancelled this branch.
                    self._interrupt()
        if self.over:
            await self.unwind()

    async def wait_for_next_host(self) -> NoReturn:
        """The host is shutting down, so no step may begin. The run parks as soon as its other branches allow."""
        while True:
            await self.wait(Park("interrupted", self.services._host.now()))

    async def stall(self) -> NoReturn:
        """The attempt is frozen, so this branch goes no further."""
        while True:
            await self.wait(STALLED)

    async def wait_until(self, until: int | None, reason: WaitReason) -> None:
        """Wait durably for a time, if there is one and it has not come yet."""
        if until is not None and until > self.services._host.now():
            await self.wait(Park(reason, until))

    # Callbacks

    def add_callback(self, callback: CancelHandle) -> None:
        """Until `remove_callback`, stopping the attempt sets this callback's signal too."""
        self._callbacks[callback] = None

    def remove_callback(self, callback: CancelHandle) -> None:
        del self._callbacks[callback]
        if self.frozen:
            self._supervisor.notify()

    async def with_timeout(self, seconds: float, name: str, callback: CancelHandle, work: Awaitable[object]) -> object:
        """Await the work of the step `name`, and stop it after `seconds`. If it is stopped, this gives None.

        The supervisor keeps the time, and not a cancel scope, so that the signal is set before the cancellation.
        """
        deadline = trio.current_time() + seconds
        self._timeouts[callback] = (deadline, name, seconds)
        self._next_timeout = min(self._next_timeout, deadline)
        self._supervisor.notify_by(deadline)
        try:
            with callback.scope():
                return await work
            return None
        finally:
            self._timeouts.pop(callback, None)
            if not self._timeouts:
                self._next_timeout = math.inf

    def _time_out_callbacks(self) -> None:
        if (now := trio.current_time()) < self._next_timeout:
            return
        self._next_timeout = min((each[0] for each in self._timeouts.values() if each[0] > now), default=math.inf)
        for callback, (deadline, name, seconds) in list(self._timeouts.items()):
            if deadline <= now:
                del self._timeouts[callback]
                callback.stop(StepTimeoutError(f"step {name!r} took longer than its timeout of {seconds:g} s"))


def check_step_name(name: str) -> str:
    return check_name(name, "a step's name")
