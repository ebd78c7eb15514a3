"""The handler's own timeouts. They start afresh at each attempt, so a replay is told which of them expired."""

import trio

from actorhost.core.bridge.either import current_task
from actorhost.core.bridge.tracking import TrackedTask
from actorhost.core.trio_internals import enclosing_timeouts


def _scopes() -> list[trio.CancelScope]:
    """Those around the running task, or around its bridge, innermost first."""
    task = current_task()
    return [*enclosing_timeouts(task.group.trio_task if isinstance(task, TrackedTask) else task)]


def expired_timeout() -> int | None:
    """Which of the timeouts around the current task has cancelled it, if any has.

    Counting outwards, trio's are 0, 1 and so on, and asyncio's are -1, -2 and so on.
    """
    now = trio.current_time()
    if expired := [index for index, scope in enumerate(_scopes()) if scope.cancel_called and scope.deadline <= now]:
        return expired[-1]
    return ~task.blamed if isinstance(task := current_task(), TrackedTask) and task.blamed is not None else None


def expire_timeout(index: int) -> None:
    """Make a timeout expire now, unless the code no longer has it."""
    if index >= 0:
        for scope in _scopes()[index:][:1]:
            scope.deadline = trio.current_time()
            scope.cancel()
    elif isinstance(task := current_task(), TrackedTask):
        for timer in task.timers_around()[~index:][:1]:
            timer.expire()
