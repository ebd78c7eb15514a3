"""Attempts that are told to stop: by a park, by cancel(), or by delete_all()."""

import contextlib

import pytest
import trio

from actorhost import FencedError, RunNotFoundError, TaskCancelledError, current_object, current_step
from tests.capabilities.tasks.bench import DAY, HOUR, Worker, put


async def test_a_run_cancelled_before_it_starts_never_starts(sim, bench):
    async with bench.open(lambda input, step: bench.note("began")):
        assert await bench.within(lambda worker: worker.tasks.cancel(worker.tasks.run("job", run_id="r")))
        run = await bench.finish()
    assert (run.state, run.reason, bench.log) == ("cancelled", None, [])


@pytest.mark.parametrize(
    "stuck",
    [
        lambda bench, step: step.sleep("s", HOUR),
        lambda bench, step: step.do("a", bench.work(60)),
        lambda bench, step: step.do("a", bench.work(fails=1)),
        lambda bench, step: trio.sleep(HOUR),
    ],
    ids=["asleep", "in a step", "before a retry", "between steps"],
)
async def test_cancel_settles_a_run_at_once_and_for_good(sim, bench, stuck):
    async def job(input, step):
        await stuck(bench, step)
        bench.note("went on")

    async with bench.open(job):
        await bench.start()
        assert await bench.call("cancel", "r", "superseded") is True
        run = await bench.get()
        assert (run.state, run.reason, run.settled_at) == ("cancelled", "superseded", sim.now())
        assert await bench.call("cancel", "r", "again") is False
        assert await bench.within(lambda worker: worker.ctx.storage.get_alarm()) is None
        sim.power_loss()
        assert await bench.finish() == run
    assert bench.log in ([], ["a"])
    assert bench.failures == []


async def test_both_signals_are_set_before_the_cancellation_arrives(sim, bench):
    async def job(input, step):
        async def listen():
            with trio.CancelScope(shield=True):
                await step.signal.wait()
            bench.note(step.signal.reason)

        async def callback():
            try:
                await trio.sleep_forever()
            finally:
                bench.note(current_step().signal.reason)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(listen)
            await step.do("a", callback)

    async with bench.open(job):
        await bench.start()
        await bench.call("cancel", "r", "why")
        await sim.advance(0)
        assert [(type(reason), str(reason)) for reason in bench.log] == [(TaskCancelledError, "why")] * 2


@pytest.mark.parametrize(
    "then",
    [
        lambda step: "a result",
        lambda step: object(),
        lambda step: 1 / 0,
        lambda step: put("late"),
        lambda step: step.status("late"),
        lambda step: current_object().tasks.run("job"),
    ],
)
async def test_nothing_that_a_deaf_handler_does_after_a_cancel_counts(sim, bench, then):
    async def job(input, step):
        with trio.CancelScope(shield=True):
            await trio.sleep(60)
        return then(step)

    async with bench.open(job):
        await bench.start()
        await bench.call("cancel", "r")
        cancelled = await bench.get()
        await sim.advance(HOUR)
        assert await bench.call("list") == [cancelled]
        assert (cancelled.state, await bench.stored(), bench.failures) == ("cancelled", {}, [])


@pytest.mark.parametrize("retain", [True, False])
@pytest.mark.parametrize("in_a_step", [True, False])
async def test_a_run_can_cancel_itself(sim, bench, in_a_step, retain):
    async def job(input, step):
        cancel = current_object().tasks.cancel
        put("before")
        if in_a_step:
            await step.do("quit", cancel, step.run_id, "mine")
        else:
            cancel(step.run_id, "mine")
        await step.do("never", bench.work())

    async with bench.open(job):
        run = await bench.within(lambda worker: worker.tasks.wait(worker.tasks.run("job", retain=retain)))
        await sim.settle()
        assert (run.reason, await bench.stored(), bench.log) == ("mine", {"before": True}, [])
    assert [event for event in bench.events if event.error] == []


@pytest.mark.parametrize("retain", [True, False])
@pytest.mark.parametrize("at", [1, 30], ids=["in a step", "asleep"])
async def test_a_cancel_that_is_rolled_back_disturbs_neither_the_run_nor_its_waiter(sim, bench, at, retain):
    async def job(input, step):
        await step.do("a", bench.work(10))
        await step.sleep("s", 60)
        return step.attempt

    async def cancel_and_undo(worker):
        await trio.sleep(at)
        with contextlib.suppress(KeyError), worker.ctx.storage.transaction():
            bench.note(worker.tasks.cancel("r"))
            raise KeyError

    async with bench.open(job), trio.open_nursery() as nursery:
        await bench.start(retain=retain)
        nursery.start_soon(bench.within, cancel_and_undo)
        assert (await bench.call("wait", "r")).result == 2
    assert (bench.log, bench.payloads("task:cancelled")) == (["a", True], [])


async def test_one_transaction_can_replace_a_live_run_with_another_of_the_same_id(sim, bench):
    async def job(name, step):
        await step.do("a", trio.sleep, 10)
        return await step.do(name, bench.work())

    def replace(worker):
        with worker.ctx.storage.transaction():
            worker.tasks.cancel("r")
            worker.tasks.delete()
            worker.tasks.run("job", "new", run_id="r")

    async with bench.open(job):
        await bench.start("old")
        await sim.advance(5)
        await bench.within(replace)
        assert (await bench.finish()).result == "new"
    assert bench.timeline == [("new", 15)]


# Parks


@pytest.mark.parametrize("killed", [False, True])
@pytest.mark.parametrize("shield", [False, True])
async def test_a_cleanup_step_around_a_sleep_runs_once_at_the_true_end(sim, bench, shield, killed):
    async def job(input, step):
        try:
            await step.do("a", bench.work())
            await step.sleep("s", DAY)
        finally:
            with trio.CancelScope(shield=shield):
                await step.do("cleanup", bench.work())

    if killed:
        sim.kill_at("step:a:before")
    await bench.result(job)
    assert bench.timeline == [("a", 0), ("cleanup", DAY)]


@pytest.mark.parametrize("swallowed", [Exception, BaseException])
async def test_a_handler_that_catches_everything_still_sleeps(sim, bench, swallowed):
    async def job(input, step):
        with contextlib.suppress(swallowed):
            await step.sleep("s", DAY)
        with contextlib.suppress(swallowed):
            await step.do("a", bench.work())
        return bench.seconds()

    assert await bench.result(job) == DAY
    assert bench.timeline == [("a", DAY)]


async def test_a_parked_attempt_is_signalled_and_can_neither_write_nor_call(sim, bench):
    async def job(input, step):
        try:
            await step.sleep("s", DAY)
        finally:
            if step.signal.aborted:
                with trio.CancelScope(shield=True):
                    await trio.sleep(1)
                    with pytest.raises(FencedError, match="parked"):
                        put("late")
                    with pytest.raises(FencedError, match="parked"):
                        await current_object().ctx.get(Worker, "other").act(0)
                bench.note("fenced")

    await bench.result(job)
    assert bench.timeline == [("fenced", 1)]


# delete_all


@pytest.mark.parametrize("at", [1, 30], ids=["in a step", "asleep"])
async def test_delete_all_ends_a_run_and_its_waiters_and_frees_its_id(sim, bench, at):
    async def job(name, step):
        await step.do("a", bench.work(10))
        await step.sleep("s", 60)
        put(name)

    async def wait():
        with pytest.raises(RunNotFoundError, match="delete_all"):
            await bench.call("wait", "r")

    def start_over(worker):
        worker.ctx.storage.delete_all()
        return worker.tasks.run("job", "new", run_id="r")

    async with bench.open(job), trio.open_nursery() as nursery:
        await bench.start("old")
        nursery.start_soon(wait)
        await sim.advance(at)
        assert (await bench.within(start_over)).accepted
        assert bench.seconds((await bench.finish()).settled_at) == at + 70
        assert await bench.stored() == {"new": True}


async def test_a_step_that_wipes_its_own_object_leaves_no_run_and_no_wake(sim, bench):
    async def job(input, step):
        await step.do("wipe", current_object().ctx.storage.delete_all)
        await step.do("never", bench.work())

    async with bench.open(job):
        await bench.start()
        await sim.advance(DAY)
        assert await bench.call("list") == []
    assert (bench.log, len(bench.payloads("object:started"))) == ([], 2)
    assert [event for event in bench.events if event.error] == []


async def test_several_tasks_can_wait_for_one_signal(sim, bench):
    async def job(input, step):
        async def listen(name):
            with trio.CancelScope(shield=True):
                await step.signal.wait()
            bench.note(name)

        async with trio.open_nursery() as nursery:
            for name in "ab":
                nursery.start_soon(listen, name)

    async with bench.open(job):
        await bench.start()
        assert await bench.call("cancel", "r")
        await sim.advance(0)
    assert sorted(bench.log) == ["a", "b"]
