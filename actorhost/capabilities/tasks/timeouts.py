"""The handler's own trio timeouts. They start afresh at each attempt, so a replay is told which of them expired."""

import math

import trio


def expired_timeout() -> int | None:
    """Which of the timeouts around the current task has cancelled it, if any has, counting from the innermost."""
    now = trio.current_time()
    expired = [index for index, scope in enumerate(_timeouts()) if scope.cancel_called and scope.deadline <= now]
    return max(expired, default=None)


def expire_timeout(index: int) -> None:
    """Make a timeout expire now, unless the code no longer has it."""
    if index < len(timeouts := _timeouts()):
        timeouts[index].deadline = trio.current_time()
        timeouts[index].cancel()


def _timeouts() -> list[trio.CancelScope]:
    """The scopes whose deadlines apply to the current task. trio has no public way to list them."""
    scopes = []
    status = trio.lowlevel.current_task()._cancel_status
    while True:
        if status._scope.deadline < math.inf:
            scopes.append(status._scope)
        if status._scope.shield or status.parent is None:
            return scopes
        status = status.parent
