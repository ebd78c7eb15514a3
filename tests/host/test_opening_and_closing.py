import contextvars
import signal

import pytest
import trio

from actorhost import DurableObject, HostClosedError, HostLockedError, InvalidInputError, ObjectResetError, open_host
from actorhost.testing import simulate
from tests.host.stage import Actor, Stage, open_files, outcome, raising


class Twin(DurableObject, namespace="Actor"):
    pass


class PlainStart(DurableObject):
    def on_start(self): ...


class PlainAlarm(DurableObject):
    def alarm(self, info): ...


class DeafAlarm(DurableObject):
    async def alarm(self): ...


@pytest.mark.parametrize(
    ("classes", "options", "hint"),
    [
        (Actor, {}, "list of classes"),
        ([dict], {}, "DurableObject"),
        ([Actor, Twin], {}, "namespace="),
        ([PlainStart], {}, "on_start must be an `async def`"),
        ([PlainAlarm], {}, "alarm must be an `async def`"),
        ([DeafAlarm], {}, r"alarm\(self, info\)"),
        ([Actor], {"hibernate_after": -1}, "hibernate_after"),
        ([Actor], {"hibernate_after": "soon"}, "hibernate_after"),
        ([Actor], {"drain": -1}, "drain"),
        ([Actor], {"max_resident": 0}, "max_resident"),
        ([Actor], {"on_event": trio.sleep}, "on_event"),
    ],
)
async def test_bad_settings_are_refused_before_anything_is_created(tmp_path, classes, options, hint):
    with pytest.raises(InvalidInputError, match=hint):
        async with open_host(tmp_path / "data", classes, **options):
            pass
    assert list(tmp_path.iterdir()) == []


async def test_a_file_cannot_be_the_data_directory(tmp_path):
    (tmp_path / "data").write_text("mine")
    with pytest.raises(InvalidInputError, match="data directory"):
        async with open_host(tmp_path / "data", [Actor]):
            pass
    assert (tmp_path / "data").read_text() == "mine"


async def test_a_second_host_is_refused_by_any_path_until_the_first_has_closed(tmp_path):
    directory, link = tmp_path / "new" / "odd ?#% name", tmp_path / "link"
    link.symlink_to(directory)
    async with open_host(directory, [Actor], env=Stage()) as host:
        for path in (directory, str(link)):
            with pytest.raises(HostLockedError, match="odd"):
                async with open_host(path, [Actor]):
                    pass
        assert await host.get(Actor, "a").add() == 1
    async with open_host(link, [Actor], env=Stage()) as host:
        assert await host.get(Actor, "a").add() == 2


@pytest.mark.parametrize("way", ["end of block", "error", "cancellation"])
async def test_shutdown_gives_calls_ten_seconds_and_closes_everything(sim, stage, way):
    with trio.CancelScope() as scope, pytest.raises(KeyError) if way == "error" else trio.CancelScope():
        async with stage.open() as host:
            actor = host.get(Actor, "a")
            await actor.arm(60)
            quick, slow = actor.nap(9, "finished"), actor.nap(11)
            if way == "error":
                raise KeyError
            if way == "cancellation":
                scope.cancel()
                await trio.sleep_forever()
    assert (trio.current_time(), await quick, type(await outcome(slow))) == (10, "finished", ObjectResetError)
    assert open_files(sim.directory) == []
    assert list(sim.directory.rglob("*-wal")) == []
    async with stage.open():
        await sim.settle()
    assert stage.alarm_names() == ["a"]


async def test_a_call_in_flight_can_still_call_other_objects_during_shutdown(sim, stage):
    async def call_later(actor):
        await trio.sleep(1)
        return await actor.ctx.get(Actor, "b").add()

    async with stage.open() as host:
        call = stage.run(host.get(Actor, "a"), call_later)
    assert await call == 1


async def test_shutdown_waits_neither_for_background_work_nor_for_code_that_shields_itself(sim, stage):
    async def linger():
        with trio.CancelScope(shield=True):
            await trio.sleep(3600)

    async with stage.open() as host:
        await stage.run(host.get(Actor, "a"), lambda actor: actor.ctx.wait_until(linger))
        await sim.advance(1)
    assert trio.current_time() == 1


async def test_a_closed_host_refuses_everything(sim, stage):
    async with stage.open() as host:
        actor = host.get(Actor, "a")
        await actor.add()
    for call in (actor.add(), host.evict(actor), host.kill(actor), host.delete(actor)):
        assert isinstance(await outcome(call), HostClosedError)
    assert host.path(actor).exists()


@pytest.mark.parametrize("steps", range(8))
async def test_a_host_that_is_cancelled_as_it_opens_leaves_the_directory_usable(sim, stage, steps):
    async def serve():
        async with stage.open():
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve)
        for _ in range(steps):
            await trio.lowlevel.checkpoint()
        nursery.cancel_scope.cancel()
    async with stage.open() as host:
        assert await host.get(Actor, "a").add() == 1


async def test_objects_see_the_context_variables_of_the_host_and_not_of_a_caller(sim, stage):
    who = contextvars.ContextVar("who")
    who.set("host")
    async with stage.open() as host:
        who.set("caller")
        assert await stage.run(host.get(Actor, "a"), lambda _: who.get()) == "host"


@pytest.mark.parametrize("press", [raising(KeyboardInterrupt), lambda _: signal.raise_signal(signal.SIGINT)])
@pytest.mark.parametrize("place", ["method", "on_start", "on_alarm"])
def test_ctrl_c_in_an_object_shuts_the_host_down_and_reaches_the_program(place, press):
    async def scenario(sim):
        stage = Stage(sim)
        setattr(stage, place, press)
        with pytest.raises(KeyboardInterrupt):
            async with stage.open() as host:
                await host.get(Actor, "a").arm(1)
                if place == "method":
                    await stage.run(host.get(Actor, "a"), press)
                await trio.sleep(60)
        assert trio.current_time() < 60
        async with Stage(sim).open() as host:
            assert await host.get(Actor, "a").add() == 1

    simulate(scenario)
