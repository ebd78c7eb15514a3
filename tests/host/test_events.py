import logging

import pytest

from actorhost import UsageError, current_object, open_host
from tests.host.stage import Actor, Stage, outcome, raising


async def test_each_start_and_each_ending_is_an_event(sim, stage, host, actor):
    for end in (lambda _: sim.advance(10), host.evict, host.kill, host.delete):
        await actor.add()
        await end(actor)
    endings = ["object:hibernated", "object:evicted", "object:reset", "object:deleted"]
    assert [event.type for event in stage.events] == [type for end in endings for type in ("object:started", end)]
    assert {(event.source, event.namespace, event.id, event.name, event.error) for event in stage.events} == {
        ("host", "Actor", str(host.id_of(actor)), "a", None)
    }
    assert (stage.events[1].timestamp - stage.events[0].timestamp).total_seconds() == 10


async def test_a_reset_is_reported_with_its_cause(sim, stage, actor):
    stage.on_start = raising(error := KeyError("oops"))
    await outcome(actor.echo())
    assert [(event.type, event.error) for event in stage.events] == [("object:reset", error)]


async def test_an_exception_that_its_caller_gets_is_not_logged_as_well(sim, stage, actor, caplog):
    await outcome(stage.run(actor, raising(KeyError())))
    assert caplog.records == []


@pytest.mark.parametrize(("level", "logged"), [(logging.WARNING, 1), (logging.DEBUG, 3)])
async def test_without_on_event_failures_are_logged_as_errors_and_the_rest_for_debugging(
    tmp_path, caplog, level, logged
):
    async def fail_in_the_background(actor):
        actor.ctx.wait_until(actor.perform, "no such script")
        await actor.nap(0.01)

    stage = Stage()
    with caplog.at_level(level, "actorhost"):
        async with open_host(tmp_path, [Actor], env=stage) as host:
            await stage.run(host.get(Actor, "alice"), fail_in_the_background)
    [failure] = [record for record in caplog.records if record.levelno > logging.DEBUG]
    assert (failure.levelno, failure.exc_info[0], len(caplog.records)) == (logging.ERROR, TypeError, logged)
    assert "background:failed Actor('alice')" in failure.getMessage()


async def test_a_listener_that_raises_is_logged_and_harms_nothing(sim, stage, caplog):
    async with sim.open_host([Actor], env=stage, on_event=raising(KeyError())) as host:
        assert await host.get(Actor, "a").add() == 1
    assert [record.exc_info[0] for record in caplog.records] == [KeyError, KeyError]


async def test_a_listener_is_no_part_of_the_object_and_can_call_it(sim, stage, nursery):
    def listen(event):
        if event.type == "alarm:started":
            with pytest.raises(UsageError, match="outside"):
                current_object()
            nursery.start_soon(host.get(Actor, event.name).note, "heard")

    async with sim.open_host([Actor], env=stage, on_event=listen) as host:
        await host.get(Actor, "a").arm(1)
        await sim.settle()
    assert stage.log == ["heard"]
