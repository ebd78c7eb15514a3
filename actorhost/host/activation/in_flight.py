"""What an eviction or a shutdown has to wait for in one object."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Generic, Protocol, TypeVar

import trio


class Call(Protocol):
    task: trio.lowlevel.Task | None
    resumable: bool


C = TypeVar("C", bound=Call)


class InFlight(Generic[C]):
    __slots__ = ("_changed", "_watchers", "calls", "jobs")

    def __init__(self) -> None:
        self.calls: dict[C, None] = {}
        """Those that are waiting or running, in the order in which they came."""
        self.jobs = 0
        """How many alarms and jobs are running."""
        self._watchers: dict[trio.lowlevel.Task | None, float] = {}
        """The tasks that are `watching`, and their deadlines."""
        self._changed: trio.Event | None = None

    def __bool__(self) -> bool:
        return bool(self.calls or self.jobs)

    def call_finished(self, call: C) -> bool:
        """Say whether its answer still counts. It does not if the activation has ended meanwhile."""
        try:
            del self.calls[call]
        except KeyError:
            return False
        if self._changed is not None:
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

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Within the block, the running task only waits for other work to get somewhere."""
        task = trio.lowlevel.current_task()
        self._watchers[task] = trio.current_effective_deadline()
        self._notify()
        try:
            yield
        finally:
            del self._watchers[task]

    def do_not_wait_for(self, call: C) -> None:
        call.resumable = True
        self._notify()

    def can_finish_something_by(self, deadline: float) -> bool:
        """Whether a shutdown has reason to wait. Once all other work has ended, a watcher would wait in vain."""
        return self.jobs > 0 or not all(
            call.resumable or self._watchers.get(call.task, deadline) > deadline for call in self.calls
        )

    async def wait_while(self, condition: Callable[[], object]) -> None:
        while condition():
            if self._changed is None:
                self._changed = trio.Event()
            await self._changed.wait()

    def _notify(self) -> None:
        changed, self._changed = self._changed, None
        if changed is not None:
            changed.set()
