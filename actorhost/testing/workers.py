"""Shares out a search's runs among forked processes."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from multiprocessing.connection import Connection
from typing import TypeVar

Job = TypeVar("Job")
Result = TypeVar("Result")

EXIT_SECONDS = 2
"""How long a worker has to end its run and tear down its fixtures, once it is no longer wanted."""


def spare_cores() -> int:
    """One where a fork is unsafe, where a tracer would miss what ran in it, or where xdist has the cores already."""
    is_traced = sys.gettrace() or (sys.version_info >= (3, 12) and sys.monitoring.get_tool(sys.monitoring.COVERAGE_ID))
    if sys.platform != "linux" or is_traced or threading.active_count() > 1 or "PYTEST_XDIST_WORKER" in os.environ:
        return 1
    return len(os.sched_getaffinity(0))


def shared_out(
    jobs: Sequence[Job], do: Callable[[Job], Result], workers: int, tear_down: Callable[[], None]
) -> Generator[Result]:
    """The results, in order. It ends early, at the first job that has raised or whose worker has died."""
    context = multiprocessing.get_context("fork")
    readers: list[Connection] = []

    def work(share: Sequence[Job], writer: Connection) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        gc.freeze()  # A collection would write to all that the parent has made, and so have it copied.
        for reader in readers:
            reader.close()
        with contextlib.suppress(BaseException), writer:
            for job in share:
                writer.send(do(job))
        with contextlib.suppress(BaseException):
            tear_down()

    processes = []
    try:
        for number in range(workers):
            reader, writer = context.Pipe(duplex=False)
            readers.append(reader)
            with writer:
                process = context.Process(target=work, args=(jobs[number::workers], writer))
                process.start()
            processes.append(process)
        for number in range(len(jobs)):
            try:
                result = readers[number % workers].recv()
            except (EOFError, OSError) as error:
                if type(error) not in (EOFError, OSError):  # Such as a `TimeoutError` from a signal's handler.
                    raise
                return
            yield result
    finally:
        for reader in readers:
            reader.close()
        for process in processes:
            process.join(EXIT_SECONDS / workers)
            process.kill()
            process.join()
