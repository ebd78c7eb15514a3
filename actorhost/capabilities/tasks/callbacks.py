"""Calling a step's callback: under its own fence, signal and timeout."""

from __future__ import annotations

import inspect
import reprlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from contextvars import ContextVar
from typing import Any

import attrs

from actorhost.capabilities.tasks.attempt import Attempt
from actorhost.capabilities.tasks.errors import NonRetryableError, TaskSerializationError
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.signal import Signal, Stoppable
from actorhost.core.annotations import result_type
from actorhost.core.errors import FencedError, InvalidInputError, UsageError, contain
from actorhost.core.fence import current_fence
from actorhost.core.retry import Policy
from actorhost.core.values import Codec
from actorhost.host.copying import IMMUTABLE

_RESULT = Codec("the step's result", "the callback's return annotation or in returns=", error=TaskSerializationError)
_current_step: ContextVar[StepAttempt | None] = ContextVar("actorhost.step", default=None)


@attrs.define
class StepAttempt:
    """One call of a step's callback."""

    name: str
    attempt: int
    signal: Signal
    _key_for: Callable[[str], str] = attrs.field(repr=False)

    @property
    def idempotency_key(self) -> str:
        return self._key_for(self.name)


def current_step() -> StepAttempt:
    """The step whose callback is running."""
    if (step := _current_step.get()) is None:
        raise UsageError("current_step() was called outside the callback of a step.do()")
    return step


def check_not_nested(name: str) -> None:
    if (outer := _current_step.get()) is not None:
        raise NonRetryableError(f"step {name!r} is inside the callback of step {outer.name!r}. Steps cannot nest.")


@attrs.define
class Callback:
    fn: Callable[..., object]
    args: tuple[object, ...]
    returns: Any
    policy: Policy
    seconds: float
    at_most_once: bool = False
    transaction: Callable[[], AbstractContextManager[None]] | None = None

    def __attrs_post_init__(self) -> None:
        if not callable(self.fn):
            _discard(self.fn)
            raise InvalidInputError(
                f'a step takes a function and its arguments, ("name", fn, 1), not the result {reprlib.repr(self.fn)}'
            )

    async def call(
        self, attempt: Attempt, entry: Entry, key_for: Callable[[str], str]
    ) -> tuple[str | None, Exception | None]:
        """The result as text, or the error. A timeout wins over both."""
        control = Stoppable()
        text = error = None
        fence = current_fence.set(control.fence)
        step = _current_step.set(StepAttempt(entry.name, entry.attempts, control.signal, key_for))
        attempt.callbacks[control] = None
        try:
            if self.transaction is not None:
                with self.transaction():
                    text = self._encode(self._call_plainly())
            else:
                result = self.fn(*self.args)
                if type(result) not in IMMUTABLE and inspect.isawaitable(result):
                    result = await attempt.within(self.seconds, entry.name, control, result)
                text = self._encode(result)
        except BaseException as raised:
            try:
                error = contain(raised)
            except BaseException:
                control.stop(FencedError(f"step {entry.name!r} was cancelled"))
                raise
        finally:
            del attempt.callbacks[control]
            _current_step.reset(step)
            current_fence.reset(fence)
        return text, control.signal.reason or error

    def decode(self, text: str) -> Any:
        if self.returns is not None:
            return _RESULT.decode(text, self.returns)
        return _RESULT.decode_for(text, self._annotation)

    def _encode(self, result: object) -> str:
        if self.returns is not None:
            return _RESULT.encode(result, self.returns)
        return _RESULT.encode_for(result, self._annotation)

    def _annotation(self) -> Any:
        return result_type(self.fn, self.args)

    def _call_plainly(self) -> object:
        result = self.fn(*self.args)
        if inspect.isawaitable(result):
            _discard(result)
            raise NonRetryableError(
                "step.transaction takes a plain `def`, since a transaction cannot await. Use step.do."
            )
        return result


def _discard(value: object) -> None:
    if inspect.iscoroutine(value):
        value.close()
