"""A child's first second, in which the answer to its start is held back for its outcome."""

import contextlib

import pytest
import trio

from actorhost import TaskOptions
from actorhost.testing import chaos
from tests.effort import effort
from tests.messages.world import Runner, World


async def parent(it, seconds, step):
    return await step.run("kid", "child", seconds, on=it.runner())


async def child(it, seconds, step):
    await step.do("work", trio.sleep, seconds)
    return await step.call("end", it.plain().append, "ended")


async def states(world):
    return [run.state for run in await world.tasks("list", definition="child", on="c")]


@pytest.mark.parametrize("seconds", [0, 0.5, 1, 2])
@chaos(max_runs=effort(10, thorough=None))
async def test_it_runs_once_whenever_it_ends(sim, seconds):
    async with (world := World(sim)).open(parent, child):
        await world.start("parent", seconds)
        assert await world.leftovers() == 0
        assert (await world.result(), await world.items(), await states(world)) == (1, ["ended"], ["completed"])


@chaos(max_runs=effort(20, thorough=None))
async def test_it_runs_once_although_nothing_is_kept_of_it(sim):
    async def twice(it, input, step):
        await step.run("warm", "quick", on=it.runner())
        await step.run("kid", "child", 0, on=it.runner())

    async def quick(it, input, step):
        pass

    async with (world := World(sim)).open(twice, quick, child):

        def start_once(it):
            if not it.ctx.storage.kv.get("started"):
                it.ctx.storage.kv.put("started", True)
                it.tasks.run("twice", retain=False)

        await sim.retry(world.within, start_once)
        assert await world.leftovers() == 0
        assert (await world.items(), await states(world)) == (["ended"], [])


async def test_a_child_of_one_step_takes_three_commits_and_a_call_two(sim, world):
    async def job(it, input, step):
        for kind in ("warm", "child", "call"):
            before = host.stats().commits
            for number in range(10):
                if kind == "call":
                    await step.call(f"{kind}:{number}", it.runner().append, number)
                else:
                    await step.run(f"{kind}:{number}", "quick", on=it.runner())
            commits[kind] = host.stats().commits - before

    async def quick(it, input, step):
        await step.do("one", int)

    commits = {}
    async with world.open(job, quick) as host:
        await world.start("job")
        await world.result()
    assert (commits["child"], commits["call"]) == (30, 20)


@pytest.mark.parametrize("how", ["cancel", "delete"])
async def test_it_is_cancelled_at_once_with_its_parent(sim, world, how):
    async with world.open(parent, child) as host:
        await world.start("parent", 0.5)
        await sim.advance(0.2)
        await (world.tasks("cancel", "r") if how == "cancel" else host.delete(host.get(Runner, "a")))
        assert await world.leftovers() == 0
        assert (await states(world), await world.items()) == (["cancelled"], [])


async def test_it_is_cancelled_when_its_parent_is_emptied(sim, world):
    async with world.open(parent, child):
        await world.start("parent", 0.5)
        await sim.advance(0.2)
        await world.within(lambda it: it.ctx.storage.delete_all())
        assert await world.leftovers() == 0
        assert (await states(world), await world.items()) == (["cancelled"], [])


@pytest.mark.parametrize("how", ["cancel", "delete", "destroy", "empty"])
async def test_its_parent_hears_that_it_is_no_more_and_it_does_not_start_again(sim, world, how):
    async with world.open(parent, child) as host:
        await world.start("parent", 0.5)
        await sim.advance(0.2)
        if how == "cancel":
            await world.within(lambda it: it.tasks.cancel(it.tasks.list()[0].run_id), "c")
        elif how == "delete":
            await host.delete(host.get(Runner, "c"))
        else:
            await world.within(lambda it: it.ctx.destroy() if how == "destroy" else it.ctx.storage.delete_all(), "c")
        error = (await world.finish()).error
        assert error.name == ("TaskCancelledError" if how == "cancel" else "RunNotFoundError")
        assert (await world.leftovers(), await world.items()) == (0, [])
        assert await host.namespace(Runner).exists("c") == (how in ("cancel", "empty"))


async def test_a_cancel_that_is_rolled_back_answers_nothing(sim, world):
    def cancel_and_regret(it):
        with contextlib.suppress(KeyError), it.ctx.storage.transaction():
            assert it.tasks.cancel(it.tasks.list()[0].run_id)
            raise KeyError

    async with world.open(parent, child):
        await world.start("parent", 0.5)
        await sim.advance(0.2)
        await world.within(cancel_and_regret, "c")
        assert await world.result() == 1


async def test_it_waits_for_a_slot_and_keeps_its_place(sim, world):
    async def job(it, input, step):
        for number in range(4):
            await step.run(f"kid:{number}", "numbered", number, on=it.runner(), wait=False)
        await step.run("last", "numbered", 4, on=it.runner())

    async def numbered(it, number, step):
        await step.do("work", trio.sleep, 0.4)
        world.note(number)

    world.options = TaskOptions(max_concurrent=1)
    async with world.open(job, numbered):
        await world.start("job")
        await world.result()
        assert world.log == [0, 1, 2, 3, 4]
        assert await world.leftovers() == 0


async def test_a_shutdown_leaves_it_to_the_next_host(sim, world):
    async with world.open(parent, child):
        await world.start("parent", 0.5)
        await sim.advance(0.2)
    async with world.open():
        assert await world.result() == 1
        assert await world.leftovers() == 0
