"""What a case is, and how one is run."""

import inspect
import tempfile
from collections.abc import Callable
from pathlib import Path

import attrs
import trio

from actorhost import open_host
from objects.counter import Counter
from tests.benchmarks.wide.meter import Meter
from tests.benchmarks.wide.subjects import Queue, Store, Worker

CLASSES = [Counter, Queue, Store, Worker]
CASES = {}


@attrs.frozen
class Case:
    """An `async def (host, meter)` is given an open host. A plain `def (meter)` opens what it needs."""

    function: Callable
    sizes: tuple[int, ...]
    """One; or a small and a large one, to compare."""
    slow_disk: bool = False
    host_options: dict = attrs.field(factory=dict)

    def timings(self, size):
        async def hosted(meter):
            async with open_host(meter.folder, CLASSES, env=meter, **self.host_options) as host:
                await self.function(host, meter)

        with tempfile.TemporaryDirectory() as scratch:
            meter = Meter(size, Path(scratch, "data"))
            trio.run(hosted, meter) if inspect.iscoroutinefunction(self.function) else self.function(meter)
        return meter.timings


def case(*sizes, **host_options):
    """Registers a function under the name `module.function`."""

    def register(function):
        name = f"{function.__module__.rpartition('.')[2]}.{function.__name__}"
        CASES[name] = Case(function, sizes, host_options=host_options)
        return function

    return register
