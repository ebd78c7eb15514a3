"""What an eviction or a shutdown has to wait for in one object."""

from __future__ import annotations

from typing import Generic, TypeVar

import trio

C = TypeVar("C")


class InFlight(Generic[C]):
    __slots__ = ("_changed", "calls", "jobs")

    def __init__(self) -> None:
        self.calls: dict[C, None] = {}
        """Those that are waiting or running, in the order in which they came."""
        self.jobs = 0
        """How many alarms and jobs are running."""
        self._changed: trio.Event | None = None

    def __bool__(self) -> bool:
        return bool(self.calls or self.jobs)

    def call_finished(self, call: C) -> bool:
        """Say whether its answer still counts. It does not if the activation has ended meanwhile."""
        try:
            del self.calls[call]
        except KeyError:
            return False
        if self._changed is not None and not self.calls:
            self._notify()
        return True

    def job_finished(self) -> None:
        self.jobs = max(self.jobs - 1, 0)
        self._notify()

    def take_all(self) -> list[C]:
        """The activation has ended, so there is nothing left to wait for."""
        calls, self.calls, self.jobs = list(self.calls), {}, 0
        self._notify()
        return calls

    async def wait(self, *, for_jobs: bool) -> None:
        while self.calls or (for_jobs and self.jobs):
            if self._changed is None:
                self._changed = trio.Event()
            await self._changed.wait()

    def _notify(self) -> None:
        changed, self._changed = self._changed, None
        if changed is not None:
            changed.set()
