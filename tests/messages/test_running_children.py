"""A child's first attempt has no job of its own. One job stands for all, and stays a second if they keep coming."""

import contextlib
from datetime import timedelta

import pytest
import trio

from actorhost import Agent, TaskOptions, task
from actorhost.ops.local.directory import Directory
from actorhost.ops.views.work import add_work
from actorhost.testing import chaos
from tests.cli.looking.shop import data
from tests.effort import effort
from tests.messages.world import Runner, World


async def rouse(it, step):
    """The first child of an activation waits for the wake index, and so has a job of its own."""
    await step.run("rouse", "nothing", on=it.runner())


async def nothing(it, input, step):
    pass


async def launch(it, durations, step):
    """Nothing but the children's own object would wake them."""
    await rouse(it, step)
    for number, seconds in enumerate(durations):
        await step.run(f"kid:{number}", "child", seconds, on=it.runner(), wait=False)


async def series(it, count, step):
    await rouse(it, step)
    for number in range(count):
        await step.run(f"kid:{number}", "child", 0, on=it.runner())


async def child(it, seconds, step):
    await step.do("work", trio.sleep, seconds)
    it.env.note(step.run_id)


async def parked(it, input, step):
    await step.wait_for_event("wait", "never")


def wake_of_children(world):
    return world.within(lambda it: it.ctx.storage.get_alarm(), "c")


def cancel_all(it):
    return [it.tasks.cancel(run.run_id) for run in it.tasks.list(status="running")]


@pytest.mark.parametrize("others", [0, 101])
@pytest.mark.parametrize("how", ["kill", "evict"])
async def test_it_goes_on_however_often_its_object_ends_and_however_many_runs_that_has(sim, world, how, others):
    async with world.open(launch, nothing, child, parked) as host:
        await world.within(lambda it: [it.tasks.run("parked") for _ in range(others)], "c")
        await host.evict(stub := host.get(Runner, "c"))
        for number in range(3):
            await world.start("launch", [20], run_id=str(number))
            await sim.advance(10)
            await getattr(host, how)(stub)
            await sim.advance(60)
            assert len(set(world.log)) == number + 1


@pytest.mark.parametrize("on_a_cluster", [False, True])
@chaos(prune=False, max_runs=effort(15, thorough=None))
async def test_none_is_lost_whenever_they_begin_and_end(sim, on_a_cluster):
    async with (world := World(sim)).open(launch, nothing, child, on_a_cluster=on_a_cluster):
        await world.start("launch", [0, 0.5, 0, 3])
        await sim.settle()
        assert len(set(world.log)) == 4
        assert (await world.leftovers(), await sim.retry(wake_of_children, world)) == (0, None)


async def test_a_lone_child_leaves_no_wake_behind(sim, world):
    async with world.open(series, nothing, child):
        await world.start("series", 1)
        await sim.advance(0.1)
        assert (len(world.log), await wake_of_children(world)) == (1, None)


async def test_a_series_leaves_none_after_a_second(sim, world):
    async with world.open(series, nothing, child):
        await world.start("series", 5)
        await sim.advance(1.1)
        assert (len(world.log), await wake_of_children(world)) == (5, None)


async def test_an_object_that_is_evicted_just_after_a_series_is_not_woken_for_it(sim, world):
    async with world.open(series, nothing, child) as host:
        await world.start("series", 5)
        await sim.advance(0.1)
        await host.evict(host.get(Runner, "c"))
        await sim.advance(0.5)
        assert (len(world.log), world.starts.count("c")) == (5, 1)


async def test_children_that_are_cancelled_in_a_transaction_leave_no_wake_behind(sim, world):
    def cancel(it):
        with it.ctx.storage.transaction():
            return cancel_all(it)

    async with world.open(launch, nothing, child):
        await world.start("launch", [60, 60])
        await sim.advance(2)
        assert await world.within(cancel, "c") == [True, True]
        await sim.advance(1.1)
        assert (world.log, await wake_of_children(world)) == ([], None)


async def test_one_whose_cancel_is_rolled_back_is_still_woken(sim, world):
    def cancel_and_regret(it):
        with contextlib.suppress(KeyError), it.ctx.storage.transaction():
            assert cancel_all(it) == [True]
            raise KeyError

    async with world.open(launch, nothing, child) as host:
        await world.start("launch", [60])
        await sim.advance(10)
        await world.within(cancel_and_regret, "c")
        await world.start("launch", [0], run_id="second")
        await sim.advance(10)
        await host.kill(host.get(Runner, "c"))
        await sim.settle()
        assert len(world.log) == 2


async def test_one_that_begins_after_its_object_was_emptied_is_woken(sim, world):
    async with world.open(launch, nothing, child) as host:
        await world.start("launch", [60])
        await sim.advance(1)
        await world.within(lambda it: it.ctx.storage.delete_all(), "c")
        await world.start("launch", [60], run_id="second")
        await sim.advance(10)
        await host.kill(host.get(Runner, "c"))
        await sim.settle()
        assert len(world.log) == 1


async def test_no_more_run_at_once_than_an_object_may_have_jobs(sim, world, monkeypatch):
    monkeypatch.setattr("actorhost.lifecycle.lifecycle.MAX_RUNNING_JOBS", 3)
    async with world.open(launch, nothing, child):
        await world.start("launch", [10, 30, 30, 10, 5])
        await sim.settle()
        assert [seconds for _, seconds in world.timeline] == [10, 20, 25, 30, 30]


async def test_after_a_crash_it_goes_ahead_of_a_run_that_has_come_due_since(sim, world):
    async def sleeper(it, input, step):
        await step.sleep("nap", 10)
        world.note("sleeper")

    world.options = TaskOptions(max_concurrent=1)
    async with world.open(launch, nothing, child, sleeper):
        await world.start("sleeper", on="c")
        await world.start("launch", [30])
        await sim.advance(7)
        sim.crash()
        sim.set_clock(sim.now() + timedelta(seconds=20))
        await sim.settle()
        assert [entry[:6] for entry in world.log] == ["child_", "sleepe"]


async def test_a_shutdown_lets_its_step_finish(sim, world):
    async with world.open(launch, nothing, child):
        await world.start("launch", [3])
        await sim.advance(1)
    assert len(world.log) == 1


async def test_an_operator_sees_it_and_finds_nothing_wrong(sim, world):
    async with world.open(launch, nothing, child):
        await world.start("launch", [60])
        await sim.advance(10)
        id = await world.within(lambda it: it.ctx.id, "c")
        add_work(Directory(sim.directory), [view := {"namespace": id.namespace, "id": id.hex, "name": "c"}], [])
        assert [(work["what"], work["run_id"][:6]) for work in view["work"]] == [("in step 'work'", "child_")]
        assert data("check", sim.directory)["problems"] == []


async def test_its_parent_hears_even_if_its_failure_cannot_be_examined(sim, world):
    class SlipperyError(Exception):
        @property
        def __context__(self):
            raise KeyError("no context")

    async def child(it, input, step):
        raise SlipperyError

    async with world.open(series, nothing, child):
        await world.start("series", 1)
        await sim.advance(0.5)
        assert (await world.get()).error.name == "KeyError"
        [failed] = world.payloads("job:failed")
        assert failed in world.payloads("job:started")
        await sim.advance(1)
        assert await wake_of_children(world) is None


class Named(Agent):
    async def begin(self, name):
        return (await self.tasks.wait(self.tasks.run(self.parent, name.encode(errors="surrogatepass")))).result

    @task("parent")
    async def parent(self, name, step):
        return await step.run("kid", Named.nap, on=self.ctx.get(Named, name.decode(errors="surrogatepass")))

    @task("nap")
    async def nap(self, input, step):
        await step.sleep("nap", 60)
        return ascii(self.ctx.id.name)


@pytest.mark.parametrize("name", ["é\U0001f600", "half \ud800", '"\\\0'])
async def test_a_parent_and_its_child_may_have_any_names(sim, name):
    async with sim.open_host([Named]) as host:
        assert await host.get(Named, f"parent {name}").begin(name) == ascii(name)
