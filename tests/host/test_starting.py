import sys

import pytest
import trio

from actorhost import ObjectFailedError, ObjectResetError, UsageError, current_object
from tests.host.stage import Actor, outcome, raising, seconds


async def put_to_sleep_with_an_alarm(host, actor):
    await actor.put("key", "kept")
    await actor.arm(60)
    await host.evict(actor)


async def test_on_start_runs_once_for_each_wake(sim, stage, actor):
    stage.on_start = lambda actor: actor.note("start")
    await actor.note(1)
    await actor.note(2)
    await sim.advance(60)
    await actor.note(3)
    assert stage.log == ["start", 1, 2, "start", 3]


async def test_an_alarm_and_many_calls_wait_for_one_slow_start(sim, stage, host, actor):
    async def slow(actor):
        await trio.sleep(5)
        stage.log.append("started")

    await put_to_sleep_with_an_alarm(host, actor)
    stage.on_start, stage.on_alarm = slow, lambda actor: actor.note("alarm")
    await sim.advance(59)
    for call in [actor.note(number) for number in range(50)]:
        await call
    await sim.settle()
    assert stage.starts == ["a", "a"]
    assert (stage.log[0], stage.log.count("alarm"), len(stage.log)) == ("started", 1, 52)


async def test_a_failed_start_fails_its_callers_and_keeps_the_alarm_and_the_data(sim, stage, host, actor):
    async def fail_once(actor):
        stage.on_start = lambda actor: None
        await trio.sleep(5)
        actor.kv.put("key", "half done")
        raise KeyError("not today")

    await put_to_sleep_with_an_alarm(host, actor)
    stage.on_start = fail_once
    await sim.advance(59)
    errors = [await outcome(call) for call in [actor.note(number) for number in range(50)]]
    assert {repr(error) for error in errors} == {"KeyError('not today')"}
    await sim.settle()
    assert stage.log == []
    assert [info.retry_count for _, _, info in stage.alarms] == [0]
    assert await actor.get("key") == "kept"


@pytest.mark.parametrize("hook", ["on_init", "on_start"])
@pytest.mark.parametrize(
    ("script", "seen"),
    [
        (raising(KeyError()), KeyError),
        (lambda actor: sys.exit(), ObjectFailedError),
        (lambda actor: actor.ctx.abort(), ObjectResetError),
    ],
)
async def test_the_call_after_a_failed_start_gets_a_new_instance(sim, stage, host, actor, hook, script, seen):
    setattr(stage, hook, script)
    with pytest.raises(seen):
        await actor.add()
    assert not host.is_resident(actor)
    setattr(stage, hook, lambda actor: None)
    assert await actor.add() == 1


async def test_a_start_that_never_ends_is_reset_after_30_seconds(sim, stage, actor):
    stage.on_start = lambda actor: trio.sleep_forever()
    with pytest.raises(ObjectResetError, match="on_start"):
        await actor.echo()
    assert trio.current_time() == 30


@pytest.mark.parametrize("other", [{"a": "b", "b": "a"}, {"a": "a"}])
async def test_starts_that_wait_for_each_other_fail_clearly_within_a_bound(sim, stage, actor, other):
    stage.on_start = lambda actor: actor.ctx.get(Actor, other[actor.ctx.id.name]).echo()
    with pytest.raises(ObjectResetError, match="on_start"):
        await actor.echo()
    await sim.advance("1 hour")
    assert sorted(stage.starts) == sorted(other)


async def test_the_constructor_can_use_storage_and_start_work(sim, stage, actor):
    def construct(actor):
        actor.kv.put("key", "from the constructor")
        actor.storage.set_alarm(seconds(1))
        actor.ctx.wait_until(actor.note, "background")

    stage.on_init = construct
    assert await actor.get("key") == "from the constructor"
    await sim.advance(1)
    assert (stage.log, stage.alarm_names()) == (["background"], ["a"])


async def test_there_is_no_current_object_until_the_constructor_returns(sim, stage, actor):
    stage.on_init = lambda actor: current_object()
    with pytest.raises(UsageError, match="__init__"):
        await actor.echo()
