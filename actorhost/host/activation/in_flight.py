"""What an eviction or a shutdown has to wait for in one object."""

from __future__ import annotations

import trio

from actorhost.host.activation.invocation import Invocation


class InFlight:
    __slots__ = ("_changed", "calls", "jobs")

    def __init__(self) -> None:
        self.calls: dict[Invocation, None] = {}
        """Those that are waiting or running, in the order in which they came."""
        self.jobs = 0
        """How many alarms and jobs are running."""
        self._changed: trio.Event | None = None

    def __bool__(self) -> bool:
        return bool(self.calls or self.jobs)

    def call_finished(self, invocation: Invocation) -> None:
        del self.calls[invocation]
        if self._changed is not None and not self.calls:
            self._notify()

    def job_finished(self) -> None:
        self.jobs = max(self.jobs - 1, 0)
        self._notify()

    def take_all(self) -> list[Invocation]:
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
