"""Threads for blocking file operations."""

from __future__ import annotations

import contextlib
import threading
from collections import deque
from collections.abc import Callable
from typing import TypeAlias, TypeVar

import outcome
import trio

T = TypeVar("T")
Work: TypeAlias = Callable[[], object]


class Workers:
    """Unlike `trio.to_thread`, it needs no task for each piece of work, and wakes the event loop once for many."""

    def __init__(self, most: int) -> None:
        self._most = most
        self._threads = 0
        self._lock = threading.Lock()
        self._waiting: deque[tuple[Work, Work]] = deque()
        self._finished: deque[Work] = deque()
        self._telling = False

    @trio.lowlevel.enable_ki_protection
    async def run(self, work: Callable[[], T]) -> T:
        """Call `work` in a thread. Once it has been handed over, this cannot be cancelled."""
        await trio.lowlevel.checkpoint_if_cancelled()
        task = trio.lowlevel.current_task()
        results: list[outcome.Outcome[T]] = []
        self.start(lambda: results.append(outcome.capture(work)), lambda: trio.lowlevel.reschedule(task))
        await trio.lowlevel.wait_task_rescheduled(lambda _: trio.lowlevel.Abort.FAILED)
        return results.pop().unwrap()

    def start(self, work: Work, then: Work) -> None:
        """Call `work` in a thread, and `then` on the event loop afterwards. Neither raises anything."""
        with self._lock:
            self._waiting.append((work, then))
            if self._threads == self._most:
                return
            self._threads += 1
        token = trio.lowlevel.current_trio_token()
        try:
            trio.lowlevel.start_thread_soon(lambda: self._drain(token), _ignore)
        except RuntimeError:  # No thread can be started, as on Python 3.12 while a host closes at exit.
            self._drain(token)

    def _drain(self, token: trio.lowlevel.TrioToken) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._threads -= 1
                    return
                work, then = self._waiting.popleft()
            work()
            self._finished.append(then)
            if not self._telling:
                self._telling = True
                with contextlib.suppress(trio.RunFinishedError):
                    token.run_sync_soon(self._tell)

    def _tell(self) -> None:
        self._telling = False
        while self._finished:
            self._finished.popleft()()


def _ignore(_: object) -> None:
    pass
