import gc
import math
import weakref

import pytest
import trio

from actorhost import OverloadedError
from tests.host.stage import Actor, open_files, outcome


def residents(host, names):
    return "".join(name for name in names if host.is_resident(host.get(Actor, name)))


@pytest.fixture
def few_descriptors(monkeypatch):
    monkeypatch.setattr("actorhost.host.residency.open_files_allowed", lambda: 16)


@pytest.mark.parametrize(("options", "idle"), [({}, 10), ({"hibernate_after": "2 minutes"}, 120)])
@pytest.mark.parametrize("last_call", [lambda actor: actor.echo(), lambda actor: actor.nap(500)])
async def test_an_object_hibernates_once_it_has_been_idle_for_long_enough(sim, stage, options, idle, last_call):
    async with stage.open(**options) as host:
        actor = host.get(Actor, "a")
        await actor.arm(10_000)
        await sim.advance(idle - 1)
        await last_call(actor)
        await sim.advance(idle - 0.001)
        assert host.is_resident(actor)
        await sim.advance(0.001)
        assert not host.is_resident(actor)
        assert stage.starts == ["a"]


@pytest.mark.parametrize(("hibernate_after", "starts"), [(0, 4), (math.inf, 1)])
async def test_hibernation_can_be_immediate_or_never(sim, stage, hibernate_after, starts):
    async with stage.open(hibernate_after=hibernate_after) as host:
        actor = host.get(Actor, "a")
        for call in (actor.add, lambda: actor.arm(5), actor.add):
            await call()
            await sim.advance("1 day")
        assert (len(stage.starts), len(stage.alarms)) == (starts, 1)


async def test_hibernation_drops_the_instance_and_closes_the_file(sim, stage, host, actor):
    await stage.run(actor, lambda actor: stage.log.extend(map(weakref.ref, (actor, actor.ctx, actor.storage))))
    await actor.add()
    await actor.arm(3600)
    await host.get(Actor, "b").arm(1)  # The host may keep a record of whichever object it dealt with last.
    assert open_files(sim.directory)
    await sim.advance(11)
    assert stage.log[0]() is None
    gc.collect()
    assert [reference() for reference in stage.log] == [None] * 3
    assert open_files(sim.directory) == []
    assert await actor.add() == 2


async def test_past_max_resident_the_longest_idle_object_hibernates(sim, stage):
    async with stage.open(max_resident=3) as host:
        for name in "abcad":
            await host.get(Actor, name).add()
        assert residents(host, "abcd") == "acd"
        assert await host.get(Actor, "b").add() == 2
        assert residents(host, "abcd") == "abd"


async def test_a_busy_object_is_never_the_one_to_make_room(sim, stage):
    async with stage.open(max_resident=2) as host:
        busy = host.get(Actor, "a").nap(5, "served")
        for name in "bcd":
            await host.get(Actor, name).add()
        assert residents(host, "abcd") == "ad"
        assert await busy == "served"


async def test_a_burst_of_quick_calls_stays_within_max_resident(sim, stage):
    names = "abcdefghijklmnopqrstuvwxyz"
    async with stage.open(max_resident=3) as host:
        stage.on_start = lambda actor: stage.log.append(len(residents(host, names)))
        calls = [host.get(Actor, name).add() for name in names * 2]
        assert [await call for call in calls] == [1] * 26 + [2] * 26
    assert max(stage.log) <= 3


async def test_max_resident_gives_way_while_every_resident_is_busy(sim, stage):
    async with stage.open(max_resident=2) as host:
        busy = [host.get(Actor, name).nap(5) for name in "ab"]
        await sim.advance(1)
        assert await host.get(Actor, "c").add() == 1
        assert trio.current_time() < 2
        for call in busy:
            await call
        await sim.advance(1)
        assert len(residents(host, "abc")) == 2


async def test_an_alarm_fires_while_every_resident_is_busy(sim, stage):
    async with stage.open(max_resident=1) as host:
        await host.get(Actor, "a").arm(5)
        await host.get(Actor, "b").nap(6)
        assert stage.alarm_names() == ["a"]


def chain(stage, length):
    """A script that calls down a line of new objects."""

    def script(actor):
        return length == 0 or stage.run(actor.ctx.get(Actor, f"{actor.ctx.id.name}+"), chain(stage, length - 1))

    return script


async def test_nested_calls_need_not_wait_for_room(sim, stage):
    async with stage.open(max_resident=1) as host:
        assert await stage.run(host.get(Actor, "a"), chain(stage, 5))
        assert trio.current_time() == 0


async def test_callers_cannot_fill_the_host_and_starve_their_callees(sim, stage, few_descriptors):
    stage.on_start = lambda actor: stage.log.append(len({path.stem for path in open_files(sim.directory)}))
    async with stage.open() as host:
        calls = [stage.run(host.get(Actor, str(number)), chain(stage, 2)) for number in range(30)]
        assert [await call for call in calls] == [True] * 30
    assert max(stage.log) <= 16


async def test_calls_wait_their_turn_when_descriptors_run_out(sim, stage, few_descriptors):
    async with stage.open(max_resident=1000) as host:
        calls = [host.get(Actor, str(number)).nap(100, number) for number in range(20)]
        await sim.advance(99)
        assert len(stage.starts) <= 16
        assert [await call for call in calls] == list(range(20))


async def test_a_chain_of_calls_longer_than_descriptors_allow_fails_clearly(sim, stage, few_descriptors):
    async with stage.open() as host:
        with pytest.raises(OverloadedError, match="ulimit"):
            await stage.run(host.get(Actor, "a"), chain(stage, 20))
        assert await host.get(Actor, "b").add() == 1


@pytest.mark.parametrize("end", ["evict", "kill", "delete"])
async def test_an_object_that_waits_for_room_can_be_ended_within_a_bound(sim, stage, few_descriptors, nursery, end):
    async with stage.open() as host:
        for name in [*map(str, range(16)), "last"]:
            nursery.start_soon(outcome, host.get(Actor, name).nap(3600))
            await sim.advance(1)
        with trio.fail_after(6):
            await getattr(host, end)(host.get(Actor, "last"))
        assert "last" not in stage.starts


@pytest.mark.parametrize(
    ("options", "staying"), [({}, "abc"), ({"max_resident": 100}, "abcd"), ({"hibernate_after": math.inf}, "abcd")]
)
async def test_in_a_crowd_an_object_that_woke_only_for_its_alarm_leaves_at_once(
    sim, stage, monkeypatch, options, staying
):
    monkeypatch.setattr("actorhost.host.residency.CROWD", 2)
    stage.on_alarm = lambda actor: actor.arm(5 if actor.ctx.id.name == "c" else 1000)
    async with stage.open(**options) as host:
        for name in "cd":
            await host.get(Actor, name).arm(60)
            await host.evict(host.get(Actor, name))
        await sim.advance(59)
        for name in "ab":
            await host.get(Actor, name).echo()
        await sim.advance(2)
        assert sorted(stage.alarm_names()) == ["c", "d"]
        assert residents(host, "abcd") == staying
        await sim.advance(1000)
        assert stage.alarm_names().count("d") == 2
