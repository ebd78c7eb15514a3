"""Threads under virtual time."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Collection
from time import monotonic, process_time, sleep, thread_time

import trio
import trio.testing

from actorhost.core.frames import frames_of
from actorhost.core.trio_internals import descendants

PATIENCE_SECONDS = 2
"""A thread that has not computed for this long may be waiting for the event loop, and so is left to run beside it."""
_POLL_SECONDS = 0.0002
_COMPUTING_SECONDS = 0.05
_WITH_A_THREAD = {"wait_task_rescheduled", "run"}
"""What `trio.to_thread.run_sync` awaits once it has started one."""


class Threads:
    """The threads of `trio.to_thread`, less those of the `frozen` tasks, which will not hear from theirs."""

    def __init__(self, frozen: Collection[trio.lowlevel.Task]) -> None:
        self.are_paced = False
        """Whether the event loop waits for each, so that it answers at the same step in every run."""
        self._frozen = frozen
        self._answers = 0

    def notice_step(self, task: trio.lowlevel.Task) -> None:
        if not (self.are_paced and self._count()):
            self._answers = 0
            return
        if task not in self._frozen and _thread_calls(task)[-1:] == ["wait_task_rescheduled"]:
            self._wait_for_answer()
        self._answers = _answers_waiting()

    def _wait_for_answer(self) -> None:
        deadline, computed = monotonic() + PATIENCE_SECONDS, process_time() - thread_time()
        last = deadline + 10 * PATIENCE_SECONDS  # It may be spinning until the event loop does something.
        while _answers_waiting() <= self._answers and monotonic() < min(deadline, last):
            sleep(_POLL_SECONDS)
            if (by_now := process_time() - thread_time()) > computed + _COMPUTING_SECONDS:
                deadline, computed = monotonic() + PATIENCE_SECONDS, by_now
        sleep(_POLL_SECONDS)  # A thread leaves its answer first, and wakes the event loop after.

    def are_working(self) -> bool:
        """One that is inside `trio.from_thread.run` is not: it waits for a task, which may be waiting for time."""
        if not (threads := self._count()) or (root := trio.lowlevel.current_root_task()) is None:
            return False
        return threads > sum(_thread_calls(task).count("run") for task in descendants(root) if task not in self._frozen)

    def _count(self) -> int:
        # This is asked at every step, and trio is slow to say that there are none.
        if threading.active_count() == 1 or not (count := trio.testing.active_thread_count()):
            return 0
        return count - sum(name in _WITH_A_THREAD for task in self._frozen for name in _thread_calls(task))


def _answers_waiting() -> int:
    return trio.lowlevel.current_statistics().run_sync_soon_queue_size


def _thread_calls(task: trio.lowlevel.Task) -> list[str]:
    """For each `trio.to_thread.run_sync` that a task is inside, the name of the function that it awaits."""
    frames = itertools.pairwise(frames_of(task.coro))
    return [inner.f_code.co_name for outer, inner in frames if outer.f_code is trio.to_thread.run_sync.__code__]
