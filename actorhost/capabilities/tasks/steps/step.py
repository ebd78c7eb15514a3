"""The `step` that a task's handler is given."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVar, TypeVarTuple, overload

import attrs

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal
from actorhost.capabilities.tasks.attempt.signal import Signal
from actorhost.capabilities.tasks.options import TaskOptions, default_policy, timeout_seconds
from actorhost.capabilities.tasks.snapshots import InterruptedStep
from actorhost.capabilities.tasks.steps.callback import Callback
from actorhost.capabilities.tasks.steps.do import perform
from actorhost.capabilities.tasks.steps.event import receive
from actorhost.capabilities.tasks.steps.sleep import sleep_until
from actorhost.core.checks import check_message, check_name
from actorhost.core.errors import InvalidInputError
from actorhost.core.retry import Retry
from actorhost.core.times import Duration, Instant, duration_us, instant_us

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_STATUS_CHARACTERS = 16_384


class Step:
    """The handler runs from its first line at every attempt. Steps, each with its own name, are what it remembers."""

    def __init__(
        self, attempt: Attempt, journal: Journal, options: TaskOptions, interrupted: InterruptedStep | None
    ) -> None:
        self.run_id: str = attempt.run.run_id
        self.attempt: int = attempt.run.attempt
        """How many times the handler has been started, this time included. A wake from a sleep counts."""
        self.interrupted: InterruptedStep | None = interrupted
        """The step that was running when the last attempt was cut off, if it was."""
        self.signal: Signal = attempt.signal
        """Set when this attempt is over, before the handler is cancelled."""
        self._attempt = attempt
        self._journal = journal
        self._services = attempt.services
        self._policy = default_policy(options)
        self._timeout = options.step_timeout.total_seconds()

    def idempotency_key(self, name: str) -> str:
        """A key for the step `name`: the same in every attempt, and unlike that of any other step, run or object."""
        return self._attempt.idempotency_key(name)

    def status(self, message: str) -> None:
        """Show progress in the run's snapshot. A replay stays silent until it has caught up."""
        if len(message := check_message(message, "a status")) > MAX_STATUS_CHARACTERS:
            raise InvalidInputError(f"a status can have at most {MAX_STATUS_CHARACTERS:,} characters")
        if not self._attempt.over and self._journal.caught_up:
            self._attempt.owner.set_status(self._attempt.run, message)

    @overload
    async def do(
        self,
        name: str,
        fn: Callable[[*Args], Awaitable[T]],
        *args: *Args,
        retries: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    @overload
    async def do(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        retries: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> T: ...
    async def do(
        self,
        name: str,
        fn: Callable[..., object],
        *args: object,
        retries: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = None,
        at_most_once: bool = False,
    ) -> Any:
        """Run `fn(*args)` until it succeeds, and remember its result: a replay gets that without calling it.

        It runs at least once, so give outside systems an idempotency key. If it fails for good, this raises
        `StepFailedError`. A plain function runs on the event loop; for blocking work pass `trio.to_thread.run_sync`.

        With `at_most_once`, a step that is cut off or times out fails as `StepInterruptedError` instead of running
        again, and one that raises is retried only if it is given `retries` with a limit.
        """
        policy = (attrs.evolve(self._policy, limit=1) if at_most_once else self._policy).overridden_by(retries)
        seconds = self._timeout if timeout is None else timeout_seconds(timeout)
        callback = Callback(fn, args, returns, policy, seconds, at_most_once)
        return await perform(self._attempt, self._journal, name, "do", callback)

    async def transaction(
        self, name: str, fn: Callable[[*Args], T], *args: *Args, retries: Retry | None = None, returns: Any = None
    ) -> T:
        """Like `do`, for a plain function whose writes to the object commit with the step: they happen exactly once.

        If it raises, they are undone.
        """
        policy, block = self._policy.overridden_by(retries), self._services.storage.transaction
        callback = Callback(fn, args, returns, policy, self._timeout, transaction=block)
        result: T = await perform(self._attempt, self._journal, name, "transaction", callback)
        return result

    @overload
    async def wait_for_event(self, name: str, type: str, *, timeout: Duration | None = None, returns: type[T]) -> T: ...
    @overload
    async def wait_for_event(
        self, name: str, type: str, *, timeout: Duration | None = None, returns: Any = None
    ) -> Any: ...
    async def wait_for_event(
        self, name: str, type: str, *, timeout: Duration | None = None, returns: Any = None
    ) -> Any:
        """Wait durably for `tasks.send_event`, and give the payload of the oldest event of `type`, as `returns`.

        If none comes within `timeout`, this raises `EventTimeoutError`.
        """
        check_name(type, "an event's type")
        until = None if timeout is None else self._services._host.now() + duration_us(timeout, "an event's timeout")
        return await receive(self._attempt, self._journal, name, type, until, Any if returns is None else returns)

    async def sleep(self, name: str, duration: Duration) -> None:
        """Sleep durably: the object may leave memory and the process may die. The time is fixed when first reached."""
        until = self._services._host.now() + duration_us(duration, "a sleep")
        await sleep_until(self._attempt, self._journal, name, until)

    async def sleep_until(self, name: str, instant: Instant) -> None:
        until = instant_us(instant, self._services._host.now(), "the end of a sleep")
        await sleep_until(self._attempt, self._journal, name, until)
