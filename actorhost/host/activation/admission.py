"""Begins an instance's events in the order in which they came."""

from __future__ import annotations

import contextlib
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from typing import Protocol

from actorhost.host.activation.tasks import TaskGroup
from actorhost.storage.backing import Backing

# These bound what one object begins in a round of the event loop, and so how long others wait for theirs.
TASKS_PER_ROUND = 32
INSTANT_CALLS_PER_TASK = 128
INSTANT_SECONDS_PER_TASK = 0.001


class Queued(Protocol):
    """An event: a call, or a piece of due work."""

    @property
    def instant(self) -> bool:
        """Whether it can never suspend."""

    def run(self) -> Awaitable[object]: ...


class Admission:
    """A queue of events, each of which keeps the object awake.

    Events are begun by worker tasks. trio starts tasks in any order, so a worker learns which event is its own only
    once it runs. It works off any instant events at the head of the queue, and ends as the task of the first other one.
    A worker that is begun for an instant event gets no task.

    Nothing is begun while the queue is *paused*: until the object has started, during `block_concurrency`, and while
    the file has no connection at hand.
    """

    __slots__ = ("_backing", "_most_workers", "_pauses", "_pending_workers", "_stopwatch", "_tasks", "queue")

    def __init__(self, tasks: TaskGroup, backing: Backing, stopwatch: Callable[[], float]) -> None:
        self.queue: deque[Queued] = deque()
        self._tasks = tasks
        self._backing = backing
        self._stopwatch = stopwatch
        self._pauses = 1
        self._pending_workers = 0
        self._most_workers = TASKS_PER_ROUND

    def is_clear(self) -> bool:
        """Whether an event could begin now, without passing another."""
        return not (self._pauses or self.queue) and self._backing.is_ready()

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def enqueue(self, event: Queued) -> None:
        """The caller has called `keep_awake` for it."""
        if not self._tasks.cancelled:
            self.queue.append(event)
            self._start_workers()

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        self._pauses += 1
        # The next event may pause the queue in its turn, and every worker begun for the rest would be wasted.
        self._most_workers = 1
        try:
            yield
        finally:
            self.resume()

    def resume(self) -> None:
        self._pauses -= 1
        self._start_workers()

    def _start_workers(self) -> None:
        if self._pauses or not self.queue or self._tasks.cancelled:
            return
        if not self._backing.is_ready():
            self._pauses += 1
            self._backing.when_ready(self.resume)
            return
        if self.queue[0].instant:
            if not self._pending_workers:
                self._pending_workers += 1
                self._tasks.call_soon(self._work_without_task)
            return
        while self._pending_workers < len(self.queue) and self._pending_workers < self._most_workers:
            self._pending_workers += 1
            self._tasks.spawn(self._work)

    def _work_without_task(self) -> None:
        self._pending_workers -= 1
        self._work_off_instant()
        self._start_workers()

    async def _work(self) -> None:
        self._pending_workers -= 1
        if not self._work_off_instant():
            self._start_workers()
            return
        event = self.queue.popleft()
        self._tasks.let_sleep()  # The task now counts in the event's place.
        if self._pending_workers < len(self.queue):
            self._most_workers = min(self._most_workers + 1, TASKS_PER_ROUND)
            self._start_workers()
        await event.run()

    def _work_off_instant(self) -> bool:
        """Say whether that has come to another kind of event, which may begin."""
        enough = self._stopwatch() + INSTANT_SECONDS_PER_TASK
        for _ in range(INSTANT_CALLS_PER_TASK):
            if self._pauses or not self.queue:
                break
            if not self.queue[0].instant:
                return True
            self._tasks.let_sleep()
            self._tasks.run_instant(self.queue.popleft().run)
            if self._stopwatch() > enough:
                break
        return False
