"""Lets an exception from a signal's handler, such as pytest-timeout's, end a simulation and come out as itself."""

from __future__ import annotations

import contextlib
import functools
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import trio


@contextlib.contextmanager
def passed_on() -> Iterator[None]:
    """Raised where it lands, it would break trio or count as an object's failure. Both do cope with a Ctrl-C."""
    raised: list[BaseException] = []

    def handle(handler: Callable[..., object], number: int, frame: FrameType | None) -> None:
        try:
            handler(number, frame)
        except BaseException as error:
            raised.append(error)
            if not (trio.lowlevel.in_trio_run() and callable(interrupt := signal.getsignal(signal.SIGINT))):
                raise
            interrupt(signal.SIGINT, frame)

    numbers = _CAUGHT if threading.current_thread() is threading.main_thread() else ()
    handlers: dict[int, Any] = {number: found for number in numbers if callable(found := signal.getsignal(number))}
    for number, handler in handlers.items():
        signal.signal(number, functools.partial(handle, handler))
    try:
        yield
    except BaseException:
        if not raised:
            raise
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    if raised:
        raise raised[0] from None


_CAUGHT = (signal.SIGALRM, signal.SIGVTALRM, signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
