"""Lets a service task sleep until there is something for it to do."""

import trio


class Wakeup:
    """One task waits, and anyone notifies it.

    A notification is not remembered. The task is to look at its work each time before it waits.
    """

    __slots__ = ("_scope", "_task")

    def __init__(self) -> None:
        self._task: trio.lowlevel.Task | None = None
        self._scope: trio.CancelScope | None = None

    @trio.lowlevel.enable_ki_protection
    async def wait(self) -> None:
        # A `ParkingLot` would do, but every commit comes this way, and it is slower.
        self._task = trio.lowlevel.current_task()
        await trio.lowlevel.wait_task_rescheduled(self._abort)

    async def wait_until(self, deadline: float) -> None:
        """Like `wait`, but return at a time on trio's clock at the latest."""
        with trio.CancelScope(deadline=deadline) as self._scope:
            await self.wait()

    @trio.lowlevel.enable_ki_protection
    def notify(self) -> None:
        if self._task is not None:
            task, self._task = self._task, None
            trio.lowlevel.reschedule(task)

    def _abort(self, _: object) -> trio.lowlevel.Abort:
        self._task = None
        return trio.lowlevel.Abort.SUCCEEDED

    def notify_by(self, deadline: float) -> None:
        """Bring forward the deadline of a task that is in `wait_until`."""
        if self._scope is not None and deadline < self._scope.deadline:
            self._scope.deadline = deadline
