"""Makes what code takes from the standard library follow a simulation: randomness, and the clocks."""

from __future__ import annotations

import contextlib
import contextvars
import functools
import os
import random
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import time_machine

from actorhost.core.times import SECOND
from actorhost.testing.clock import VirtualTime
from actorhost.testing.faults import is_programs_file

_simulation: contextvars.ContextVar[object] = contextvars.ContextVar("actorhost.simulation", default=None)
_IMPORTED = {name: getattr(time, name) for name in ("monotonic", "monotonic_ns", "perf_counter", "perf_counter_ns")}
_IMPORTED["urandom"] = os.urandom


class Chance:
    """The state of the module `random`, and what stands for the system's entropy."""

    def __init__(self, seed: int) -> None:
        self.entropy = random.Random()
        self._seed = seed
        self._seeded: object = None

    def reseed(self, *occasion: str) -> None:
        random.seed(" ".join([f"module {self._seed}", *occasion]))
        self.entropy.seed(" ".join([f"entropy {self._seed}", *occasion]))
        self._seeded = random.getstate(), self.entropy.getstate()

    @property
    def has_been_drawn(self) -> bool:
        return self._seeded != (random.getstate(), self.entropy.getstate())


@contextlib.contextmanager
def following(chance: Chance, clock: VirtualTime) -> Iterator[None]:
    """The date is the whole process's. All else stays real in threads that trio has not started."""
    entropy, own = chance.entropy, object()
    importers = _importers(tuple(map(id, sys.modules.copy().values())))

    def replace(owner: object, name: str, simulated: Callable[..., object]) -> None:
        real = getattr(owner, name)

        def either(*args: Any) -> object:
            return (simulated if _simulation.get() is own else real)(*args)

        for holder, alias in [(owner, name), *importers.get(name, ())]:
            stack.callback(setattr, holder, alias, getattr(holder, alias))
            setattr(holder, alias, either)

    with contextlib.ExitStack() as stack:
        stack.callback(random.setstate, random.getstate())
        chance.reseed()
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


@functools.lru_cache(maxsize=1)
def _importers(module_ids: tuple[int, ...]) -> dict[str, list[tuple[object, str]]]:
    """Where the program's modules have these functions under names of their own, as `from time import` leaves them."""
    found: dict[str, list[tuple[object, str]]] = {}
    names = {id(function): name for name, function in _IMPORTED.items()}
    for module in sys.modules.copy().values():
        if is_programs_file((members := getattr(module, "__dict__", {})).get("__file__") or ""):
            for alias, value in members.items():
                if id(value) in names:
                    found.setdefault(names[id(value)], []).append((module, alias))
    return found
