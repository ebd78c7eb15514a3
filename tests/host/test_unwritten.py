"""An object that has never written has no file and no entry in the index."""

import contextlib

import pytest
import trio

from actorhost import Agent, InvalidInputError, ObjectResetError, UsageError
from tests.host.stage import Actor, outcome, query


def traces(sim):
    return list(sim.directory.glob("objects/*/*")), query(sim.directory / "index.sqlite", "SELECT id FROM objects")


def undone(actor):
    with contextlib.suppress(KeyError), actor.storage.transaction():
        actor.storage.sql.exec("CREATE TABLE t (n)")
        actor.arm(5).close()
        actor.storage.set_alarm(actor.ctx.now())
        raise KeyError


def aborted(actor):
    actor.kv.put("key", 1)
    actor.ctx.abort()


@pytest.mark.parametrize(
    "script",
    [
        lambda actor: actor.kv.get("key"),
        lambda actor: list(actor.kv.list()),
        lambda actor: actor.kv.delete("key"),
        lambda actor: (actor.kv.put("key", 1), actor.kv.delete("key")),
        lambda actor: actor.storage.sql.exec("SELECT 1 AS n").one(),
        lambda actor: actor.storage.sql.exec("CREATE TEMP TABLE scratch AS SELECT 1").rows_written,
        lambda actor: actor.storage.db.table_names(),
        lambda actor: actor.storage.database_size,
        lambda actor: actor.storage.delete_all(),
        lambda actor: actor.storage.sync(),
        undone,
        aborted,
    ],
)
async def test_reading_or_writing_nothing_leaves_no_trace(sim, stage, script):
    async with stage.open() as host:
        result = await outcome(stage.run(host.get(Actor, "a"), script))
        assert isinstance(result, ObjectResetError) if script is aborted else not isinstance(result, Exception)
        assert not await host.namespace(Actor).exists("a")
    assert traces(sim) == ([], [])


async def test_an_agent_that_is_only_asked_about_its_runs_leaves_no_trace(sim):
    class Asked(Agent):
        async def look(self):
            return self.tasks.list(), self.scheduler.list(), self.streams.status("s"), self.ctx.storage.get_alarm()

    async with sim.open_host([Asked]) as host:
        assert await host.get(Asked, "a").look() == ([], [], None, None)
    assert traces(sim) == ([], [])


async def test_exists_takes_a_name_or_an_id_wakes_nothing_and_works_inside_an_object(sim, stage, host, actor):
    actors = host.namespace(Actor)
    await actor.add()
    await host.evict(actor)
    assert (await actors.exists("a"), await actors.exists(host.id_of(actor)), await actors.exists("A")) == (1, 1, 0)
    assert stage.starts == ["a"]
    assert await stage.run(host.get(Actor, "b"), lambda asker: asker.ctx.namespace(Actor).exists("a")) is True
    with pytest.raises(InvalidInputError, match="str"):
        await actors.exists(7)


async def test_an_object_sees_that_it_exists_as_soon_as_it_has_written(sim, stage, actor):
    async def write_and_ask(self):
        self.kv.put("key", 1)
        return await self.ctx.namespace(Actor).exists("a")

    assert await stage.run(actor, write_and_ask) is True


async def test_exists_is_refused_from_a_thread(sim, host):
    with pytest.raises(UsageError, match="thread"):
        await trio.to_thread.run_sync(trio.run, host.namespace(Actor).exists, "a")


@pytest.mark.parametrize("fault", ["kill", "crash", "power_loss", "torn_power_loss"])
@pytest.mark.parametrize("point", ["index:commit:after", "commit:before", "commit:after", "commit:synced"])
async def test_a_first_turn_that_is_cut_off_leaves_all_of_it_listed_or_no_file(sim, stage, host, actor, point, fault):
    sim.kill_at(point, fault=fault)
    await outcome(actor.put("key", 1))
    stored = await sim.retry(actor.get, "key") == 1
    assert (host.path(actor).exists(), len([id async for id in host.namespace(Actor).list()])) == (stored, stored)


async def test_turns_that_follow_the_first_at_once_are_all_kept(sim, stage, host, actor):
    async def count(self):
        for number in range(20):
            self.kv.put(str(number), number)
            await trio.lowlevel.checkpoint()

    await stage.run(actor, count)
    sim.power_loss()
    assert await stage.run(actor, lambda self: len(list(self.kv.list()))) == 20
