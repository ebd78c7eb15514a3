"""Alarms and schedules. Where an alarm fires, p50 and p99 say how late."""

from datetime import UTC, datetime, timedelta

from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.subjects import Store, Worker, awake

FEW = 200
DAY = timedelta(days=1)


@case(1_000)
async def alarms(host, meter):
    store, start = await awake(host, Store), datetime.now(UTC) + 10_000 * DAY
    for label, way in [("set, ever later", DAY), ("set, ever earlier", -DAY)]:
        instants = [start + i * way / 24 for i in range(meter.size)]
        assert await meter.calls(label, lambda i, instants=instants: store.set_alarm(instants[i])) == instants
    with meter.timing("fire and set again"):
        await store.set_alarm(timedelta(), again=meter.size - 1)
        await meter.done.wait()


@case(1_000, 100_000)
async def schedules(host, meter):
    worker = await awake(host, Worker)
    with meter.timing("set, in one turn"):
        await worker.set_schedules(range(meter.size), DAY)
    await meter.calls("retime, a call each", lambda i: worker.set_schedule(i % meter.size, 2 * DAY), FEW)
    with meter.timing("list"):
        assert await worker.count_schedules() == meter.size
    await wakes(host, meter, worker)
    with meter.timing("retime and fire") as timing:
        await worker.set_schedules(range(meter.size), 0)
        await all_fired(worker, meter)
    timing.waits.clear()  # They are of the retiming alone.
    assert await worker.count_schedules() == 0


async def all_fired(worker, meter):
    await meter.done.wait()
    await worker.ping()
    assert sorted(meter.marks) == list(range(meter.size))


async def wakes(host, meter, worker):
    async def evict_and_wake(_):
        await host.evict(worker)
        await worker.ping()

    await meter.calls("evict and wake beside them, first", evict_and_wake, 1)
    await meter.calls("evict and wake beside them, later", evict_and_wake, 20)


@case(1_000, 10_000)
async def crons(host, meter):
    worker = await awake(host, Worker)
    for label in ("set", "set again, unchanged"):
        with meter.timing(label):
            await worker.set_crons(meter.size)
    with meter.timing("cancel"):
        assert await worker.cancel_schedules(meter.size) == meter.size
