"""`evict`, `kill` and `delete`."""

import pytest
import trio

from actorhost import CorruptFileError, InvalidInputError, ObjectResetError
from tests.host.stage import Actor, open_files, outcome, query

every_way = pytest.mark.parametrize("end", ["evict", "kill", "delete"])


@every_way
@pytest.mark.parametrize("by_id", [False, True])
async def test_the_object_leaves_memory_and_its_stub_goes_on_working(sim, stage, host, actor, end, by_id):
    await actor.add()
    await getattr(host, end)(host.id_of(actor) if by_id else actor)
    assert (host.is_resident(actor), open_files(sim.directory)) == (False, [])
    assert await actor.add() == (1 if end == "delete" else 2)
    assert stage.starts == ["a", "a"]


@every_way
async def test_ending_an_object_that_never_was_creates_nothing(sim, stage, host, actor, end):
    await getattr(host, end)(actor)
    assert (stage.starts, host.path(actor).exists()) == ([], False)


@every_way
async def test_a_name_is_not_enough_to_say_which_object(sim, host, end):
    with pytest.raises(InvalidInputError, match="stub or an id"):
        await getattr(host, end)("a")


async def test_evict_lets_calls_finish_and_keeps_new_ones_for_the_next_instance(sim, stage, host, actor, nursery):
    running = actor.nap(3, "finished")
    nursery.start_soon(host.evict, actor)
    await sim.advance(1)
    assert await stage.run(actor, lambda _: (len(stage.starts), trio.current_time())) == (2, 3)
    assert await running == "finished"


async def test_evict_cuts_off_a_call_after_five_seconds(sim, host, actor):
    running = actor.nap(60)
    await host.evict(actor)
    assert trio.current_time() == 5
    assert isinstance(await outcome(running), ObjectResetError)


async def test_evict_lets_a_call_finish_that_calls_its_own_object(sim, stage, host, actor):
    async def call_self(actor):
        await trio.sleep(1)
        return await actor.ctx.get(Actor, "a").add()

    running = stage.run(actor, call_self)
    await host.evict(actor)
    assert await running == 1


async def test_an_alarm_that_calls_its_own_object_gets_done_despite_an_eviction(sim, stage, host, actor):
    async def call_self(actor):
        await actor.note(await actor.ctx.get(Actor, "a").nap(60, "called") + " and answered")

    stage.on_alarm = call_self
    await actor.arm(0)
    await sim.advance(1)
    with trio.fail_after(6):
        await host.evict(actor)
    await sim.settle()
    assert stage.log == ["called", "called", "called and answered"]


async def test_kill_fails_callers_at_once_and_drops_only_the_open_turn(sim, stage, host, actor):
    async def write_twice(actor):
        actor.kv.put("key", "committed")
        await actor.storage.sync()
        actor.kv.put("key", "dropped")
        await host.kill(actor.ctx.id)

    errors = [await outcome(call) for call in [actor.nap(60), stage.run(actor, write_twice)]]
    assert [(type(error), error.retryable) for error in errors] == [(ObjectResetError, True)] * 2
    assert (await actor.get("key"), trio.current_time()) == ("committed", 0)


async def test_a_caller_sees_the_reset_whatever_the_dying_code_raises(sim, stage, host, actor):
    async def tidy_up_badly(actor):
        try:
            await trio.sleep_forever()
        finally:
            raise KeyError

    call = stage.run(actor, tidy_up_badly)
    await sim.advance(1)
    await host.kill(actor)
    assert isinstance(await outcome(call), ObjectResetError)


async def test_a_successor_does_not_wait_for_code_that_shields_itself(sim, stage, host, actor):
    async def linger():
        with trio.CancelScope(shield=True):
            await trio.sleep(3600)

    await stage.run(actor, lambda actor: actor.ctx.wait_until(linger))
    await sim.advance(1)
    await host.kill(actor)
    assert (await actor.add(), trio.current_time()) == (1, 1)


@pytest.mark.parametrize("end", ["evict", "kill"])
async def test_an_alarm_outlives_its_instance(sim, stage, host, actor, end):
    start = sim.now()
    await actor.arm(5)
    await getattr(host, end)(actor)
    await sim.advance(60)
    assert stage.alarm_times(start) == [5]


@pytest.mark.parametrize("state", ["resident", "asleep", "in its alarm"])
async def test_delete_leaves_no_file_no_listing_and_no_wake(sim, stage, state):
    stage.on_alarm = lambda actor: trio.sleep_forever()
    async with stage.open() as host:
        actor = host.get(Actor, "a")
        await actor.arm(60)
        await sim.advance({"resident": 1, "asleep": 30, "in its alarm": 61}[state])
        await host.delete(actor)
        await sim.advance("1 day")
        assert list(host.path(actor).parent.iterdir()) == []
    assert len(stage.alarms) == (state == "in its alarm")
    assert query(sim.directory / "index.sqlite", "SELECT * FROM objects") == []


async def test_a_call_made_during_a_delete_finds_an_empty_object_that_then_stays(sim, stage, host, actor, nursery):
    await actor.add()
    cut_off = actor.nap(60)
    nursery.start_soon(host.delete, actor)
    await outcome(cut_off)
    assert await actor.add() == 1
    await actor.arm(60)
    await sim.settle()
    assert stage.alarm_names() == ["a"]
    assert [id async for id in host.namespace(Actor).list()] == [host.id_of(actor)]


async def test_a_deleted_object_does_not_come_back_after_a_power_loss(sim, stage, host, actor):
    await actor.arm(60)
    await host.delete(actor)
    sim.power_loss()
    await sim.advance("1 day")
    assert (stage.starts, host.path(actor).exists()) == (["a"], False)
    assert [id async for id in host.namespace(Actor).list()] == []


async def test_a_damaged_file_fails_only_its_object_and_stays_until_it_is_deleted(sim, host, actor):
    await actor.arm(60)
    await host.evict(actor)
    host.path(actor).write_bytes(b"not a database" * 100)
    with pytest.raises(CorruptFileError, match=host.path(actor).name):
        await actor.add()
    await sim.advance(120)
    assert await host.get(Actor, "b").add() == 1
    assert host.path(actor).read_bytes() == b"not a database" * 100
    await host.delete(actor)
    assert await actor.add() == 1


async def test_a_host_can_close_while_an_eviction_waits_for_a_call(sim, stage):
    async with trio.open_nursery() as nursery, stage.open() as host:
        actor = host.get(Actor, "a")
        call = actor.nap(2, "finished")
        await sim.advance(0)
        nursery.start_soon(host.evict, actor)
        await sim.advance(1)
    assert await call == "finished"
