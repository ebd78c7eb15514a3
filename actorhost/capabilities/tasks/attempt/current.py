"""Lets a step's callback, and any code that it calls, find out which step it belongs to."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar

import attrs

from actorhost.capabilities.tasks.attempt.signal import Signal
from actorhost.core.errors import UsageError

running_step: ContextVar[StepAttempt | None] = ContextVar("actorhost.step", default=None)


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
    if (step := running_step.get()) is None:
        raise UsageError("current_step() was called outside the callback of a step.do()")
    return step
