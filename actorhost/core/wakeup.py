"""Lets a service task sleep until there is something for it to do."""

import math

import trio


class Wakeup:
    """One task waits, and anyone notifies it.

    A notification is not remembered. The task is to look at its work each time before it waits.
    """

    __slots__ = ("_lot", "_scope")

    def __init__(self) -> None:
        self._lot = trio.lowlevel.ParkingLot()
        self._scope = trio.CancelScope(deadline=-math.inf)

    async def wait(self) -> None:
        await self._lot.park()

    async def wait_until(self, deadline: float) -> None:
        """Like `wait`, but return at a time on trio's clock at the latest."""
        with trio.CancelScope(deadline=deadline) as self._scope:
            await self._lot.park()

    def notify(self) -> None:
        if self._lot:
            self._lot.unpark()

    def notify_by(self, deadline: float) -> None:
        """Bring forward the deadline of a task that is in `wait_until`."""
        if deadline < self._scope.deadline:
            self._scope.deadline = deadline
