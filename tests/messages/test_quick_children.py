"""A child's first second, in which the answer to its start is held back for its outcome."""

import contextlib
from datetime import timedelta

import pytest
import trio

from actorhost import TaskOptions
from actorhost.host.messaging import outbox
from actorhost.testing import chaos, simulate
from tests.effort import effort, only_if_thorough
from tests.messages.world import Runner, World


@pytest.fixture(autouse=True, params=[False, True], ids=["with its own job", "at once"])
def each_way_to_begin(request, monkeypatch):
    monkeypatch.setattr(World, "checks_out", request.param)


async def parent(it, seconds, step):
    return await step.run("kid", "child", seconds, on=it.runner())


async def child(it, seconds, step):
    await step.do("work", trio.sleep, seconds)
    return await step.call("end", it.plain().append, "ended")


async def states(world):
    return [run.state for run in await world.tasks("list", definition="child", on="c")]


@only_if_thorough
@pytest.mark.parametrize("seconds", [0, 0.5, 1, 2])
@chaos(prune=False, max_runs=effort(10, thorough=None))
async def test_it_runs_once_whenever_it_ends(sim, seconds):
    async with (world := World(sim)).open(parent, child):
        await world.start("parent", seconds)
        assert await world.leftovers() == 0
        assert (await world.result(), await world.items(), await states(world)) == (1, ["ended"], ["completed"])


@pytest.mark.slow
@chaos(prune=False, max_runs=effort(20, thorough=None))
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


@pytest.mark.parametrize("on_a_cluster", [False, True])
async def test_a_child_of_one_step_takes_three_commits_and_a_call_two(sim, world, on_a_cluster):
    def count():
        return sum(line.endswith("commit:synced") and "index:" not in line for line in sim.trace)

    async def job(it, input, step):
        for kind in ("warm", "child", "call"):
            before = count()
            for number in range(10):
                if kind == "call":
                    await step.call(f"{kind}:{number}", it.runner().append, number)
                else:
                    await step.run(f"{kind}:{number}", "quick", on=it.runner())
            commits[kind] = count() - before

    async def quick(it, input, step):
        await step.do("one", int)

    commits = {}
    async with world.open(job, quick, on_a_cluster=on_a_cluster):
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


@pytest.mark.parametrize("seed", range(2))
def test_a_worker_that_destroys_itself_once_its_run_has_ended_runs_it_once(seed):
    async def scenario(sim):
        async def child(it, input, step):
            async def clean_up():
                await it.tasks.wait(it.tasks.list()[0].run_id)
                it.ctx.destroy()

            it.ctx.wait_until(clean_up)
            return await step.call("charge", it.plain().append, "charged")

        async with (world := World(sim)).open(parent, child):
            await world.start("parent")
            await sim.advance("10 minutes")
            assert (len(await world.items()), (await world.get()).state) == (1, "completed")

    simulate(scenario, seed=seed)


@pytest.mark.parametrize("seed", range(2))
def test_a_worker_that_cancels_its_runs_and_destroys_itself_does_not_get_them_again(seed):
    async def scenario(sim):
        async def child(it, input, step):
            await step.call("charge", it.plain().append, "charged")
            await step.do("work", trio.sleep, 0.5)

        def close(it):
            it.tasks.cancel(it.tasks.list()[0].run_id)
            it.ctx.destroy()

        async with (world := World(sim)).open(parent, child):
            await world.start("parent")
            await sim.advance(0.2)
            await world.within(close, "c")
            assert ((await world.finish()).state, await world.items()) == ("failed", ["charged"])

    simulate(scenario, seed=seed)


@pytest.mark.parametrize("seed", range(2))
def test_a_child_that_is_not_waited_for_and_destroys_its_object_runs_once(seed):
    async def scenario(sim):
        async def job(it, input, step):
            await step.run("warm", "quick", on=it.runner())
            await step.run("kid", "child", on=it.runner(), wait=False)

        async def quick(it, input, step):
            pass

        async def child(it, input, step):
            it.ctx.send(it.plain().append, "goodbye")
            it.ctx.destroy()

        async with (world := World(sim)).open(job, quick, child):
            await world.start("job")
            await world.result()
            assert await world.items() == ["goodbye"]

    simulate(scenario, seed=seed)


@pytest.mark.parametrize("how", ["destroy", "delete", "delete at once"])
async def test_a_child_whose_object_is_reset_and_then_deleted_does_not_start_again(sim, world, how):
    async def child(it, input, step):
        await step.call("charge", it.plain().append, "charged")
        await step.do("work", trio.sleep, 30)

    async with world.open(parent, child) as host:
        await world.start("parent")
        await sim.advance(0.2)
        sim.strike("kill", host.get(Runner, "c"))
        if how != "delete at once":
            await sim.advance(0.2)
        await (
            world.within(lambda it: it.ctx.destroy(), "c") if how == "destroy" else host.delete(host.get(Runner, "c"))
        )
        assert ((await world.finish()).state, await world.items()) == ("failed", ["charged"])


def retry_once(it):
    if not it.ctx.storage.kv.get("retried"):
        it.ctx.storage.kv.put("retried", True)
        it.tasks.retry("r")


@pytest.mark.slow
@pytest.mark.parametrize("deadline", [0.5, 3600])
@chaos(prune=False, max_runs=effort(10, thorough=None), faults=["kill"])
async def test_an_old_cancel_does_not_hit_the_child_of_a_retried_parent(sim, deadline):
    async def child(it, input, step):
        await step.do("work", trio.sleep, 0.8)
        await step.sleep("more", "1 day")
        return 1

    async with (world := World(sim)).open(parent, child):
        await world.start("parent", deadline=timedelta(seconds=deadline))
        await sim.advance(deadline + 0.1)
        if (await world.get()).state == "failed":
            await sim.retry(world.within, retry_once)
            assert await world.result() == 1


async def test_a_fan_out_to_an_object_that_is_down_tries_only_the_first(sim, world):
    async def job(it, input, step):
        async with trio.open_nursery() as nursery:
            for number in range(50):
                nursery.start_soon(lambda n=number: step.run(f"kid:{n}", "quick", on=it.runner()))

    async def quick(it, input, step):
        pass

    world.down.add("c")
    async with world.open(job, quick):
        await world.start("job")
        await sim.advance("1 hour")
        assert (len(world.payloads("message:held")), world.starts.count("c") < 30) == (1, True)
        world.down.clear()
        await sim.advance("2 hours")
        await world.result()
        assert await world.leftovers() == 0


async def test_a_fan_out_does_not_hold_up_its_objects_other_messages(sim, world, monkeypatch):
    monkeypatch.setattr(outbox, "MAX_DELIVERIES", count := outbox.MAX_DELIVERIES // 20)
    monkeypatch.setattr(outbox, "MAX_WAITING_DELIVERIES", outbox.MAX_WAITING_DELIVERIES // 20)

    async def job(it, input, step):
        async with trio.open_nursery() as nursery:
            for number in range(count):
                nursery.start_soon(lambda n=number: step.run(f"kid:{n}", "slow", on=it.runner()))

    async def slow(it, input, step):
        await step.do("work", trio.sleep, 5)

    async def other(it, input, step):
        return await step.call("call", it.plain().append, "x", timeout=0.5)

    async with world.open(job, slow, other):
        await world.start("job")
        await sim.advance(0.1)
        await world.start("other", run_id="o")
        await sim.advance(4)
        assert (run := await world.get("o")).state == "completed", run.error


@pytest.mark.parametrize("how", ["wait", "cancel-running"])
def test_a_run_that_gets_the_number_of_a_removed_one_keeps_its_place(how):
    async def scenario(sim):
        async def job(it, name, step):
            await step.do("note", world.note, name) if name else await step.do("work", trio.sleep, 1)

        async def drive(it):
            first = it.tasks.run("job", None, retain=False)
            if how == "cancel-running":
                await trio.sleep(0.5)
            await it.tasks.wait(first) if how == "wait" else it.tasks.cancel(first.run_id)
            it.tasks.run("job", "x", retain=False)
            it.tasks.run("job", "y", retain=False)

        world = World(sim)
        world.options = TaskOptions(max_concurrent=1)
        async with world.open(job):
            await world.tasks("run", "job", None, retain=False)
            await sim.advance(2)
            await world.within(drive)
            await sim.settle()
        return world.log

    assert [seed for seed in range(8) if simulate(scenario, seed=seed).result != ["x", "y"]] == []
