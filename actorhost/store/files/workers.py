"""Threads for blocking file operations."""

from __future__ import annotations

import contextlib
import errno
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


@attrs.define(eq=False)
class _Batch:
    unfinished: int
    then: Work


class Workers:
    """A pool of threads. Unlike `trio.to_thread`, it needs no task for each job, and wakes the loop once for a batch.

    A loop that ran while a batch does would fight its threads for the interpreter, and both would take half as long
    again.
    """

    def __init__(self, most: int) -> None:
        self.most = most
        self._threads = 0
        self._yielding = self._abandoned = False
        self._works_done = 0
        self._lock = threading.Lock()
        self._idle = threading.Condition(self._lock)
        self._waiting: deque[tuple[Work, _Batch]] = deque()
        self._finished: deque[_Batch] = deque()
        self._awaited: dict[_Batch, None] = {}

    @trio.lowlevel.enable_ki_protection
    async def run(self, work: Callable[[], T]) -> T:
        """Call `work` in a thread. Once it has been handed over, this cannot be cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        results: list[outcome.Outcome[T]] = []
        done = trio.Event()
        self.start([lambda: results.append(outcome.capture(work))], done.set)
        with trio.CancelScope(shield=True):
            await done.wait()
        if not results:
            raise OSError(errno.ETIMEDOUT, "the disk does not answer")
        return results.pop().unwrap()

    def start(self, works: Sequence[Work], then: Work) -> None:
        """Call `works` side by side in threads, and `then` on the event loop after the last. None raises anything."""
        batch, token = _Batch(len(works), then), trio.lowlevel.current_trio_token()
        self._awaited[batch] = None
        with self._lock:
            self._waiting.extend((work, batch) for work in works)
            more = max(min(len(works), self.most - self._threads), 0)
            self._threads += more
        for _ in range(more):
            try:
                trio.lowlevel.start_thread_soon(lambda: self._drain(token), lambda _: None)
            except RuntimeError:  # No thread can be started, as on Python 3.12 while a host closes at exit.
                self._drain(token)
        if self._abandoned:
            self._finish(batch)
        elif not self._yielding:
            self._yielding = True
            trio.lowlevel.spawn_system_task(self._yield_gil)

    def abandon(self) -> None:
        """Stop waiting for the threads, now and from now on. They still do their work, if they ever can."""
        self._abandoned = True
        for batch in list(self._awaited):
            self._finish(batch)

    def join(self) -> None:
        """Block until no work is left."""
        with self._idle:
            self._idle.wait_for(lambda: not self._threads)

    async def _yield_gil(self) -> None:
        """Pause a busy event loop now and then, while its threads make no progress.

        The loop lets go of the interpreter for an instant in each round, too briefly for a thread to take it. That also
        restarts the wait after which Python would force a switch, so a sync could wait for seconds.
        """
        try:
            while self._threads and not self._abandoned:
                began, done = time.perf_counter(), self._works_done
                await trio.sleep(PAUSE_EVERY_SECONDS)
                if self._threads and self._works_done == done:
                    time.sleep(min((time.perf_counter() - began) * PAUSE_SHARE, LONGEST_PAUSE_SECONDS))
        finally:
            self._yielding = False

    def _drain(self, token: trio.lowlevel.TrioToken) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    if self._abandoned:
                        self._idle.notify_all()
                    return
                work, batch = self._waiting.popleft()
            work()
            with self._lock:
                self._works_done += 1
                batch.unfinished -= 1
                if batch.unfinished:
                    continue
                told = bool(self._finished)
                self._finished.append(batch)
            if not told:
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._finish_all)

    def _finish_all(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, deque()
        for batch in finished:
            self._finish(batch)

    def _finish(self, batch: _Batch) -> None:
        if batch in self._awaited:
            del self._awaited[batch]
            batch.then()
