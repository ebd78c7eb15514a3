"""Tells cleanup code and threads that their work is no longer wanted."""

import functools

import trio

from actorhost.core.errors import FencedError
from actorhost.core.fence import Fence, current_fence


class Signal:
    """Set just before the code that it belongs to is cancelled. Any thread may read `aborted` and `reason`."""

    __slots__ = ("_event", "reason")

    def __init__(self) -> None:
        self.reason: Exception | None = None
        self._event: trio.Event | None = None

    @property
    def aborted(self) -> bool:
        return self.reason is not None

    async def wait(self) -> None:
        """Return once it is set. The cancellation comes right behind, so wait in a shielded scope."""
        if self.reason is not None:
            await trio.lowlevel.checkpoint()
        else:
            if self._event is None:
                self._event = trio.Event()
            await self._event.wait()

    def _abort(self, reason: Exception) -> None:
        self.reason = self.reason or reason
        if self._event is not None:
            self._event.set()


class Stoppable:
    """Code that can be told to stop: it is signalled, fenced and cancelled, in that order."""

    __slots__ = ("_scope", "fence", "signal")

    def __init__(self) -> None:
        self.signal = Signal()
        self.fence = Fence(current_fence.get())
        self._scope: trio.CancelScope | None = None

    def scope(self) -> trio.CancelScope:
        """Made on demand, because code that never awaits has no use for one."""
        self._scope = trio.CancelScope()
        if self.signal.aborted:
            self._scope.cancel()
        return self._scope

    def warn(self, reason: Exception) -> None:
        """Only set the signal."""
        self.signal._abort(reason)

    def stop(self, reason: Exception) -> None:
        self.warn(reason)
        self.fence.revoke(functools.partial(FencedError, f"this code can no longer write or make calls: {reason}"))
        if self._scope is not None:
            self._scope.cancel()
