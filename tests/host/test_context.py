"""`block_concurrency`, `wait_until` and `abort`."""

import contextlib

import pytest
import trio

from actorhost import InvalidInputError, ObjectResetError
from tests.host.stage import Actor, outcome


def blocking_for(length):
    async def block(actor):
        async with actor.ctx.block_concurrency():
            await actor.nap(length, "block begins")
            await actor.note("block ends")

    return block


async def test_a_block_holds_back_calls_and_alarms_and_admits_them_in_order(sim, stage, actor, nursery):
    stage.on_alarm = lambda actor: actor.note("alarm")
    await actor.arm(2)
    nursery.start_soon(stage.run, actor, blocking_for(5))
    for moment in ("first", "second"):
        await sim.advance(1.5)
        nursery.start_soon(actor.note, moment)
    await sim.settle()
    assert stage.log == ["block begins", "block ends", "first", "alarm", "second"]


async def test_a_block_holds_back_a_call_that_was_made_right_behind_it(sim, stage, actor):
    for call in [stage.run(actor, blocking_for(5)), actor.note("next")]:
        await call
    assert stage.log == ["block begins", "block ends", "next"]


async def test_a_block_stops_neither_running_handlers_nor_other_objects(sim, stage, host, actor, nursery):
    running = actor.nap(1)
    nursery.start_soon(stage.run, actor, blocking_for(5))
    await running
    await host.get(Actor, "b").echo()
    assert trio.current_time() == 1


async def test_blocks_of_running_handlers_take_turns(sim, stage, actor):
    async def late_block(actor):
        await trio.sleep(1)
        await blocking_for(20)(actor)

    for call in [stage.run(actor, late_block) for _ in range(3)]:
        await call
    assert stage.log == ["block begins", "block ends"] * 3


async def test_blocks_nest_and_can_call_other_objects(sim, stage, actor):
    async def nest(actor):
        async with contextlib.AsyncExitStack() as stack:
            for _ in range(64):
                await stack.enter_async_context(actor.ctx.block_concurrency())
            return await actor.ctx.get(Actor, "b").add()

    assert await stage.run(actor, nest) == 1


async def test_an_error_that_leaves_a_block_resets_the_object_even_if_it_is_caught(sim, stage, actor):
    async def fail(actor):
        with contextlib.suppress(KeyError):
            async with actor.ctx.block_concurrency():
                actor.kv.put("key", "half done")
                raise KeyError("oops")

    with pytest.raises(ObjectResetError, match="oops") as caught:
        await stage.run(actor, fail)
    assert isinstance(caught.value.__cause__, KeyError)
    assert await actor.get("key") is None
    assert stage.starts == ["a", "a"]


async def test_an_uncaught_error_in_a_block_reaches_the_caller_as_a_reset(sim, stage, actor):
    async def fail(actor):
        async with actor.ctx.block_concurrency():
            raise KeyError("oops")

    with pytest.raises(ObjectResetError, match="oops"):
        await stage.run(actor, fail)


async def test_a_block_that_is_cancelled_lets_events_in_again(sim, stage, actor):
    async def give_up(actor):
        with trio.move_on_after(1):
            await blocking_for(20)(actor)

    await stage.run(actor, give_up)
    assert await actor.echo(1) == 1
    assert stage.starts == ["a"]


async def test_30_seconds_in_a_block_reset_the_object(sim, stage, actor):
    calls = [stage.run(actor, blocking_for(31)), actor.echo()]
    assert [type(await outcome(call)) for call in calls] == [ObjectResetError] * 2
    assert trio.current_time() == 30
    assert await actor.echo(1) == 1


async def test_background_work_outlives_its_call_and_keeps_the_object_awake(sim, stage, host, actor):
    await stage.run(actor, lambda actor: actor.ctx.wait_until(actor.nap, 3600))
    assert trio.current_time() == 0
    await sim.advance(3609)
    assert host.is_resident(actor)
    await sim.advance(1)
    assert not host.is_resident(actor)


async def test_background_work_dies_with_its_object(sim, stage, host, actor):
    async def work():
        await trio.sleep(5)
        stage.log.append("finished")

    await stage.run(actor, lambda actor: actor.ctx.wait_until(work))
    await host.kill(actor)
    await sim.advance(60)
    assert stage.log == []
    assert [event for event in stage.events if event.error] == []


async def test_wait_until_shows_how_to_pass_what_was_called_too_soon(sim, stage, actor):
    with pytest.raises(InvalidInputError, match=r"wait_until\(self.work, 1\)"):
        await stage.run(actor, lambda actor: actor.ctx.wait_until(actor.nap(1)))


class Quitter(Actor):
    async def quit_at_once(self):
        self.kv.put("key", "dropped")
        self.ctx.abort("had enough")

    async def quit_later(self):
        await trio.sleep(1)
        await self.quit_at_once()

    async def quit_in_a_transaction(self):
        with self.storage.transaction():
            self.kv.put("key", "dropped")
            self.ctx.abort("had enough")

    async def quit_and_deny_it(self):
        with contextlib.suppress(BaseException):
            await self.quit_at_once()
        return "fine"

    async def quit_in_the_background(self):
        self.ctx.wait_until(self.quit_at_once)
        await trio.sleep_forever()


@pytest.mark.parametrize(
    "method",
    [
        "quit_at_once",
        "quit_later",
        "quit_in_a_transaction",
        "quit_and_deny_it",
        "quit_in_the_background",
    ],
)
async def test_abort_drops_the_turn_and_fails_every_caller_with_the_reason(sim, stage, method):
    async with stage.open([Quitter]) as host:
        quitter = host.get(Quitter, "q")
        await quitter.put("key", "committed")
        bystander = quitter.nap(60)
        await sim.advance(1)
        for error in [await outcome(getattr(quitter, method)()), await outcome(bystander)]:
            assert (type(error), error.retryable) == (ObjectResetError, True)
            assert "had enough" in str(error)
        assert await quitter.get("key") == "committed"
        assert stage.starts == ["q", "q"]


async def test_abort_passes_an_except_clause(sim, stage, actor):
    def swallow(actor):
        with contextlib.suppress(Exception):
            actor.ctx.abort()
        stage.log.append("went on")

    await outcome(stage.run(actor, swallow))
    assert stage.log == []


@pytest.mark.parametrize(
    "use",
    [
        lambda actor: actor.kv.get("key"),
        lambda actor: actor.storage.set_alarm(actor.ctx.now()),
        lambda actor: actor.ctx.get(Actor, "b"),
        lambda actor: actor.ctx.wait_until(actor.echo),
        lambda actor: actor.ctx.abort(),
    ],
)
async def test_the_context_of_an_instance_that_is_gone_refuses_everything(sim, stage, actor, use):
    await stage.run(actor, stage.log.append)
    await sim.advance(60)
    await actor.echo()
    with pytest.raises(ObjectResetError):
        use(stage.log[0])
