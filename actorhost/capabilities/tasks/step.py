"""The `step` that a task's handler is given."""

from __future__ import annotations

import hashlib
import sys
from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, overload

import attrs
import trio

from actorhost.capabilities.tasks.attempt import Attempt
from actorhost.capabilities.tasks.branches import NEW_GROUND
from actorhost.capabilities.tasks.callbacks import Callback, check_not_nested
from actorhost.capabilities.tasks.errors import (
    EventTimeoutError,
    StepFailedError,
    StepInterruptedError,
    StepTimeoutError,
    TaskSerializationError,
)
from actorhost.capabilities.tasks.inbox import PAYLOAD
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.options import timeout_seconds
from actorhost.capabilities.tasks.rules import Park, retry_wait
from actorhost.capabilities.tasks.signal import Signal
from actorhost.capabilities.tasks.snapshots import InterruptedStep, StepKind, WaitReason
from actorhost.capabilities.tasks.timeouts import expire_timeout, expired_timeout
from actorhost.core.checks import check_name, check_text
from actorhost.core.errors import ErrorInfo, InvalidInputError, holds, only_leaf
from actorhost.core.fence import current_fence
from actorhost.core.retry import Retry
from actorhost.core.times import Duration, Instant, duration_us, instant_us

if TYPE_CHECKING:
    from actorhost.capabilities.tasks.engine import Engine

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_STATUS_CHARACTERS = 16_384

_FAILURES = {kind.__name__: kind for kind in (EventTimeoutError, StepInterruptedError)}


class Step:
    """The handler runs from its first line at every attempt. Steps, each with its own name, are what it remembers."""

    def __init__(self, engine: Engine, attempt: Attempt, interrupted: InterruptedStep | None) -> None:
        self.run_id: str = attempt.run.run_id
        self.attempt: int = attempt.run.attempt
        """How many times the handler has been started, this time included. A wake from a sleep counts."""
        self.interrupted: InterruptedStep | None = interrupted
        """The step that was running when the last attempt was cut off, if it was."""
        self.signal: Signal = attempt.signal
        """Set when this attempt is over, before the handler is cancelled."""
        self._engine = engine
        self._services = engine.services
        self._attempt = attempt
        self._journal = attempt.journal
        self._on_new_ground = False

    def idempotency_key(self, name: str) -> str:
        """A key for the step `name`: the same in every attempt, and unlike that of any other step, run or object."""
        text = f"{self._services.id} {self._attempt.run.token} {_check_step_name(name)}"
        return hashlib.blake2s(text.encode(), digest_size=16).hexdigest()

    def status(self, message: str) -> None:
        """Show progress in the run's snapshot. A replay stays silent until it has caught up."""
        if len(check_text(message, "a status")) > MAX_STATUS_CHARACTERS:
            raise InvalidInputError(f"a status can have at most {MAX_STATUS_CHARACTERS:,} characters")
        if not self._attempt.over and (self._on_new_ground or not self._journal.unmet):
            self._engine.runs.update(self._attempt.run.number, status=message)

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
        policy = self._engine.options.policy
        policy = (attrs.evolve(policy, limit=1) if at_most_once else policy).overridden_by(retries)
        seconds = self._engine.step_seconds if timeout is None else timeout_seconds(timeout)
        return await self._perform(name, "do", Callback(fn, args, returns, policy, seconds, at_most_once))

    async def transaction(
        self, name: str, fn: Callable[[*Args], T], *args: *Args, retries: Retry | None = None, returns: Any = None
    ) -> T:
        """Like `do`, for a plain function whose writes to the object commit with the step: they happen exactly once.

        If it raises, they are undone.
        """
        policy, block = self._engine.options.policy.overridden_by(retries), self._services.storage.transaction
        callback = Callback(fn, args, returns, policy, self._engine.step_seconds, transaction=block)
        result: T = await self._perform(name, "transaction", callback)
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
        hint = Any if returns is None else returns
        until = None if timeout is None else self._services.now_us() + duration_us(timeout, "an event's timeout")
        entry = await self._reach(name, "event", type)
        if entry.finished_at is None:
            await self._wait(entry, until, self._receive, type, hint)
        return PAYLOAD.decode(_result_of(entry, None), hint)

    async def sleep(self, name: str, duration: Duration) -> None:
        """Sleep durably: the object may leave memory and the process may die. The time is fixed when first reached."""
        await self._sleep(name, self._services.now_us() + duration_us(duration, "a sleep"))

    async def sleep_until(self, name: str, instant: Instant) -> None:
        await self._sleep(name, instant_us(instant, self._services.now_us(), "the end of a sleep"))

    async def _sleep(self, name: str, until: int) -> None:
        entry = await self._reach(name, "sleep")
        if entry.finished_at is None:
            await self._wait(entry, until, self._sleep_out)

    # Waits

    async def _wait(
        self, entry: Entry, until: int | None, wait: Callable[[Entry, *Args], Awaitable[None]], *args: *Args
    ) -> None:
        """Fix a wait's time when it is first reached, and journal how it ends."""
        first = entry.state == "new"
        if first:
            entry.until = until
        if entry.state != "waiting":
            self._journal.save(entry, "waiting")
        try:
            if first and (entry.kind == "event" or (until or 0) <= self._services.now_us()):
                await trio.lowlevel.checkpoint()  # Or a loop of waits that are over at once would hold up the host.
                if self._attempt.over:
                    await self._attempt.unwind()
            await wait(entry, *args)
        except BaseException as raised:
            self._abandon(entry, raised)
            raise

    async def _sleep_out(self, entry: Entry) -> None:
        await self._wait_until_due(entry, "sleep")
        self._finish(entry, "null")

    async def _receive(self, entry: Entry, type: str, hint: Any) -> None:
        inbox, run = self._engine.inbox, self._attempt.run.number
        while (letter := inbox.first(run, type, entry.until)) is None:
            if entry.until is not None and entry.until <= self._services.now_us():
                self._fail(entry, ErrorInfo(EventTimeoutError.__name__, f"no {type!r} event came in time"))
                return
            await self._attempt.wait(Park("event", entry.until, frozenset({type}), only_events=True))
        inbox.consume(letter)
        try:
            PAYLOAD.decode(letter.payload, hint)
        except TaskSerializationError as error:
            self._fail(entry, ErrorInfo(error.__class__.__name__, f"{error}. It was {letter.payload[:1000]}"))
        else:
            self._finish(entry, letter.payload)

    async def _wait_until_due(self, entry: Entry, reason: WaitReason) -> None:
        if entry.until is not None and entry.until > self._services.now_us():
            await self._attempt.wait(Park(reason, entry.until))

    # The journal

    async def _reach(self, name: str, kind: StepKind, event_type: str | None = None) -> Entry:
        """The journal's entry for a step, once it is that step's turn."""
        attempt, journal = self._attempt, self._journal
        if attempt.run.deadline is not None:
            attempt.check_deadline()  # Code that blocks the event loop can pass it unnoticed.
        if attempt.over:
            await attempt.unwind()
        check_not_nested(name)
        if (handled := sys.exception()) is not None and not (
            attempt.reacted_to and attempt.reacted_to[-1][0] is handled
        ):
            attempt.reacted_to.append((handled, name))
        if (fence := current_fence.get()) is not attempt.fence and fence is not None:
            # An open transaction must fail before anything is written: it would take back a park, and so the wake.
            await trio.lowlevel.cancel_shielded_checkpoint()
            fence.check()
            attempt.fence.check()
        now = self._services.now_us()
        entry = journal.meet(_check_step_name(name), kind, now)
        if (entry.state != "new" or journal.unmet or attempt.branches.replaying) and not attempt.branches.alone:
            await attempt.branches.take_turn(self._place_in_line(entry, event_type, now))
            if attempt.over:
                await attempt.unwind()
        if entry.finished_at is None:
            if entry.state == "abandoned" and entry.expired is not None:
                expire_timeout(entry.expired)
            try:
                await trio.lowlevel.checkpoint_if_cancelled()
            except trio.Cancelled as raised:
                if entry.state != "abandoned":
                    self._abandon(entry, raised)
                raise
            self._on_new_ground = True
        return entry

    def _place_in_line(self, entry: Entry, event_type: str | None, now: int) -> tuple[int, int]:
        """Steps replay in the order in which they ended. Then come the waits that have ended since, then the rest."""
        if entry.finished_at is not None or entry.state == "abandoned":
            return 0, entry.moment
        if entry.state == "waiting":
            if event_type and (letter := self._engine.inbox.first(self._attempt.run.number, event_type, entry.until)):
                return 1, letter.sent_at
            if entry.until is not None and entry.until <= now:
                return 1, entry.until
        return NEW_GROUND

    def _abandon(self, entry: Entry, raised: BaseException) -> None:
        """Journal that one of the handler's own scopes has cancelled a step, so that a replay ends it the same way."""
        if holds(raised, trio.Cancelled) and not self._attempt.over:
            entry.expired = expired_timeout()
            self._journal.save(entry, "abandoned")

    def _finish(self, entry: Entry, result: str | None) -> None:
        entry.result, entry.finished_at = result, self._services.now_us()
        self._journal.save(entry, "failed" if result is None else "completed")
        self._engine.step_finished(self._attempt)

    def _fail(self, entry: Entry, error: ErrorInfo) -> None:
        entry.error = error.to_json()
        self._finish(entry, None)

    # Callbacks

    async def _perform(self, name: str, kind: StepKind, callback: Callback) -> Any:
        entry = await self._reach(name, kind)
        error = None
        if callback.at_most_once and entry.attempts and entry.state in ("running", "abandoned"):
            self._fail(entry, _interruption("was cut off"))
        try:
            if entry.state in ("waiting", "abandoned"):
                await self._wait_until_due(entry, "retry")
            while entry.finished_at is None:
                error = await self._try(entry, callback)
                if entry.state == "waiting":
                    await self._attempt.wait(Park("retry", entry.until))
        except BaseException as raised:
            self._abandon(entry, raised)
            raise
        return callback.decode(_result_of(entry, error))

    async def _try(self, entry: Entry, callback: Callback) -> Exception | None:
        """Make one attempt at a step, journal how it went, and give its error if any."""
        attempt = self._attempt
        entry.attempts += 1
        self._journal.save(entry, "running")
        if entry.error is not None:
            self._emit("task:step:retry", entry)
        self._emit("task:step:started", entry)
        await self._services.storage.sync()
        self._probe(entry, "before")
        if attempt.over:
            await attempt.unwind()
        result, error = await callback.call(attempt, entry, self.idempotency_key)
        self._probe(entry, "after")
        if error is not None and holds(error, MemoryError) and not attempt.over:
            attempt.fail(error)
        if attempt.over:
            await attempt.unwind()
        if error is None:
            self._finish(entry, result)
            self._emit("task:step:completed", entry)
            return None
        entry.failures += 1
        if callback.at_most_once and isinstance(error, StepTimeoutError):
            self._fail(entry, _interruption("timed out"))
        elif (wait := retry_wait(error, entry.failures, callback.policy)) is None:
            self._fail(entry, ErrorInfo.of(only_leaf(error)))
        else:
            entry.error, entry.until = ErrorInfo.of(only_leaf(error)).to_json(), self._services.now_us() + wait
            self._journal.save(entry, "waiting")
        return error

    def _probe(self, entry: Entry, side: str) -> None:
        if self._services.probing and not self._attempt.over:
            self._services.probe(f"step:{entry.name}:{side}")

    def _emit(self, type: str, entry: Entry) -> None:
        if self._services.listening:
            self._engine.emit(type, self._attempt.run, step=entry.name, attempt=entry.attempts)


def _result_of(entry: Entry, cause: Exception | None) -> str:
    """A finished step's result. Its error is made from the journal, so that it is the same on a replay."""
    if entry.result is None:
        error = ErrorInfo.from_json(entry.error or "")
        raise _FAILURES.get(error.name, StepFailedError)(entry.name, error) from cause
    return entry.result


def _interruption(how: str) -> ErrorInfo:
    return ErrorInfo(StepInterruptedError.__name__, f"it {how}, and may or may not have had its effect")


def _check_step_name(name: str) -> str:
    return check_name(name, "a step's name")
