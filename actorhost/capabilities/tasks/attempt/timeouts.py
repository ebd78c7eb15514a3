"""The handler's own trio timeouts. They start afresh at each attempt, so a replay is told which of them expired."""

import trio

from actorhost.core.trio_internals import enclosing_timeouts


def expired_timeout() -> int | None:
    """Which of the timeouts around the current task has cancelled it, if any has, counting from the innermost."""
    now = trio.current_time()
    expired = [
        index for index, scope in enumerate(enclosing_timeouts()) if scope.cancel_called and scope.deadline <= now
    ]
    return max(expired, default=None)


def expire_timeout(index: int) -> None:
    """Make a timeout expire now, unless the code no longer has it."""
    if index < len(timeouts := enclosing_timeouts()):
        timeouts[index].deadline = trio.current_time()
        timeouts[index].cancel()
