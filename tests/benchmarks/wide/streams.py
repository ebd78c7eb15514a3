"""Durable streams."""

import time

import trio

from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.subjects import BIG, Worker, awake


@case(1_000, 100_000)
async def chunks(host, meter):
    worker, rows = await awake(host, Worker), [{"row": i} for i in range(meter.size)]
    with meter.timing("append, in one turn"):
        await worker.append("log", rows, close=True)
    with meter.timing("read through a stub"):
        assert await meter.arrivals(worker.read("log")) == rows
    with meter.timing("read in batches"):
        assert [row async for batch in worker.read_batches("log") for row in batch] == rows


@case(40)
async def big_chunks(host, meter):
    worker = await awake(host, Worker)
    await meter.calls("append 1 MiB", lambda i: worker.append("log", [BIG], close=i == meter.size - 1))
    with meter.timing("read 1 MiB"):
        assert await meter.arrivals(worker.read("log")) == [BIG] * meter.size


@case(500)
async def following(host, meter):
    """p50 and p99 are from the call that appends a chunk to its arrival."""

    async def follow(stream):
        seen = 0
        async for number, sent in worker.read(stream):
            meter.waited(time.perf_counter() - sent)
            assert number == seen
            seen += 1
        assert seen == meter.size

    worker = await awake(host, Worker)
    for readers in (1, 100):
        await worker.append(stream := str(readers), [])
        with meter.timing(f"delivered live, {readers} reading", readers * meter.size):
            async with trio.open_nursery() as nursery:
                for _ in range(readers):
                    nursery.start_soon(follow, stream)
                for i in range(meter.size):
                    await worker.append(stream, [[i, time.perf_counter()]], close=i == meter.size - 1)
