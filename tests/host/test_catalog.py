"""Labels, and finding runs and objects without waking any."""

import contextlib
import sqlite3
from datetime import timedelta

import pytest
import trio

from actorhost import Agent, InvalidInputError, ObjectResetError, TransactionError, task
from actorhost.testing import chaos
from actorhost.testing.cluster.database import MemoryDatabase
from tests.cluster.simulated import open_clusters_for_hosts
from tests.effort import effort


class Shop(Agent):
    async def label(self, labels):
        self.ctx.set_labels(labels)
        return self.ctx.labels

    async def label_and_regret(self, labels):
        with contextlib.suppress(ZeroDivisionError), self.ctx.storage.transaction():
            self.ctx.set_labels(labels)
            self.tasks.run("ship", run_id="regretted")
            raise ZeroDivisionError
        return self.ctx.labels

    async def begin(self, definition, run_id, **options):
        self.tasks.run(definition, run_id=run_id, **options)

    async def begin_many(self, count):
        for number in range(count):
            self.tasks.run("ship", run_id=str(number), queue="in turn")

    async def tasks_do(self, method, *args):
        getattr(self.tasks, method)(*args)

    async def wipe(self):
        self.ctx.storage.delete_all()

    async def truth(self):
        return self.ctx.labels, {(run.run_id, run.state) for run in self.tasks.list()}

    @task("ship")
    async def ship(self, _, step):
        if await step.wait_for_event("go", "go") == "fail":
            raise ValueError

    @task("quick")
    async def quick(self, _, step):
        pass


@pytest.fixture(params=["host", "memory", "postgres"])
def anywhere(request, monkeypatch):
    if request.param != "host":
        open_clusters_for_hosts(request, monkeypatch, request.param)


@pytest.fixture
async def host(sim, anywhere):
    async with sim.open_host([Shop]) as host:
        yield host


async def runs(sim, host, **wanted):
    await sim.advance(1)
    return [(run.id.name, run.run_id, run.state) async for run in host.find_runs(**wanted)]


async def labelled(sim, host, **labels):
    await sim.advance(1)
    return {id.name async for id in host.namespace(Shop).list(labels)}


async def test_objects_are_found_by_all_of_some_labels(sim, host):
    odd = "\0'%\N{SNOWMAN}"
    assert await host.get(Shop, "a").label({"status": "past_due", "plan": odd}) == {"status": "past_due", "plan": odd}
    await host.get(Shop, "b").label({"status": "past_due", "plan": ""})
    assert await labelled(sim, host, status="past_due") == await labelled(sim, host) == {"a", "b"}
    assert await labelled(sim, host, status="past_due", plan=odd) == {"a"}
    assert await labelled(sim, host, status="paid", plan="") == set()

    await sim.advance("1 hour")
    assert await host.get(Shop, "a").label({"status": "paid"}) == {"status": "paid"}
    await sim.advance("1 hour")
    assert [await labelled(sim, host, status=each) for each in ("paid", "past_due")] == [{"a"}, {"b"}]
    assert (await labelled(sim, host, plan=odd), host.stats().residents) == (set(), [])


async def test_runs_are_found_with_the_last_changed_first(sim, host):
    a, b = host.get(Shop, "a"), host.get(Shop, "b")
    for shop, *run in (a, "ship", "order-1"), (b, "ship", "order-1"), (a, "quick", "\0"):
        await shop.begin(*run)
        await sim.advance(1)
    await b.begin("ship", "order-2", idempotency_key=(key := "".join(map(chr, range(0x4E00, 0x5600)))))
    await sim.advance(1)
    await a.tasks_do("send_event", "order-1", "go", "fail")

    failed, second = ("a", "order-1", "failed"), ("b", "order-2", "waiting")
    quick, first = ("a", "\0", "completed"), ("b", "order-1", "waiting")
    assert await runs(sim, host) == [failed, second, quick, first]
    assert await runs(sim, host, run_id="order-1") == [failed, first]
    assert await runs(sim, host, run_id=key) == [second]
    assert await runs(sim, host, state="Waiting ") == [second, first]
    assert await runs(sim, host, definition="ship") == [failed, second, first]
    assert await runs(sim, host, definition="ship", state="failed") == [failed]
    assert await runs(sim, host, run_id="order-1", state="waiting", definition="ship") == [first]
    assert await runs(sim, host, run_id="order-1", definition="quick") == []


async def test_long_lists_come_whole(sim, host, monkeypatch):
    monkeypatch.setattr("actorhost.host.calling.finding.PAGE", 2)
    await host.get(Shop, "a").begin_many(5)
    for name in "abcd":
        await host.get(Shop, name).label({"open": "yes"})
    assert sorted(run_id for _, run_id, _ in await runs(sim, host, definition="ship")) == list("01234")
    assert await labelled(sim, host, open="yes") == set("abcd")


@pytest.mark.parametrize("how", ["wiped", "deleted", "rolled back"])
async def test_what_is_gone_is_not_found(sim, host, how):
    shop = host.get(Shop, "a")
    if how == "rolled back":
        assert await shop.label_and_regret({"open": "yes"}) == {}
    else:
        await shop.label({"open": "yes"})
        await shop.begin("ship", "order-1")
        assert await runs(sim, host)
        await (shop.wipe() if how == "wiped" else host.delete(shop))
    assert (await runs(sim, host), await labelled(sim, host, open="yes")) == ([], set())


async def test_nor_is_a_run_that_is_not_retained(sim, host):
    await host.get(Shop, "a").begin("ship", "order-1", retain=False)
    assert await runs(sim, host) == [("a", "order-1", "waiting")]
    await host.get(Shop, "a").tasks_do("send_event", "order-1", "go")
    assert await runs(sim, host) == []


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ("status", "texts by name"),
        ({"count": 1}, "'count' must be a str"),
        ({"": "x"}, "1 to 64 bytes"),
        ({"note": "x" * 257}, "longer than 256 bytes"),
        (dict.fromkeys("abcdefghijklmnopq", ""), "at most 16 labels"),
    ],
)
async def test_bad_labels_are_refused_and_the_old_ones_kept(sim, labels, message):
    async with sim.open_host([Shop]) as host:
        await host.get(Shop, "a").label({"status": "paid"})
        with pytest.raises(InvalidInputError, match=message):
            await host.get(Shop, "a").label(labels)
        with pytest.raises(InvalidInputError, match=message):
            host.namespace(Shop).list(labels)
        assert await labelled(sim, host, status="paid") == {"a"}


async def test_labels_cost_one_more_commit_however_often_they_change(sim):
    async with sim.open_host([Shop]) as host:
        await host.get(Shop, "a").label({"count": "0"})
        await sim.advance("1 hour")
        before = host.stats().commits
        for count in range(1, 11):
            await host.get(Shop, "a").label({"count": str(count)})
            await sim.advance(2)
        assert host.stats().commits - before == 10 + 1


async def test_a_lost_index_is_rebuilt_with_its_catalog(sim):
    async with sim.open_host([Shop]) as host:
        await host.get(Shop, "a").label({"open": "yes"})
        await host.get(Shop, "a").begin("ship", "order-1")
        await sim.advance(5)
        before = [run async for run in host.find_runs()]
    (sim.directory / "index.sqlite").unlink()
    async with sim.open_host([Shop]) as host:
        assert [run async for run in host.find_runs()] == before
        assert await labelled(sim, host, open="yes") == {"a"}


@pytest.mark.parametrize(
    "damage", ["definition = NULL", "created_at = 'x'", "run_id = CAST(x'ff' AS TEXT)", "key = x'ff'", "state = 'dome'"]
)
async def test_a_damaged_run_is_left_out_and_harms_nothing_else(sim, damage):
    async with sim.open_host([Shop]) as host:
        await host.get(Shop, "a").label({"open": "yes"})
        for run_id in "sound", "damaged":
            await host.get(Shop, "a").begin("quick", run_id)
        await sim.advance(1)
        path = host.path(host.get(Shop, "a"))
    with contextlib.closing(sqlite3.connect(path)) as file:
        file.executescript("""PRAGMA writable_schema = ON;
            UPDATE sqlite_master SET sql = replace(sql, 'NOT NULL', '') WHERE name = '_ah_runs'""")
    with contextlib.closing(sqlite3.connect(path)) as file:
        file.executescript(f"UPDATE _ah_runs SET {damage} WHERE run_id = 'damaged'")
    (sim.directory / "index.sqlite").unlink()
    with trio.fail_after(60):
        async with sim.open_host([Shop]) as host:
            assert await runs(sim, host) == [("a", "sound", "completed")]
            assert await labelled(sim, host, open="yes") == {"a"}


async def test_runs_that_cannot_be_read_at_all_do_not_keep_an_object_due(sim):
    async with sim.open_host([Shop]) as host:
        await host.get(Shop, "a").begin("quick", "order-1")
        path = host.path(host.get(Shop, "a"))
    with contextlib.closing(sqlite3.connect(path)) as file:
        file.executescript("DROP TABLE _ah_runs; INSERT INTO _ah_facts VALUES ('held:lifecycle', 1)")
    (sim.directory / "index.sqlite").unlink()
    async with sim.open_host([Shop]) as host:
        assert await runs(sim, host) == []


async def test_a_start_that_fails_just_after_a_commit_leaves_its_labels_found(sim, anywhere):
    class Careless(Shop):
        async def on_start(self):
            if not failed:
                failed.append(True)
                self.ctx.set_labels({"open": "yes"})
                while self.ctx._host.file.dirty:
                    await trio.lowlevel.checkpoint()
                raise TransactionError("it has awaited in one")

    failed = []
    async with sim.open_host([Careless]) as host:
        with pytest.raises(TransactionError):
            await host.get(Careless, "a").truth()
        await sim.advance(1)
        found = [id.name async for id in host.namespace(Careless).list({"open": "yes"})]
        labels, _ = await host.get(Careless, "a").truth()
        assert found == ["a"] * len(labels)


@chaos(prune=False, max_runs=effort(20, thorough=None))
async def test_the_catalog_ends_equal_to_the_files_with_no_call(sim, anywhere):
    async with sim.open_host([Shop]) as host:
        a, b = host.get(Shop, "a"), host.get(Shop, "b")
        for call, *args in [
            (a.label, {"status": "new"}),
            (host.evict, a),
            (a.label, {"status": "paid"}),
            (b.begin, "quick", "order-1"),
            (host.delete, b),
            (a.begin, "ship", "order-2"),
        ]:
            with contextlib.suppress(ObjectResetError):
                await call(*args)
        await sim.advance("1 minute")
        found = await sim.retry(runs, sim, host)
        by_status = {each: await sim.retry(labelled, sim, host, status=each) for each in ("new", "paid")}
        for name, shop in ("a", a), ("b", b):
            labels, stored = await sim.retry(shop.truth)
            assert {run[1:] for run in found if run[0] == name} == stored
            assert [each for each in by_status if name in by_status[each]] == list(labels.values())


async def test_a_node_sends_many_changes_in_several_groups_and_loses_no_wake(sim, monkeypatch):
    def apply(self, group):
        sizes.append(sum(len(each.runs) for each in group.contents.values()))
        really_apply(self, group)

    sizes, really_apply = [], MemoryDatabase.apply
    monkeypatch.setattr(MemoryDatabase, "apply", apply)
    monkeypatch.setattr("actorhost.store.log.catalog.GROUP_ROWS", 4)
    async with sim.open_cluster([Shop]) as host:
        await host.get(Shop, "a").begin_many(13)
        await host.evict(host.get(Shop, "a"))
        await host.get(Shop, "a").begin("ship", "late", deadline=sim.now() + timedelta(hours=1))
        await sim.advance(0.6)
        sim.crash()
        await sim.advance("2 hours")
        assert len(await runs(sim, host)) == 14
        assert await runs(sim, host, state="failed") == [("a", "late", "failed")]
    assert max(sizes) == 4
