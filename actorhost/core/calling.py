"""Calls users' functions where nobody looks at the result, and sees that their code has really run."""

import inspect
from collections.abc import Callable
from typing import Any

from actorhost.core.errors import UsageError


async def call(function: Callable[..., Any], *args: object) -> Any:
    """Call a function that may or may not be async, or that hands back a coroutine without awaiting it."""
    result = function(*args)
    if inspect.isawaitable(result):
        result = await result
    while inspect.iscoroutine(result):
        result = await result
    return _check_ran(function, result)


def call_plainly(function: Callable[..., Any], *args: object) -> Any:
    """Call a function where nothing can await."""
    return _check_ran(function, function(*args))


def _check_ran(function: Callable[..., Any], result: Any) -> Any:
    """Give `result`, unless it shows that the call ran none of the code. A decorator hides that from inspection."""
    if result is None:
        return None
    inner = getattr(result, "gen", result) if type(result).__module__ == "contextlib" else result
    if inspect.iscoroutine(result):
        result.close()
        raise UsageError(f"{_name(function)} gave a coroutine, where nothing can await it. Make it a plain `def`.")
    if inspect.isgenerator(inner) or inspect.isasyncgen(inner):
        raise UsageError(f"{_name(function)} has a `yield` in it, so calling it has run none of its code")
    return result


def _name(function: object) -> str:
    return f"{getattr(function, '__qualname__', type(function).__qualname__)}()"
