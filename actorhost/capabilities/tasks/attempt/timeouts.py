"""The handler's own timeouts. They start afresh at each attempt, so a replay is told which of them expired."""

import trio

from actorhost.core.bridge.either import current_task
from actorhost.core.bridge.tracking import Timer, TrackedTask
from actorhost.core.trio_internals import enclosing_timeouts


def _timeouts() -> list[Timer | trio.CancelScope]:
    """Those around the running task, innermost first. For an asyncio task, they include those around its bridge."""
    if isinstance(task := current_task(), TrackedTask):
        return [*task.timers_around(), *enclosing_timeouts(task.group.trio_task)]
    return [*enclosing_timeouts(task)]


def _has_expired(timeout: Timer | trio.CancelScope) -> bool:
    if isinstance(timeout, Timer):
        return not timeout.is_pending
    return timeout.cancel_called and timeout.deadline <= trio.current_time()


def expired_timeout() -> int | None:
    """Which of the timeouts around the current task has cancelled it, if any has, counting from the innermost."""
    return max((index for index, timeout in enumerate(_timeouts()) if _has_expired(timeout)), default=None)


def expire_timeout(index: int) -> None:
    """Make a timeout expire now, unless the code no longer has it."""
    for timeout in _timeouts()[index : index + 1]:
        if isinstance(timeout, trio.CancelScope):
            timeout.deadline = trio.current_time()
            timeout.cancel()
        elif timeout.is_pending:
            timeout.expire()
