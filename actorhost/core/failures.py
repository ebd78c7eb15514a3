"""Tells a failure of an object's code from a cancellation, and gives it the form in which it is reported."""

from __future__ import annotations

import asyncio
import math

import trio

from actorhost.core.errors import ActorHostError, ObjectFailedError, WrongAsyncLibraryError, contains, only_leaf
from actorhost.core.mixups import advice_for


def is_cancellation(error: BaseException) -> bool:
    """Whether it is that of the running task, and not one that has strayed from another."""
    if trio.lowlevel.in_trio_task():
        return contains(error, trio.Cancelled) and trio.current_effective_deadline() == -math.inf
    if not contains(error, asyncio.CancelledError) or (task := asyncio.current_task()) is None:
        return False
    return bool(getattr(task.get_coro(), "is_unwinding", task.cancelling()))  # The bridge's own tasks know best.


def as_object_error(error: BaseException) -> Exception:
    """Turn whatever an object's code raised into an ordinary failure of that code.

    Cancellation and Ctrl-C are no failures, and are raised again.
    """
    wrapper: Exception
    if isinstance(error, Exception):
        if isinstance(error, ActorHostError) or (advice := advice_for(error)) is None:
            return error
        wrapper = WrongAsyncLibraryError(advice)
        wrapper.__cause__ = error
        return wrapper.with_traceback(error.__traceback__)
    if is_cancellation(error) or contains(error, KeyboardInterrupt):
        raise error
    wrapper = ObjectFailedError(f"the object's code raised {only_leaf(error)!r}")
    wrapper.__cause__ = error
    return wrapper
