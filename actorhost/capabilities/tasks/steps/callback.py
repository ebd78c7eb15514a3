"""Calling a step's callback: under its own fence, signal and timeout."""

from __future__ import annotations

import inspect
import math
import reprlib
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from typing import Any

import attrs

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.current import StepAttempt, running_step
from actorhost.capabilities.tasks.attempt.signal import CancelHandle
from actorhost.capabilities.tasks.errors import NonRetryableError
from actorhost.capabilities.tasks.rules.steps import RetryOn
from actorhost.capabilities.tasks.tables.steps import RESULT, StepRecord
from actorhost.core.annotations import result_type
from actorhost.core.bridge import either
from actorhost.core.bridge.tracking import running
from actorhost.core.errors import FencedError, InvalidInputError
from actorhost.core.failures import as_object_error
from actorhost.core.fence import current_fence
from actorhost.core.retry import Policy
from actorhost.core.world import StepTry
from actorhost.host.calling.encoding import IMMUTABLE


@attrs.define
class Callback:
    """A step's function and arguments, with the options that say how to call it and how to store its result."""

    fn: Callable[..., object]
    args: tuple[object, ...]
    returns: Any
    policy: Policy
    seconds: float
    at_most_once: bool = False
    transaction: Callable[[], AbstractContextManager[None]] | None = None
    retry_on: RetryOn = Exception
    keeps_result: bool = True

    def __attrs_post_init__(self) -> None:
        if not callable(self.fn):
            _discard(self.fn)
            raise InvalidInputError(
                f'a step takes a function and its arguments, ("name", fn, 1), not the result {reprlib.repr(self.fn)}'
            )

    async def call(self, attempt: Attempt, record: StepRecord) -> str | Exception:
        """Call the function once, and give its encoded result or its error. If it was stopped, give the reason."""
        guest = running.task
        if guest is not None:
            guest.step_aside()
        handle = CancelHandle()
        outcome: str | Exception
        fence = current_fence.set(handle.fence)
        step = running_step.set(StepAttempt(record.name, record.attempts, handle.signal, attempt.idempotency_key))
        attempt.add_callback(handle)
        try:
            if self.transaction is not None:
                with self.transaction():
                    outcome = self._encode(self._call_plainly())
            else:
                result = self.fn(*self.args)
                if type(result) not in IMMUTABLE and inspect.isawaitable(result):
                    result = await attempt.with_timeout(self.seconds, record.name, handle, result)
                outcome = self._encode(result)
        except BaseException as raised:
            try:
                outcome = as_object_error(raised)
            except BaseException:
                handle.stop(FencedError(f"step {record.name!r} was cancelled"))
                raise
        finally:
            if guest is not None:
                guest.step_back()
            attempt.remove_callback(handle)
            running_step.reset(step)
            current_fence.reset(fence)
        return handle.stopped_by or outcome

    def shown(self, attempt: Attempt, record: StepRecord) -> StepTry:
        """As a simulator sees it."""

        def time_out() -> Awaitable[str | Exception]:
            return attrs.evolve(self, fn=_hang, args=(), keeps_result=False).call(attempt, record)

        bounded = self.seconds < math.inf
        return StepTry(record.name, record.kind, self.fn, self.args, self.at_most_once, time_out if bounded else None)

    def decode(self, text: str) -> Any:
        return RESULT.decode_for(text, self._annotation) if self.returns is None else RESULT.decode(text, self.returns)

    def _encode(self, result: object) -> str:
        if not self.keeps_result:
            return "null"
        if self.returns is not None:
            return RESULT.encode(result, self.returns)
        return RESULT.encode_for(result, self._annotation)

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


async def _hang() -> None:
    await either.suspend(either.current_task(), cancellable=True)
