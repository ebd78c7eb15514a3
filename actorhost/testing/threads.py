"""Threads under virtual time."""

from __future__ import annotations

import itertools
import threading
import time

import trio
import trio.testing

from actorhost.core.trio_internals import descendants

PATIENCE_SECONDS = 0.25
"""A thread that takes longer may be waiting for the event loop, and so is left to run beside it."""
_POLL_SECONDS = 0.0002


class ThreadPacer:
    """Has the event loop wait a little for each thread, so that it answers at the same step in every run."""

    def __init__(self) -> None:
        self._answers = 0

    def notice_step(self, task: trio.lowlevel.Task) -> None:
        if not _thread_count():
            self._answers = 0
            return
        if _thread_calls(task)[-1:] == ["wait_task_rescheduled"]:
            deadline = time.monotonic() + PATIENCE_SECONDS
            while _answers_waiting() <= self._answers and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
            time.sleep(_POLL_SECONDS)  # A thread leaves its answer first, and wakes the event loop after.
        self._answers = _answers_waiting()


def a_thread_is_working() -> bool:
    """One that is inside `trio.from_thread.run` is not: it waits for a task, which may be waiting for time to pass."""
    if not (threads := _thread_count()) or (root := trio.lowlevel.current_root_task()) is None:
        return False
    return threads > sum(_thread_calls(task).count("run") for task in descendants(root))


def _thread_count() -> int:
    # This is asked at every step, and trio is slow to say that there are none.
    return trio.testing.active_thread_count() if threading.active_count() > 1 else 0


def _answers_waiting() -> int:
    return trio.lowlevel.current_statistics().run_sync_soon_queue_size


def _thread_calls(task: trio.lowlevel.Task) -> list[str]:
    """For each `trio.to_thread.run_sync` that a task is inside, the name of the function that it awaits."""
    frames = itertools.pairwise(frame for frame, _ in task.iter_await_frames())
    return [inner.f_code.co_name for outer, inner in frames if outer.f_code is trio.to_thread.run_sync.__code__]
