"""Tells cleanup code and threads that their work is no longer wanted."""

import trio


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
            self._event = self._event or trio.Event()
            await self._event.wait()

    def _abort(self, reason: Exception) -> None:
        self.reason = self.reason or reason
        if self._event is not None:
            self._event.set()
