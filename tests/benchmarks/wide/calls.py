"""Calls, generators, and objects coming into memory and leaving it."""

import random

import pytest

from objects.counter import Counter
from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.subjects import Store, awake

CALLERS = 64
RESIDENTS = 100


@case(5_000)
async def kinds(host, meter):
    async def fail(i):
        with pytest.raises(LookupError) as caught:
            await store.fail(i)
        return caught.value.args[0]

    store, _ = await awake(host, Store), await awake(host, Store, "other")
    for label, call in {
        "no await": store.echo,
        "with an await": store.pause,
        "through a new stub": lambda i: host.get(Store, "subject").echo(i),
        "raising": fail,
        "object to object": lambda i: store.relay("other", i),
        "object to object, after a write": lambda i: store.relay("other", i, write=True),
    }.items():
        assert await meter.calls(label, call) == list(range(meter.size))


@case(1_000, 10_000)
async def generators(host, meter):
    store = await awake(host, Store)
    for label, write in [("item", False), ("item after a write", True)]:
        with meter.timing(label):
            assert await meter.arrivals(store.count(meter.size, write)) == list(range(meter.size))


@case(100, 1_000)
async def fan_out(host, meter):
    store = await awake(host, Store)
    for label in ("one object writes to new ones", "and again"):
        with meter.timing(label):
            await store.scatter(meter.size)
    assert [await host.get(Store, str(i)).get("number") for i in range(meter.size)] == list(range(meter.size))


@case(100, 1_000)
async def comings_and_goings(host, meter):
    stubs, ones = [host.get(Counter, str(i)) for i in range(meter.size)], [1] * meter.size
    assert await meter.calls("create", lambda i: stubs[i].add()) == ones
    with meter.timing("namespace.list"):
        assert {id async for id in host.namespace(Counter).list()} == set(map(host.id_of, stubs))
    await meter.calls("evict after a write", lambda i: host.evict(stubs[i]))
    assert await meter.calls("wake to read", lambda i: stubs[i].read()) == ones
    await meter.calls("evict after a read", lambda i: host.evict(stubs[i]))
    assert await meter.calls("wake to write", lambda i: stubs[i].add(0)) == ones
    await meter.calls("kill", lambda i: host.kill(stubs[i]))
    assert not any(map(host.is_resident, stubs))
    await meter.calls("delete", lambda i: host.delete(stubs[i]))
    assert not [id async for id in host.namespace(Counter).list()]


@case(2_000, max_resident=RESIDENTS)
async def working_set(host, meter):
    """Calls at random to five times as many objects as may be in memory."""
    stubs = [host.get(Counter, str(i)) for i in range(min(5 * RESIDENTS, meter.size))]
    await meter.calls(f"create, {CALLERS} callers", lambda i: stubs[i].add(), len(stubs), callers=CALLERS)
    picks, totals = random.Random(0).choices(stubs, k=meter.size), dict.fromkeys(stubs, 1)
    for callers in (1, CALLERS):
        await meter.calls(f"write, {callers} at once", lambda i: picks[i].add(), callers=callers)
        for stub in picks:
            totals[stub] += 1
        found = await meter.calls(f"read, {callers} at once", lambda i: picks[i].read(), callers=callers)
        assert found == [totals[stub] for stub in picks]


@case(5_000)
async def writes(host, meter):
    stubs = [host.get(Counter, str(i)) for i in range(CALLERS)]
    await meter.calls(f"create, {CALLERS} callers", lambda i: stubs[i].add(0), CALLERS, callers=CALLERS)
    await meter.calls("1 caller", lambda i: stubs[0].add(), max(meter.size // 10, 1))
    await meter.calls(f"{CALLERS} callers, 1 object", lambda i: stubs[0].add(), callers=CALLERS)
    await meter.calls(f"{CALLERS} callers, {CALLERS} objects", lambda i: stubs[i % CALLERS].add(), callers=CALLERS)
    assert sum([await stub.read() for stub in stubs]) == 2 * meter.size + max(meter.size // 10, 1)
