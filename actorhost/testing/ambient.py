"""Makes what code takes from the standard library follow a simulation: randomness, and the clocks."""

from __future__ import annotations

import contextlib
import contextvars
import os
import random
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import time_machine

from actorhost.core.times import SECOND
from actorhost.testing.clock import VirtualTime

_simulation: contextvars.ContextVar[object] = contextvars.ContextVar("actorhost.simulation", default=None)


@contextlib.contextmanager
def following(seed: int, clock: VirtualTime) -> Iterator[None]:
    """The date is the whole process's. All else stays real in threads that trio has not started."""
    entropy, own = random.Random(f"entropy {seed}"), object()

    def replace(owner: object, name: str, simulated: Callable[..., object]) -> None:
        real = getattr(owner, name)

        def either(*args: Any) -> object:
            return (simulated if _simulation.get() is own else real)(*args)

        stack.enter_context(mock.patch.object(owner, name, either))

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        random.seed(f"module {seed}")
        stack.callback(_simulation.set, _simulation.get())
        _simulation.set(own)
        replace(os, "urandom", entropy.randbytes)
        replace(random.SystemRandom, "random", lambda _: entropy.random())
        replace(random.SystemRandom, "getrandbits", lambda _, bits: entropy.getrandbits(bits))
        replace(random.SystemRandom, "randbytes", lambda _, count: entropy.randbytes(count))
        for name in ("monotonic", "perf_counter"):
            replace(time, name, lambda: clock.seconds)
            replace(time, f"{name}_ns", lambda: round(clock.seconds * 1e9))
        date = stack.enter_context(time_machine.travel(clock.now() / SECOND, tick=False))
        clock.on_move = lambda: date.move_to(clock.now() / SECOND)
        stack.callback(setattr, clock, "on_move", None)
        yield
