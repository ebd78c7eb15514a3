"""The `step` that a task's handler is given."""

from __future__ import annotations

import hashlib
import inspect
import reprlib
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, TypeVar, TypeVarTuple, overload

import attrs
import trio

from actorhost.capabilities.tasks.attempt import Attempt, Stoppable
from actorhost.capabilities.tasks.branches import NEW_GROUND
from actorhost.capabilities.tasks.errors import (
    NonRetryableError,
    StepFailedError,
    TaskSerializationError,
)
from actorhost.capabilities.tasks.journal import Entry, StepKind
from actorhost.capabilities.tasks.options import timeout_seconds
from actorhost.capabilities.tasks.rules import Park, retry_wait
from actorhost.capabilities.tasks.signal import Signal
from actorhost.capabilities.tasks.snapshots import InterruptedStep, WaitReason
from actorhost.capabilities.tasks.timeouts import expire_timeout, expired_timeout
from actorhost.core.annotations import result_type
from actorhost.core.checks import check_name, check_text
from actorhost.core.errors import ErrorInfo, FencedError, InvalidInputError, UsageError, contain, holds, only_leaf
from actorhost.core.fence import current_fence
from actorhost.core.retry import Policy, Retry
from actorhost.core.times import Duration, Instant, duration_us, instant_us
from actorhost.core.values import Codec

if TYPE_CHECKING:
    from actorhost.capabilities.tasks.engine import Engine

T = TypeVar("T")
Args = TypeVarTuple("Args")

MAX_STATUS_CHARACTERS = 16_384

_RESULT = Codec("the step's result", "the callback's return annotation or in returns=", error=TaskSerializationError)
_current_step: ContextVar[StepAttempt | None] = ContextVar("actorhost.step", default=None)


@attrs.define
class StepAttempt:
    """One call of a step's callback."""

    name: str
    attempt: int
    signal: Signal
    _step: Step = attrs.field(repr=False)

    @property
    def idempotency_key(self) -> str:
        return self._step.idempotency_key(self.name)


def current_step() -> StepAttempt:
    """The step whose callback is running."""
    if (step := _current_step.get()) is None:
        raise UsageError("current_step() was called outside the callback of a step.do()")
    return step


@attrs.define
class _Callback:
    fn: Callable[..., object]
    args: tuple[object, ...]
    returns: Any

    def encode(self, result: object) -> str:
        if self.returns is not Any:
            return _RESULT.encode(result, self.returns)
        return _RESULT.encode_for(result, self._annotation)

    def decode(self, text: str) -> Any:
        if self.returns is not Any:
            return _RESULT.decode(text, self.returns)
        return _RESULT.decode_for(text, self._annotation)

    def _annotation(self) -> Any:
        return result_type(self.fn, self.args)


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
        returns: Any = ...,
    ) -> T: ...
    @overload
    async def do(
        self,
        name: str,
        fn: Callable[[*Args], T],
        *args: *Args,
        retries: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = ...,
    ) -> T: ...
    async def do(
        self,
        name: str,
        fn: Callable[..., object],
        *args: object,
        retries: Retry | None = None,
        timeout: Duration | None = None,
        returns: Any = Any,
    ) -> Any:
        """Run `fn(*args)` until it succeeds, and remember its result: a replay gets that without calling it.

        It runs at least once, so give outside systems an idempotency key. If it fails for good, this raises
        `StepFailedError`. A plain function runs on the event loop; for blocking work pass `trio.to_thread.run_sync`.
        """
        callback = _Callback(_check_callable(fn), args, Any if returns is None else returns)
        policy = self._engine.options.policy.overridden_by(retries)
        seconds = self._engine.step_seconds if timeout is None else timeout_seconds(timeout)
        entry = await self._reach(name, "do")
        error = None
        try:
            if entry.state in ("waiting", "abandoned"):
                await self._wait_until_due(entry, "retry")
            while entry.finished_at is None:
                error = await self._try(entry, callback, policy, seconds)
                if entry.state == "waiting":
                    await self._attempt.wait(Park("retry", entry.until))
        except BaseException as raised:
            self._abandon(entry, raised)
            raise
        if entry.result is None:
            raise StepFailedError(name, ErrorInfo.from_json(entry.error or "")) from error
        return callback.decode(entry.result)

    async def sleep(self, name: str, duration: Duration) -> None:
        """Sleep durably: the object may leave memory and the process may die. The time is fixed when first reached."""
        await self._sleep(name, self._services.now_us() + duration_us(duration, "a sleep"))

    async def sleep_until(self, name: str, instant: Instant) -> None:
        await self._sleep(name, instant_us(instant, self._services.now_us(), "the end of a sleep"))

    async def _sleep(self, name: str, until: int) -> None:
        entry = await self._reach(name, "sleep")
        if entry.finished_at is not None:
            return
        first = entry.until is None
        if first:
            entry.until = until
        if entry.state != "waiting":
            self._journal.save(entry, "waiting")
        try:
            if first and until <= self._services.now_us():
                await trio.lowlevel.checkpoint()  # Or a loop of such sleeps would hold up the whole host.
                if self._attempt.over:
                    await self._attempt.unwind()
            await self._wait_until_due(entry, "sleep")
        except BaseException as raised:
            self._abandon(entry, raised)
            raise
        self._finish(entry, "null")

    async def _wait_until_due(self, entry: Entry, reason: WaitReason) -> None:
        if entry.until is not None and entry.until > self._services.now_us():
            await self._attempt.wait(Park(reason, entry.until))

    async def _reach(self, name: str, kind: StepKind) -> Entry:
        """The journal's entry for a step, once it is that step's turn."""
        attempt, journal = self._attempt, self._journal
        if attempt.over:
            await attempt.unwind()
        if (outer := _current_step.get()) is not None:
            raise NonRetryableError(f"step {name!r} is inside the callback of step {outer.name!r}. Steps cannot nest.")
        if (fence := current_fence.get()) is not attempt.fence and fence is not None:
            # An open transaction must fail before anything is written: it would take back a park, and so the wake.
            await trio.lowlevel.cancel_shielded_checkpoint()
            fence.check()
            attempt.fence.check()
        now = self._services.now_us()
        entry = journal.meet(_check_step_name(name), kind, now)
        if (entry.state != "new" or journal.unmet or attempt.branches.replaying) and not attempt.branches.alone:
            await attempt.branches.take_turn(_place_in_line(entry, now))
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

    def _abandon(self, entry: Entry, raised: BaseException) -> None:
        """Journal that one of the handler's own scopes has cancelled a step, so that a replay ends it the same way."""
        if holds(raised, trio.Cancelled) and not self._attempt.over:
            entry.expired = expired_timeout()
            self._journal.save(entry, "abandoned")

    async def _try(self, entry: Entry, callback: _Callback, policy: Policy, seconds: float) -> Exception | None:
        """Make one attempt at a step, journal how it went, and give its error if any."""
        attempt = self._attempt
        entry.attempts += 1
        self._journal.save(entry, "running")
        if entry.until is not None:
            self._emit("task:step:retry", entry)
        self._emit("task:step:started", entry)
        await self._services.storage.sync()
        self._probe(entry, "before")
        if attempt.over:
            await attempt.unwind()
        result, error = await self._call(entry, callback, seconds)
        self._probe(entry, "after")
        if attempt.over:
            await attempt.unwind()
        if error is None:
            self._finish(entry, result)
            self._emit("task:step:completed", entry)
            return None
        entry.failures += 1
        entry.error = ErrorInfo.of(only_leaf(error)).to_json()
        if (wait := retry_wait(error, entry.failures, policy)) is None:
            self._finish(entry, None)
        else:
            entry.until = self._services.now_us() + wait
            self._journal.save(entry, "waiting")
        return error

    async def _call(self, entry: Entry, callback: _Callback, seconds: float) -> tuple[str | None, Exception | None]:
        """The callback's result as text, or its error. A timeout wins over both."""
        control = Stoppable()
        text = error = None
        fence = current_fence.set(control.fence)
        step = _current_step.set(StepAttempt(entry.name, entry.attempts, control.signal, self))
        self._attempt.watch(control, entry.name, seconds)
        try:
            with control.scope:
                result = callback.fn(*callback.args)
                text = callback.encode(await result if inspect.isawaitable(result) else result)
        except BaseException as raised:
            try:
                error = contain(raised)
            except BaseException:
                control.stop(FencedError(f"step {entry.name!r} was cancelled"))
                raise
        finally:
            self._attempt.unwatch(control)
            _current_step.reset(step)
            current_fence.reset(fence)
        return text, control.signal.reason or error

    def _finish(self, entry: Entry, result: str | None) -> None:
        entry.result, entry.finished_at = result, self._services.now_us()
        self._journal.save(entry, "failed" if result is None else "completed")
        self._services.progressed()

    def _probe(self, entry: Entry, side: str) -> None:
        if self._services.probing and not self._attempt.over:
            self._services.probe(f"step:{entry.name}:{side}")

    def _emit(self, type: str, entry: Entry) -> None:
        if self._services.listening:
            self._engine.emit(type, self._attempt.run, step=entry.name, attempt=entry.attempts)


def _place_in_line(entry: Entry, now: int) -> tuple[int, int]:
    """Steps replay in the order in which they ended. Then come the waits that have ended since, and then the rest."""
    if entry.finished_at is not None or entry.state == "abandoned":
        return 0, entry.moment
    if entry.state == "waiting" and entry.until is not None and entry.until <= now:
        return 1, entry.until
    return NEW_GROUND


def _check_step_name(name: str) -> str:
    return check_name(name, "a step's name")


def _check_callable(fn: Callable[..., object]) -> Callable[..., object]:
    if callable(fn):
        return fn
    if inspect.iscoroutine(fn):
        fn.close()
    raise InvalidInputError(
        f'a step takes a function and its arguments, step.do("name", fn, 1), not the result {reprlib.repr(fn)}'
    )
