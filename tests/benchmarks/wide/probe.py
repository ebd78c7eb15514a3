"""Calls two quiet objects at a steady pace, to show what the rest of the host's load costs them."""

import contextlib

import trio

from objects.counter import Counter
from tests.benchmarks.wide.meter import Timing

PACE_SECONDS = 0.005


@contextlib.asynccontextmanager
async def probing(host):
    """Gives the timings of a reader and of a writer, which are complete after the block.

    A wait counts from when its call was due. Otherwise a stall would delay one call, and hide all the others.
    """
    reader, writer = host.get(Counter, "quiet reader"), host.get(Counter, "quiet writer")
    held, before = await reader.add(), await writer.add()
    reads, writes = Timing(0), Timing(0)
    started, ended = trio.current_time(), float("inf")

    async def read(due):
        assert await reader.read() == held
        reads.waits.append(trio.current_time() - due)

    async def write(due):
        await writer.add()
        writes.waits.append(trio.current_time() - due)

    async def pace():
        due = started
        while due <= ended:
            if due > trio.current_time():
                await trio.sleep_until(due)
            nursery.start_soon(read, due)
            nursery.start_soon(write, due)
            due += PACE_SECONDS

    async with trio.open_nursery() as nursery:
        nursery.start_soon(pace)
        yield {"quiet read": reads, "quiet write": writes}
        ended = trio.current_time()
    assert await writer.read() == before + len(writes.waits)
    for timing in (reads, writes):
        timing.items, timing.seconds = len(timing.waits), trio.current_time() - started
