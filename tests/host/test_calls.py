import sys
import traceback

import pytest
import trio

from actorhost import (
    DurableObject,
    HostUnavailableError,
    ObjectFailedError,
    ObjectResetError,
    OverloadedError,
    UsageError,
    current_object,
)
from actorhost.testing import simulate
from tests.host.stage import Actor, Stage, outcome, raising


class RefusedError(Exception):
    def __init__(self, *, code):
        super().__init__(f"refused with {code}")
        self.code = code


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("state", ["cold", "warm", "leaving", "from an object"])
def test_calls_start_in_the_order_made(state, seed):
    async def call_all(stub, before=lambda number: None):
        async with trio.open_nursery() as nursery:
            for number in range(30):
                before(number)
                nursery.start_soon(*((stub.note, number) if number % 3 else (stub.nap, 1, number)))

    async def scenario(sim):
        stage = Stage(sim)
        async with stage.open() as host, trio.open_nursery() as nursery:
            actor = host.get(Actor, "a")
            if state == "warm":
                await actor.echo()
            if state == "leaving":
                nursery.start_soon(stage.run, actor, lambda _: trio.sleep(2))
                nursery.start_soon(host.evict, actor)
                await sim.advance(1)
            if state == "from an object":
                await stage.run(host.get(Actor, "b"), lambda b: call_all(actor, lambda n: b.kv.put("n", n)))
            else:
                await call_all(actor)
        return stage.log

    assert simulate(scenario, seed=seed).result == list(range(30))


async def test_calls_interleave_at_awaits_and_finish_in_any_order(sim, actor):
    slow, quick = actor.nap(5, "slow"), actor.nap(1, "quick")
    assert (await quick, trio.current_time()) == ("quick", 1)
    assert (await slow, trio.current_time()) == ("slow", 5)


async def test_simultaneous_first_calls_share_one_instance_and_lose_no_update(sim, stage, host):
    calls = [host.get(Actor, "a").add() for _ in range(100)]
    assert [await call for call in calls] == list(range(1, 101))
    assert stage.starts == ["a"]


async def test_an_exception_arrives_as_itself_with_its_traceback_and_rolls_nothing_back(sim, stage, actor):
    def write_and_refuse(actor):
        actor.kv.put("key", "written")
        actor.memory = "kept"
        raise RefusedError(code=7) from KeyError("why")

    with pytest.raises(RefusedError) as caught:
        await stage.run(actor, write_and_refuse)
    assert (caught.value.code, type(caught.value.__cause__)) == (7, KeyError)
    assert traceback.extract_tb(caught.tb)[-1].name == "write_and_refuse"
    assert await stage.run(actor, lambda actor: actor.memory) == "kept"
    sim.power_loss()
    assert await actor.get("key") == "written"


async def test_wrong_arguments_fail_as_they_would_on_the_object(sim, actor):
    with pytest.raises(TypeError, match="echo"):
        await actor.echo(1, 2)


async def fail_in_a_nursery(actor):
    async with trio.open_nursery():
        raise KeyError


async def time_out(actor):
    with trio.fail_after(1):
        await trio.sleep_forever()


async def leak_a_cancellation(actor):
    with trio.move_on_after(0):
        try:
            await trio.sleep_forever()
        except trio.Cancelled as error:
            leaked = error
    raise leaked


SPREADING = [
    (fail_in_a_nursery, ExceptionGroup),
    (time_out, trio.TooSlowError),
    (lambda actor: sys.exit(3), ObjectFailedError),
    (leak_a_cancellation, ObjectFailedError),
    (raising(GeneratorExit()), ObjectFailedError),
    (raising(BaseExceptionGroup("both", [SystemExit(), KeyError()])), ObjectFailedError),
]


@pytest.mark.parametrize(("script", "seen"), SPREADING)
async def test_whatever_a_method_raises_fails_only_that_call(sim, stage, actor, script, seen):
    bystander = actor.nap(5, "served")
    with pytest.raises(seen):
        await stage.run(actor, script)
    assert await bystander == "served"
    assert stage.starts == ["a"]


@pytest.mark.parametrize("script", [script for script, _ in SPREADING])
@pytest.mark.parametrize("place", ["alarm", "background"])
async def test_whatever_other_code_raises_is_reported_and_goes_no_further(sim, stage, actor, script, place):
    async def background(actor):
        await script(actor)

    stage.on_alarm = script
    bystander = actor.nap(1.5, "served")
    await (actor.arm(0) if place == "alarm" else stage.run(actor, lambda a: a.ctx.wait_until(background, a)))
    assert await bystander == "served"
    assert [event.type for event in stage.events if event.error] == [f"{place}:failed"]
    assert stage.starts == ["a"]


async def test_a_cancelled_caller_stops_waiting_and_the_method_goes_on(sim, stage, actor):
    async def slow(actor):
        await trio.sleep(5)
        actor.kv.put("key", "finished")

    with trio.move_on_after(1):
        await stage.run(actor, slow)
    assert trio.current_time() == 1
    await sim.settle()
    assert await actor.get("key") == "finished"


async def test_a_failure_whose_caller_has_left_is_reported(sim, stage, actor):
    with trio.move_on_after(0.5):
        await stage.run(actor, time_out)
    await sim.settle()
    assert [type(event.error) for event in stage.events_of("call:failed")] == [trio.TooSlowError]


async def test_a_caller_that_is_cancelled_already_makes_no_call(sim, actor):
    await actor.add()
    with trio.move_on_after(0) as scope:
        await actor.add()
    assert scope.cancelled_caught
    assert await actor.get("total") == 1


async def test_calls_past_the_bound_are_refused_and_the_rest_are_served(sim, actor, monkeypatch):
    monkeypatch.setattr("actorhost.host.activation.activation.MAX_WAITING_CALLS", 10)
    calls = [actor.add() for _ in range(12)]
    results = [await outcome(call) for call in calls]
    assert results[:10] == list(range(1, 11))
    assert [(type(error), error.retryable) for error in results[10:]] == [(OverloadedError, False)] * 2
    assert await actor.add() == 11


async def test_objects_call_each_other_back_and_themselves(sim, stage, actor):
    def call_back(b):
        return stage.run(b.ctx.get(Actor, "a"), lambda a: a.ctx.namespace(Actor).get(a.ctx.id).add())

    assert await stage.run(actor, lambda a: stage.run(a.ctx.get(Actor, "b"), call_back)) == 1
    assert stage.starts == ["a", "b"]


async def test_the_death_of_a_callee_is_only_an_error_to_its_caller(sim, stage, host, actor):
    call = stage.run(actor, lambda a: outcome(a.ctx.get(Actor, "b").nap(60)))
    await sim.advance(1)
    await host.kill(host.get(Actor, "b"))
    assert isinstance(await call, ObjectResetError)
    assert host.is_resident(actor)


async def test_a_callee_finishes_though_its_caller_has_died(sim, stage, host, actor):
    async def slow(b):
        await trio.sleep(5)
        await b.add()

    call = stage.run(actor, lambda a: stage.run(a.ctx.get(Actor, "b"), slow))
    await sim.advance(1)
    await host.kill(actor)
    assert isinstance(await outcome(call), ObjectResetError)
    await sim.settle()
    assert await host.get(Actor, "b").get("total") == 1


async def test_current_object_follows_the_code_into_hooks_tasks_threads_and_callees(sim, stage, actor):
    def look(_=None):
        stage.log.append(current_object().ctx.id.name)

    async def roam(a):
        a.ctx.wait_until(trio.to_thread.run_sync, look)
        await trio.sleep(1)
        await stage.run(a.ctx.get(Actor, "b"), look)
        await a.arm(1)
        return current_object() is a

    stage.on_start = stage.on_alarm = look
    assert await stage.run(actor, roam)
    await sim.settle()
    assert stage.log == ["a", "a", "b", "b", "a"]
    with pytest.raises(UsageError, match="outside"):
        current_object()


async def test_a_call_whose_own_call_found_no_host_is_not_said_to_be_safe_to_repeat(sim):
    class Relay(DurableObject):
        async def pass_on(self):
            self.ctx.storage.kv.put("began", True)
            raise HostUnavailableError("as from a stub's call")

    async with sim.open_host([Relay]) as host:
        with pytest.raises(ObjectResetError, match="no host took one of its own") as raised:
            await host.get(Relay, "a").pass_on()
    assert isinstance(raised.value.__cause__, HostUnavailableError)
