"""Keys, values, SQL and transactions."""

from datetime import UTC, datetime
from decimal import Decimal

import attrs

from tests.benchmarks.wide.case import case
from tests.benchmarks.wide.subjects import BIG, MIB, Store, awake, key

FEW = 200


@attrs.frozen
class Line:
    sku: str
    price: Decimal
    added: datetime


@case(1_000, 100_000)
async def keys(host, meter):
    store, ordered = await awake(host, Store), sorted(map(key, range(meter.size)))
    with meter.timing("put, in one turn"):
        await store.put_keys(meter.size)
    await host.evict(store)
    with meter.timing("get, after a wake"):
        await store.get_keys(meter.size)
    with meter.timing("list all"):
        assert await store.list_keys() == ordered
    middle = meter.size // 2
    pages = await meter.calls("list ten", lambda _: store.list_keys(start=ordered[middle], limit=10), FEW)
    assert pages == [ordered[middle : middle + 10]] * FEW
    await meter.calls("put, a call each", lambda i: store.put(f"{key(i)}+", i), FEW)
    with meter.timing("delete, in one turn"):
        await store.delete_keys(meter.size)
    assert len(await store.list_keys()) == FEW
    await store.put_keys(meter.size)
    with meter.timing("delete_all"):
        await store.delete_all()
    assert await store.list_keys() == []


@case(40)
async def big_values(host, meter):
    store = await awake(host, Store)
    for kind, value in {
        "text": BIG,
        "bytes": bytes(range(256)) * (MIB // 256),
        "records": [{"id": i, "name": key(i), "tags": ["a", "b"]} for i in range(MIB // 54)],
    }.items():
        await meter.calls(f"put 1 MiB of {kind}", lambda i, value=value: store.put(key(i), value))

        async def get(i, value=value):
            assert await store.get(key(i)) == value

        await meter.calls(f"get 1 MiB of {kind}", get)


@case(5_000)
async def typed_values(host, meter):
    store, line = await awake(host, Store), Line("teapot", Decimal("9.50"), datetime.now(UTC))
    for label, value, kind in [("an attrs instance", line, Line), ("a list of ten", [line] * 10, list[Line])]:
        with meter.timing(f"put and get {label}"):
            await store.round_trip(value, kind)


@case(1_000, 100_000)
async def sql(host, meter):
    store, rows = await awake(host, Store), [{"id": i, "name": key(i)} for i in range(meter.size)]
    await store.sql("CREATE TABLE rows (id INTEGER PRIMARY KEY, name TEXT UNIQUE)")
    with meter.timing("insert, in one turn"):
        await store.insert_rows(meter.size)
    with meter.timing("select all"):
        assert await store.sql("SELECT * FROM rows ORDER BY id") == rows
    found = await meter.calls("select one", lambda i: store.sql("SELECT * FROM rows WHERE id = ?", i % meter.size), FEW)
    assert found == [[rows[i % meter.size]] for i in range(FEW)]
    await meter.calls("insert, a call each", lambda i: store.sql("INSERT INTO rows (name) VALUES (?)", i), FEW)
    assert await store.sql("SELECT count(*) AS n FROM rows") == [{"n": meter.size + FEW}]


@case(1_000, 100_000)
async def db(host, meter):
    store = await awake(host, Store)
    with meter.timing("insert_all"):
        await store.db_insert(range(meter.size))
    await meter.calls("insert, a call each", lambda i: store.db_insert([meter.size + i]), FEW)
    found = await meter.calls("get", lambda i: store.db_get(meter.size + i), FEW)
    assert [row["name"] for row in found] == [key(meter.size + i) for i in range(FEW)]


@case(1_000, 100_000)
async def transactions(host, meter):
    store = await awake(host, Store)
    for label, undo in [("kept, in one turn", False), ("undone, in one turn", True)]:
        with meter.timing(label):
            assert await store.transact(meter.size, undo) == meter.size
