"""What one busy object costs two quiet ones, which are each called 200 times a second."""

import contextlib
from datetime import UTC, datetime, timedelta

import trio

from objects.counter import Counter
from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.jobs import all_fired
from tests.benchmarks.wide.probe import probing
from tests.benchmarks.wide.subjects import BIG, Store, Worker, awake, key, until_waiting

CALLERS = 1_000


@contextlib.asynccontextmanager
async def watched(host, meter):
    async with probing(host) as timings:
        yield
    meter.timings |= timings


@case(1_000)
async def idle(host, meter):
    """The floor, which is mostly the lateness of the timer that paces the quiet calls."""
    async with watched(host, meter):
        await trio.sleep(meter.size / 1_000)


@case(200_000)
async def reads(host, meter):
    counter = host.get(Counter, "busy")
    await counter.add()
    async with watched(host, meter):
        assert set(await meter.calls(f"{CALLERS:,} callers", lambda _: counter.read(), callers=CALLERS)) == {1}


@case(100_000)
async def writes(host, meter):
    counter = host.get(Counter, "busy")
    async with watched(host, meter):
        assert max(await meter.calls(f"{CALLERS:,} callers", lambda _: counter.add(), callers=CALLERS)) == meter.size


@case(10_000)
async def steps(host, meter):
    worker = await awake(host, Worker)
    async with watched(host, meter):
        with meter.timing("steps of one run"):
            assert await worker.run("steps", meter.size) == sum(range(meter.size))


@case(10_000)
async def runs(host, meter):
    worker, numbers = await awake(host, Worker), list(range(meter.size))
    async with watched(host, meter):
        with meter.timing("runs, accepted 100 to a call"):
            run_ids = [id for i in numbers[::100] for id in await worker.start("short", numbers[i : i + 100])]
            assert await worker.finish(run_ids) == numbers


@case(100_000)
async def due_jobs(host, meter):
    worker = await awake(host, Worker)
    with meter.timing("set") as setting:
        await worker.set_schedules(range(meter.size), timedelta(days=1))
    instant = datetime.now(UTC) + timedelta(seconds=2 * setting.seconds + 0.1)
    await worker.set_schedules(range(meter.size), instant)
    await trio.sleep(max((instant - datetime.now(UTC)).total_seconds() - 0.02, 0))
    async with watched(host, meter):
        with meter.timing("fire at one instant"):
            await all_fired(worker, meter)


@case(200)
async def big_writes(host, meter):
    store = await awake(host, Store)
    async with watched(host, meter):
        await meter.calls("put 1 MiB, 16 callers", lambda i: store.put(key(i % 16), BIG), callers=16)
    assert await store.get(key(0)) == BIG


@case(100_000)
async def big_list(host, meter):
    store = await awake(host, Store)
    await store.put_keys(meter.size)
    async with watched(host, meter):
        lists = await meter.calls("list all keys", lambda _: store.list_keys(), 5)
    assert lists == [sorted(map(key, range(meter.size)))] * 5


@case(10_000)
async def big_replay(host, meter):
    """A run with a long journal is woken for each of its last 20 events."""

    async def wake(i):
        await until_waiting(worker, run_id)
        await worker.send(run_id, [early + i])

    worker, early = host.get(Worker, "busy"), max(meter.size - 20, 0)
    [run_id] = await worker.start("listener", [meter.size])
    await worker.send(run_id, range(early))
    await until_waiting(worker, run_id)
    async with watched(host, meter):
        await meter.calls("replays", wake, meter.size - early)
        assert await worker.finish([run_id]) == [sum(range(meter.size))]
