"""Recognises what trio and asyncio raise when code for one is awaited under the other."""

from __future__ import annotations

import traceback
from collections.abc import Iterator

import trio

_NEEDS_ASYNCIO = (
    "trio.run received unrecognized yield message",
    "no running event loop",
    "There is no current event loop",
    "Timeout should be used inside a task",
    "Timeout context manager should be used inside a task",
    "cannot determine the parent task",
)
_NEEDS_TRIO = ("Task got bad yield", "must be called from async context")

_USE_THE_BRIDGE = (
    "this awaits something of asyncio's, and objects are trio code. Cross with `await aio.run_in_asyncio(fn, *args)`, "
    'or in a task with `await step.do("name", aio.run_in_asyncio, fn, *args)`. '
    "A client that asyncio code uses has to be used that way everywhere."
)
_KEEP_TO_ASYNCIO = (
    "this awaits something of trio's inside aio.run_in_asyncio. Use asyncio's own there. "
    "If it is a client that trio code has used as well, put each use of it inside aio.run_in_asyncio."
)


def advice_for(error: BaseException) -> str | None:
    """How to mend the code that has raised `error`, if the cause is such a mix-up. Libraries often wrap that."""
    for cause, in_asyncio in _causes(error, not trio.lowlevel.in_trio_task(), set()):
        text = str(cause) if type(cause) in (TypeError, RuntimeError) else ""
        if any(words in text for words in (_NEEDS_TRIO if in_asyncio else _NEEDS_ASYNCIO)):
            return f"{_KEEP_TO_ASYNCIO if in_asyncio else _USE_THE_BRIDGE} ({type(cause).__name__}: {text[:200]})"
    return None


def _causes(error: BaseException, in_asyncio: bool, seen: set[int]) -> Iterator[tuple[BaseException, bool]]:
    """Each with whether it was raised under asyncio. What comes from a thread is left out."""
    codes = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    in_asyncio = in_asyncio or any(code.co_name == "run_in_asyncio" for code in codes)
    if id(error) in seen or len(seen) > 100 or (trio.to_thread.run_sync.__code__ in codes and not in_asyncio):
        return
    seen.add(id(error))
    yield error, in_asyncio
    # A context is no cause: code that runs under both libraries may handle such an error, and then meet another.
    inner = [error.__cause__, *(error.exceptions if isinstance(error, BaseExceptionGroup) else ())]
    for each in filter(None, inner):
        yield from _causes(each, in_asyncio, seen)
