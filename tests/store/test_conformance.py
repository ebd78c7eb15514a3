"""What every `Store` has to do. Each test runs a real host on each of them."""

import contextlib
import sqlite3
from datetime import timedelta

import pytest
import trio

from actorhost import Agent, ObjectResetError, StorageFaultError, task
from actorhost.core.ids import named_id
from actorhost.core.world import World
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.encoding import encode_arguments
from actorhost.host.calling.message import Kind, Message
from actorhost.host.handle import HostRunner, client_of, node_of
from actorhost.host.settings import check_settings
from actorhost.opening import local_store
from actorhost.storage.metadata import identity_of
from actorhost.storage.object_format import create_blank
from actorhost.store.log import records
from actorhost.store.log.database import Record
from actorhost.store.log.transfer import Staged
from actorhost.testing.cluster.site import at_once
from actorhost.testing.disk import SimulatedDisk
from tests.cluster.simulated import use_database
from tests.host.stage import Actor, Stage, outcome
from tests.store.memory_store import MemoryStore, Truth


class Worker(Agent):
    async def begin(self):
        self.tasks.run(self.work, run_id="run")

    async def result(self):
        return (await self.tasks.wait("run")).result

    @task("work")
    async def work(self, _, step):
        await step.do("first", self.env.log.append, "first")
        await step.sleep("nap", "1 hour")
        await step.do("second", self.env.log.append, "second")
        return "done"


class Rig:
    """Runs hosts, one after another, on one store's data. Only the clock is the simulator's."""

    totals_after_a_fault = (2,)

    def __init__(self, sim):
        self.sim, self.stage = sim, Stage()
        self.world = World(sim._time, sim.random)

    @contextlib.asynccontextmanager
    async def open(self, **options):
        self.settings = check_settings([Actor, Worker], env=self.stage, **options)
        self.runner = HostRunner(self.settings, self.world, None)
        async with self.runner.run(self.new_store()) as self.host:
            yield self.host

    def lose_power(self):
        old = node_of(self.host)
        with self.losing_what_is_not_durable():
            old.crash()
        trio.lowlevel.spawn_system_task(old.stop)
        self.runner.restart(self.new_store())

    def snapshot_of(self, path):
        return path


class LocalRig(Rig):
    def new_store(self):
        self.disk = SimulatedDisk(self.sim._machine.disk_state, self.sim.random)
        return local_store(self.sim.directory, self.settings, self.disk, self.world)

    def losing_what_is_not_durable(self):
        return self.disk.crashing(keeps_unsynced=lambda path: False)

    def failing(self):
        return self.sim.failing_disk(full=True)

    def listed(self):
        with contextlib.closing(sqlite3.connect(self.sim.directory / "index.sqlite")) as index:
            return {digits for (digits,) in index.execute("SELECT id FROM objects")}


class MemoryRig(Rig):
    def __init__(self, sim):
        super().__init__(sim)
        self.truth = Truth()

    def new_store(self):
        (cache := self.sim.directory / self.sim.random.randbytes(4).hex()).mkdir()
        return MemoryStore(self.truth, cache)

    def losing_what_is_not_durable(self):
        return contextlib.nullcontext()

    @contextlib.contextmanager
    def failing(self):
        self.truth.failing = True
        yield
        self.truth.failing = False

    def listed(self):
        assert list(self.sim.directory.rglob("*.sqlite")) == []
        return {id.hex for id in self.truth.entries}


class ClusterRig(Rig):
    totals_after_a_fault = (2, 3)
    """A group that has had no answer is sent again, although its callers have been failed."""

    def open(self, **options):
        return self.sim.open_cluster([Actor, Worker], nodes=2, env=self.stage, **options)

    def lose_power(self):
        self.sim.power_loss()

    def failing(self):
        return self.sim.failing_disk()

    def listed(self):
        database = self.sim._machine._site.database
        names = "read", "wrote nothing", "deleted", "kept"
        ids = [named_id(Actor.__namespace__, name) for name in names]
        found = at_once(database.load([(id, None) for id in ids]))
        return {id.hex for id, stored in zip(ids, found, strict=True) if stored.entry is not None}

    def snapshot_of(self, path):
        with open(path, "rb") as file:
            [piece] = records.snapshot(file)
        return Staged(Record(0, 0, piece), overwrite=True)


@pytest.fixture(params=["local", "dict", "memory", "postgres"])
def rig(request, sim, monkeypatch):
    """The last two are the store of a cluster, on the simulated database and on the real one."""
    use_database(request, monkeypatch, request.param)
    return {"local": LocalRig, "dict": MemoryRig}.get(request.param, ClusterRig)(sim)


async def names(host):
    return [id.name async for id in host.namespace(Actor).list()]


async def test_what_was_acknowledged_is_there_after_a_close_a_restart_and_a_power_loss(sim, rig):
    async with rig.open() as host:
        actor = host.get(Actor, "a")
        assert [await call for call in [actor.add() for _ in range(20)]] == list(range(1, 21))
        await host.evict(actor)
        assert await actor.add() == 21
        rig.lose_power()
        assert await actor.add() == 22
    async with rig.open() as host:
        assert await host.get(Actor, "a").add() == 23


async def test_a_turn_that_is_killed_or_undone_leaves_nothing(sim, rig):
    async def write_and_die(actor):
        actor.kv.put("killed", 1)
        actor.ctx.abort()

    def undo_half(actor):
        actor.kv.put("kept", 1)
        with contextlib.suppress(KeyError), actor.storage.transaction():
            actor.kv.put("undone", 1)
            raise KeyError

    async with rig.open() as host:
        actor = host.get(Actor, "a")
        await rig.stage.run(actor, undo_half)
        assert isinstance(await outcome(rig.stage.run(actor, write_and_die)), ObjectResetError)
        assert [await actor.get(key) for key in ("kept", "undone", "killed")] == [1, None, None]


async def test_a_turn_that_nobody_waits_for_is_committed_as_its_object_leaves(sim, rig):
    async def write(actor):
        await trio.sleep(1)
        actor.kv.put("key", "late")

    async with rig.open(hibernate_after=0) as host:
        await rig.stage.run(host.get(Actor, "a"), lambda actor: actor.ctx.wait_until(write, actor))
        await sim.advance(2)
        rig.lose_power()
        assert await host.get(Actor, "a").get("key") == "late"


async def test_sql_and_a_large_wipe_are_kept(sim, rig):
    fill = "CREATE TABLE big AS SELECT zeroblob(300000) AS b"

    def wipe(actor):
        actor.storage.delete_all()
        actor.storage.sql.exec("CREATE TABLE small (n); INSERT INTO small VALUES (7)")

    def look(actor):
        return actor.storage.db.table_names(), actor.storage.sql.exec("SELECT n FROM small").one()

    async with rig.open() as host:
        actor = host.get(Actor, "a")
        await rig.stage.run(actor, lambda actor: actor.storage.sql.exec(fill).rows_written)
        await rig.stage.run(actor, wipe)
        await host.evict(actor)
        assert await rig.stage.run(actor, look) == (["small"], {"n": 7})


async def test_an_object_exists_from_its_first_write_until_it_is_deleted(sim, rig):
    async with rig.open() as host:
        actors = host.namespace(Actor)
        await actors.get("read").get("key")
        await actors.get("wrote nothing").disarm()
        for name in ("kept", "deleted"):
            await actors.get(name).arm(60)
        await host.delete(actors.get("deleted"))
        assert [await actors.exists(name) for name in ("read", "wrote nothing", "deleted", "kept")] == [0, 0, 0, 1]
        assert await names(host) == ["kept"]
        assert await actors.get("deleted").alarm_time() is None
    assert rig.listed() == {actors.id_from_name("kept").hex}


async def test_ids_come_in_the_order_of_their_digits_and_from_one_namespace(sim, rig):
    async with rig.open() as host:
        await host.get(Worker, "other").begin()
        for name in "abcdef":
            await host.get(Actor, name).add()
        assert await names(host) == sorted("abcdef", key=lambda name: host.namespace(Actor).id_from_name(name).hex)


@pytest.mark.parametrize("between", ["hibernation", "restart", "power loss"])
async def test_wakes_come_in_order_and_on_time(sim, rig, between):
    start = sim.now()
    async with contextlib.AsyncExitStack() as stack:
        host = await stack.enter_async_context(rig.open())
        for name, delay in {"late": 300, "moved": 900, "soon": 100}.items():
            await host.get(Actor, name).arm(delay)
        await sim.advance(20)
        await host.get(Actor, "moved").arm(180)
        if between == "restart":
            await stack.aclose()
            await stack.enter_async_context(rig.open())
        elif between == "power loss":
            rig.lose_power()
        await sim.advance(1000)
    assert rig.stage.alarm_names() == ["soon", "moved", "late"]
    assert rig.stage.alarm_times(start) == pytest.approx([100, 200, 300], abs=0.1)


async def test_an_alarm_runs_again_if_the_power_fails_in_it(sim, rig):
    rig.stage.on_alarm = lambda actor: len(rig.stage.alarms) > 1 or rig.lose_power()
    async with rig.open() as host:
        await host.get(Actor, "a").arm(60)
        await sim.advance("1 day")
    assert rig.stage.alarm_names() == ["a", "a"]


async def test_a_run_goes_on_across_hibernation_and_a_power_loss(sim, rig):
    async with rig.open() as host:
        await host.get(Worker, "w").begin()
        await sim.advance("30 minutes")
        rig.lose_power()
        await sim.advance("1 hour")
        assert rig.stage.log == ["first", "second"]
        assert await host.get(Worker, "w").result() == "done"


async def test_nothing_is_acknowledged_while_the_store_fails_and_all_works_afterwards(sim, rig):
    async with rig.open() as host:
        actor = host.get(Actor, "a")
        await actor.add()
        with rig.failing():
            assert isinstance(await outcome(actor.add()), StorageFaultError)
        await sim.advance(5)
        assert await actor.add() in rig.totals_after_a_fault


async def test_a_replaced_object_has_the_snapshots_state_and_its_wake(sim, rig):
    async with rig.open() as host:
        actor = host.get(Actor, "a")
        await actor.put("key", "old")
        id, client, due = host.id_of(actor), client_of(host), int((sim.now() + timedelta(hours=1)).timestamp() * 1e6)
        alarm = {"alarm:time": due, "alarm:serial": 1, "wake:alarm": due}
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as snapshot:
            create_blank(snapshot, identity_of(id) | alarm)
            (path := sim.directory / f"{id}.sqlite").write_bytes(snapshot.serialize())
        arguments = encode_arguments((rig.snapshot_of(path), True), {}, client, "")
        await make_call(client, Message(id, Kind.RESTORE, "restore", arguments))
        await sim.advance("2 hours")
        assert (rig.stage.alarm_names(), await actor.get("key")) == (["a"], None)
