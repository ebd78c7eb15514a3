"""Looking into trio's tasks and scheduler. Every private attribute of trio's that we use is here."""

import contextlib
import math
import random
import signal
import threading
from collections.abc import Callable, Iterator

import outcome
import sniffio
import trio
from trio._core import _run


def descendants(task: trio.lowlevel.Task) -> Iterator[trio.lowlevel.Task]:
    """`task` and all the tasks below it."""
    yield task
    for nursery in task.child_nurseries:
        for child in nursery.child_tasks:
            yield from descendants(child)


def has_exited(task: trio.lowlevel.Task) -> bool:
    return task not in _run.GLOBAL_RUN_CONTEXT.runner.tasks


def waits_for_children(task: trio.lowlevel.Task) -> bool:
    """Whether `task` is blocked at the end of a nursery block."""
    return any(nursery._parent_waiting_in_aexit for nursery in task.child_nurseries)


def ignore_in(nursery: trio.Nursery, kind: type[BaseException]) -> None:
    """Have a child of a nursery that raises `kind` count as having returned, so that it cancels no other."""

    def child_finished(task: trio.lowlevel.Task, result: outcome.Outcome[object]) -> None:
        ignored = isinstance(result, outcome.Error) and isinstance(result.error, kind)
        trio.Nursery._child_finished(nursery, task, outcome.Value(None) if ignored else result)

    nursery._child_finished = child_finished  # type: ignore[method-assign, assignment]


def deadline_of(task: trio.lowlevel.Task) -> float:
    """What `trio.current_effective_deadline` would say in another task."""
    return task._cancel_status.effective_deadline()


def is_cancelled() -> bool:
    """Whether the running task's next checkpoint would raise. Asking the public way adds a tenth to a stub's call."""
    task = _run.GLOBAL_RUN_CONTEXT.task
    return task._cancel_status.effectively_cancelled or (task._runner.ki_pending and task is task._runner.main_task)


class outside_of_task:
    """Within the block, neither trio nor the libraries that ask sniffio find a trio task."""

    def __enter__(self) -> None:
        self._task, self._library = _run.GLOBAL_RUN_CONTEXT.task, sniffio.thread_local.name
        del _run.GLOBAL_RUN_CONTEXT.task
        sniffio.thread_local.name = None

    def __exit__(self, *_: object) -> None:
        _run.GLOBAL_RUN_CONTEXT.task, sniffio.thread_local.name = self._task, self._library


def enclosing_timeouts(task: trio.lowlevel.Task) -> list[trio.CancelScope]:
    """The scopes whose deadlines apply to a task, innermost first."""
    scopes = []
    status = task._cancel_status
    while True:
        if status._scope.deadline < math.inf:
            scopes.append(status._scope)
        if status._scope.shield or status.parent is None:
            return scopes
        status = status.parent


def anyone_waits_for_idle() -> bool:
    """Whether a task is inside `wait_all_tasks_blocked`."""
    return bool(_run.GLOBAL_RUN_CONTEXT.runner.waiting_for_idle)


def other_tasks_are_ready() -> bool:
    """trio's statistics leave out those that have yet to run in this round."""
    return any(task._next_send_fn is not None for task in _run.GLOBAL_RUN_CONTEXT.runner.tasks)


def take_from_run_queue(which: Callable[[trio.lowlevel.Task], bool]) -> list[trio.lowlevel.Task]:
    """Keep some tasks that are ready from running, until `put_back`."""
    queue = _run.GLOBAL_RUN_CONTEXT.runner.runq
    taken = list(filter(which, queue))
    for task in taken:
        queue.remove(task)
    return taken


def put_back(tasks: list[trio.lowlevel.Task]) -> None:
    _run.GLOBAL_RUN_CONTEXT.runner.runq.extend(tasks)


def freeze(task: trio.lowlevel.Task) -> Callable[[], None]:
    """From `before_task_step`: have the task sleep instead, uncancellably. Gives what lets it take the step."""
    send, value = task._next_send_fn, task._next_send

    def thaw() -> None:
        trio.lowlevel.reschedule(task)
        task._next_send_fn, task._next_send = send, value

    task._next_send_fn = lambda _: _run.WaitTaskRescheduled(lambda _: trio.lowlevel.Abort.FAILED)  # type: ignore[attr-defined]
    return thaw


class _RandomForEachThread(threading.local):
    """trio has one generator for all its event loops, so a loop in another thread would draw a seeded run's numbers."""

    def __init__(self, seed: int) -> None:
        own = random.Random(seed)
        self.shuffle, self.random, self.uniform = own.shuffle, own.random, own.uniform


@contextlib.contextmanager
def seeded_scheduling(seed: int) -> Iterator[None]:
    """Make the order in which trio runs ready tasks depend on `seed` alone."""
    before = _run._ALLOW_DETERMINISTIC_SCHEDULING, _run._r
    _run._ALLOW_DETERMINISTIC_SCHEDULING, _run._r = True, _RandomForEachThread(seed)  # type: ignore[misc, assignment]
    try:
        yield
    finally:
        _run._ALLOW_DETERMINISTIC_SCHEDULING, _run._r = before  # type: ignore[misc]


def sleep_through_signals() -> None:
    """As a run starts. Each signal would have one more task run, and so reorder the rest. Handlers are still called."""
    if threading.current_thread() is threading.main_thread():
        signal.set_wakeup_fd(-1)  # trio puts back what it found.
        _run.GLOBAL_RUN_CONTEXT.runner.entry_queue.wakeup.drain()
