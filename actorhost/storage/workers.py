"""Threads for blocking file operations."""

from __future__ import annotations

import contextlib
import functools
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import attrs
import outcome
import trio

T = TypeVar("T")
Work: TypeAlias = Callable[[], object]

PAUSE_EVERY_SECONDS = 0.004
PAUSE_SHARE = 0.05
LONGEST_PAUSE_SECONDS = 0.001


@attrs.define
class _Batch:
    unfinished: int
    then: Work


class Workers:
    """Unlike `trio.to_thread`, it needs no task for each piece of work, and wakes the event loop once for many.

    A loop that ran while a batch does would fight its threads for the interpreter, and both would take half as long
    again.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self._threads = 0
        self._making_way = False
        self._works_done = 0
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Work, _Batch]] = deque()
        self._finished: deque[Work] = deque()

    @trio.lowlevel.enable_ki_protection
    async def run(self, works: Sequence[Callable[[], T]]) -> list[outcome.Outcome[T]]:
        """Call `works` side by side in threads. Once they have been handed over, this cannot be cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        task = trio.lowlevel.current_task()
        results: dict[int, outcome.Outcome[T]] = {}

        def capture(index: int) -> None:
            results[index] = outcome.capture(works[index])

        self.start([functools.partial(capture, i) for i in range(len(works))], lambda: trio.lowlevel.reschedule(task))
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return [results.pop(index) for index in range(len(works))]

    def start(self, works: Sequence[Work], then: Work) -> None:
        """Call `works` side by side in threads, and `then` on the event loop after the last. None raises anything."""
        batch, token = _Batch(len(works), then), trio.lowlevel.current_trio_token()
        with self._lock:
            self._waiting.extend((work, batch) for work in works)
            more = max(min(len(works), self.most - self._threads), 0)
            self._threads += more
        for _ in range(more):
            try:
                trio.lowlevel.start_thread_soon(lambda: self._drain(token), lambda _: None)
            except RuntimeError:  # No thread can be started, as on Python 3.12 while a host closes at exit.
                self._drain(token)
        if not self._making_way:
            self._making_way = True
            trio.lowlevel.spawn_system_task(self._make_way)

    async def _make_way(self) -> None:
        """A busy loop lets go of the interpreter for an instant in each round, too briefly for a thread to take it.

        That also restarts the wait after which Python would force a switch, so a sync could wait for seconds.
        """
        try:
            while self._threads:
                began, done = time.perf_counter(), self._works_done
                await trio.sleep(PAUSE_EVERY_SECONDS)
                if self._threads and self._works_done == done:
                    time.sleep(min((time.perf_counter() - began) * PAUSE_SHARE, LONGEST_PAUSE_SECONDS))
        finally:
            self._making_way = False

    def _drain(self, token: trio.lowlevel.TrioToken) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                work, batch = self._waiting.popleft()
            work()
            with self._lock:
                self._works_done += 1
                batch.unfinished -= 1
                if batch.unfinished:
                    continue
                told = bool(self._finished)
                self._finished.append(batch.then)
            if not told:
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._tell)

    def _tell(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, deque()
        for then in finished:
            then()
