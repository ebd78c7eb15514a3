import contextlib

import pytest
import trio

from actorhost import (
    DurableObject,
    HostLockedError,
    InvalidInputError,
    ObjectResetError,
    StorageFaultError,
    UsageError,
)
from actorhost.store.local.flush import COMMITS_PER_CHECKPOINT
from actorhost.testing import SimulationError, simulate
from objects.counter import Counter
from tests.capabilities.scheduler.rig import Scheduling


class Walker(DurableObject):
    async def walk(self):
        for mile in range(3):
            self.env.append(mile)
            await trio.sleep(1)


async def add_once(sim):
    async with sim.open_host([Counter]) as host:
        return await sim.retry(host.get(Counter, "a").add)


@pytest.mark.parametrize(("point", "total"), [(None, 1), ("commit:before", 1), ("commit:synced", 2), ("commit", 1)])
def test_a_kill_strikes_once_at_its_point(point, total):
    run = simulate(add_once, kill_at=point)
    assert run.result == total
    assert sum("KILL" in line for line in run.trace) == (point is not None)


@pytest.mark.parametrize(
    ("point", "options", "message"),
    [
        ("commit:befor", {}, "never reached. Did you mean 'commit:before'"),
        ("commit:synced", {"occurrence": 5}, "only 1 of 5 times"),
        ("await:nowhere", {}, "never reached"),
    ],
)
def test_a_point_that_is_never_reached_is_an_error(point, options, message):
    async def scenario(sim):
        sim.kill_at(point, **options)
        await add_once(sim)

    with pytest.raises(SimulationError, match=message):
        simulate(scenario)


@pytest.mark.parametrize("options", [{"point": 1}, {"occurrence": 0}, {"fault": "flood"}, {"target": "a"}])
async def test_a_bad_kill_is_refused(sim, options):
    with pytest.raises(InvalidInputError):
        sim.kill_at(**{"point": "commit"} | options)


async def test_a_kill_can_be_narrowed_to_one_object_and_occurrence(sim):
    async with sim.open_host([Counter]) as host:
        a, b = host.get(Counter, "a"), host.get(Counter, "b")
        sim.kill_at("commit:before", target=b, occurrence=2)
        assert [await a.add(), await b.add(), await a.add()] == [1, 1, 2]
        with pytest.raises(ObjectResetError, match="killed at commit:before"):
            await b.add()
        assert host.is_resident(a)
        assert await b.add() == 2


@pytest.mark.parametrize("fault", ["kill", "crash"])
@pytest.mark.parametrize("occurrence", [1, 2, 3])
async def test_each_await_in_an_objects_code_is_a_point(sim, occurrence, fault):
    miles = []
    sim.kill_at("await:walk", occurrence=occurrence, fault=fault)
    async with sim.open_host([Walker], env=miles) as host:
        await sim.retry(host.get(Walker, "a").walk)
    assert miles == [*range(occurrence), 0, 1, 2]


@pytest.mark.parametrize(
    ("point", "fault", "total"),
    [
        ("commit:before", "crash", 1),
        ("commit:after", "crash", 2),
        ("commit:after", "torn_power_loss", 2),
        ("commit:after", "power_loss", 1),
        ("commit:synced", "power_loss", 2),
    ],
)
@pytest.mark.parametrize("earlier", [1, *range(COMMITS_PER_CHECKPOINT + 1, COMMITS_PER_CHECKPOINT + 4)])
async def test_a_crash_keeps_what_was_committed_and_a_power_loss_only_what_was_synced(
    sim, point, fault, total, earlier
):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "a")
        for _ in range(earlier):
            await counter.add()
        sim.kill_at(point, fault=fault)
        with pytest.raises(ObjectResetError):
            await counter.add()
        # A commit that comes with a checkpoint has been synced by the time that it returns.
        checkpointed = earlier == COMMITS_PER_CHECKPOINT + 1 and point == "commit:after"
        assert await counter.read() == earlier - 1 + (2 if checkpointed else total)


@pytest.mark.parametrize("fault", ["crash", "power_loss"])
async def test_the_host_and_its_stubs_outlive_a_crash_and_instances_do_not(sim, fault):
    async with sim.open_host([Counter]) as host:
        counter, namespace = host.get(Counter, "a"), host.namespace(Counter)
        for total in range(1, 4):
            assert await counter.add() == total
            getattr(sim, fault)()
            getattr(sim, fault)()
            assert not host.is_resident(counter)
        assert [id.name async for id in namespace.list()] == ["a"]
    assert await add_once(sim) == 4


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("point", ["index:commit:before", "index:commit:after", "commit:before"])
def test_a_crash_can_strike_while_a_host_is_opening(point, seed):
    async def scenario(sim):
        rig = Scheduling(sim)
        async with rig.open():
            await rig.set(60, "ring")
        rig.callbacks = {}
        async with rig.open():
            await sim.advance(100)
        rig.callbacks = {"ring": rig.ring}
        sim.kill_at(point, fault="crash")
        async with rig.open():
            await sim.settle()
        return rig.times

    assert simulate(scenario, seed=seed).result == [100]


@pytest.mark.parametrize("fault", ["crash", "power_loss"])
async def test_a_crash_can_strike_while_a_host_is_closing(sim, fault):
    async with Scheduling(sim).open() as rig:
        await rig.set(60, "ring")
        sim.kill_at("index:commit:after", fault=fault)
    async with rig.open():
        await sim.settle()
    assert rig.times == [60]


@pytest.mark.parametrize("full", [False, True])
async def test_a_failing_disk_fails_writes_until_it_heals(sim, full):
    async with sim.open_host([Counter]) as host:
        counter = host.get(Counter, "a")
        await counter.add()
        with sim.failing_disk(full=full), pytest.raises(StorageFaultError):
            await counter.add(0)
            await counter.add(10)
        assert await sim.retry(counter.add) in (2, 12)


async def test_only_an_open_host_can_be_struck_and_only_one_is_open(sim):
    with pytest.raises(UsageError, match="there is no host"):
        sim.crash()
    async with sim.open_host([Counter]) as host, contextlib.AsyncExitStack() as stack:
        with pytest.raises(HostLockedError):
            await stack.enter_async_context(sim.open_host([Counter]))
        sim.crash()
        assert await host.get(Counter, "a").add() == 1


@pytest.mark.parametrize(("error", "calls"), [(ValueError, range(1, 2)), (ObjectResetError, range(10, 100))])
async def test_retry_repeats_only_resets_and_not_forever(sim, error, calls):
    made = []

    async def call(a, *, fn):
        made.append((a, fn))
        raise error

    with pytest.raises(error):
        await sim.retry(call, 1, fn=2)
    assert len(made) in calls
    assert set(made) == {(1, 2)}
