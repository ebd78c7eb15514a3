"""Takes the times of one case at one size. It is also the env of the case's objects."""

import contextlib
import time
from concurrent.futures import ThreadPoolExecutor

import anyio
import attrs
import trio


@attrs.define
class Timing:
    items: int
    seconds: float = 0.0
    waits: list[float] = attrs.field(factory=list)
    """How long each item took, or how late it was. Empty if the items were all done in one piece."""

    @property
    def rate(self):
        return self.items / self.seconds

    def percentile(self, percent):
        return sorted(self.waits)[min(len(self.waits) * percent // 100, len(self.waits) - 1)]


class Meter:
    def __init__(self, size, folder):
        self.size = size
        self.folder = folder
        self.timings = {}
        self.marks = []
        self.done = trio.Event()
        self._waits = []
        self._ticks = 0

    @contextlib.contextmanager
    def timing(self, label, items=None):
        timing = self.timings[label] = Timing(items or self.size)
        self._waits = timing.waits
        started = time.perf_counter()
        yield timing
        timing.seconds = time.perf_counter() - started
        self._waits = []

    def each(self, items):
        """Times each round of a loop, as part of the `timing` in progress."""
        for item in items:
            started = time.perf_counter()
            yield item
            self.waited(time.perf_counter() - started)

    async def arrivals(self, items):
        """Collects an async iterator, and times the wait for each item."""
        collected, started = [], time.perf_counter()
        async for item in items:
            collected.append(item)
            self.waited(time.perf_counter() - started)
            started = time.perf_counter()
        return collected

    def waited(self, seconds):
        self._waits.append(seconds)

    def tick(self):
        """Sets `done` once it has been called `size` times."""
        self._ticks += 1
        if self._ticks == self.size:
            self.done.set()

    async def calls(self, label, call, count=None, *, callers=1):
        """Awaits `call(i)` for each `i` below `count`, under trio or asyncio. Gives the results in order."""

        async def caller(first):
            for i in self.each(range(first, len(results), callers)):
                results[i] = await call(i)

        results = [None] * (count or self.size)
        with self.timing(label, count):
            async with anyio.create_task_group() as group:
                for first in range(callers):
                    group.start_soon(caller, first)
        return results

    def threaded_calls(self, label, call, count=None, *, callers=1):
        """Like `calls`, with a thread for each caller."""

        def caller(first):
            for i in self.each(range(first, len(results), callers)):
                results[i] = call(i)

        results = [None] * (count or self.size)
        with self.timing(label, count), ThreadPoolExecutor(callers) as pool:
            list(pool.map(caller, range(callers)))
        return results
