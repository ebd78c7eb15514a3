"""A run with a long journal keeps its handler in memory when it parks, and is otherwise like any other."""

import asyncio
from datetime import timedelta

import pytest
import trio

from actorhost import ObjectResetError, Retry, TaskOptions, aio
from tests.capabilities.tasks.bench import DAY, FAULTS, put, race, under_each_fault

LONG = 50


@pytest.fixture(autouse=True)
def from_the_first_park(request, monkeypatch):
    if "from_its_fifth" not in request.node.name:
        monkeypatch.setattr("actorhost.capabilities.tasks.rules.runs.PAUSED_FROM_ATTEMPT", 1)


def long_run(bench, rest):
    async def job(_, step):
        bench.note("started")
        for i in range(LONG):
            await step.sleep(f"filler {i}", 0)
        return await rest(step)

    return job


async def sleep(step, i):
    await step.sleep(f"wait {i}", 60)


async def event(step, i):
    await step.wait_for_event(f"wait {i}", "tick")


async def branches(step, i):
    await race(sleep=lambda: step.sleep(f"sleep {i}", DAY), event=lambda: event(step, i))


async def child(step, i):
    await step.run(f"wait {i}", "child")


@pytest.mark.parametrize(("steps", "starts"), [(LONG, 5), (1, 21)])
async def test_a_long_run_is_paused_from_its_fifth_attempt(sim, bench, steps, starts):
    async def job(_, step):
        bench.note("started")
        for i in range(steps + 20):
            await step.sleep(str(i), 0 if i < steps else 1)

    await bench.result(job)
    assert bench.log == ["started"] * starts


@pytest.mark.parametrize("wait", [sleep, event, branches, child])
async def test_it_is_not_replayed_while_its_object_stays_in_memory(sim, bench, wait):
    async def rest(step):
        for i in range(5):
            await wait(step, i)
            bench.note(("woke", step.attempt))

    bench.definitions["child"] = lambda _, step: step.sleep("nap", 60)
    async with bench.open(long_run(bench, rest), hibernate_after="1 day"):
        await bench.start()
        for _ in range(5):
            await sim.advance(30)
            assert (await bench.get()).state == "waiting"
            await sim.advance(30)
            if wait in (event, branches):
                await bench.send("tick")
        assert (await bench.finish()).state == "completed"
    assert bench.timeline == [("started", 0), *((("woke", i + 2), 60 * (i + 1)) for i in range(5))]


@pytest.mark.parametrize("wait", [sleep, event])
async def test_nor_is_asyncio_code(sim, bench, wait):
    async def rest(step):
        for i in range(3):
            await wait(step, i)
            await asyncio.sleep(0)

    job = long_run(bench, lambda step: aio.run_in_asyncio(rest, step))
    async with bench.open(job, hibernate_after="1 day"):
        await bench.start()
        for _ in range(3):
            assert (await bench.get()).state == "waiting"
            await (sim.advance(60) if wait is sleep else bench.send("tick"))
        assert (await bench.finish()).state == "completed"
    assert bench.log == ["started"]


async def test_its_object_still_hibernates_and_then_it_is_fenced_and_replayed(sim, bench):
    async def rest(step):
        try:
            await step.sleep("nap", 60)
        except trio.Cancelled:
            with pytest.raises(ObjectResetError):
                put("late")
            bench.note(("cancelled", step.signal.aborted))
            raise

    async with bench.open(long_run(bench, rest), hibernate_after=10):
        await bench.start()
        assert (await bench.finish()).state == "completed"
    assert bench.timeline == [("started", 0), (("cancelled", True), pytest.approx(10)), ("started", 60)]


@pytest.mark.parametrize(("first", "winner"), [("event", "event"), ("time", "time")])
async def test_it_takes_no_slot_and_the_wait_that_ended_first_meanwhile_wins_a_race(sim, bench, first, winner):
    async def rest(step):
        return (await race(time=lambda: sleep(step, 0), event=lambda: event(step, 1)))[0]

    bench.options = TaskOptions(max_concurrent=1)
    bench.definitions["hog"] = lambda _, step: step.do("hog", bench.work(takes=100))
    async with bench.open(long_run(bench, rest)):
        await bench.start()
        await bench.start(definition="hog", run_id="hog")
        await sim.advance(30 if first == "event" else 90)
        await bench.send("tick")
        assert (await bench.finish()).result == winner
    assert bench.timeline == [("started", 0), ("hog", 0)]


@pytest.mark.parametrize(("ending", "state"), [("cancel", "cancelled"), ("deadline", "failed")])
@pytest.mark.parametrize("compensates", [False, True])
async def test_a_cancel_or_a_deadline_ends_it(sim, bench, ending, state, compensates):
    async def rest(step):
        if compensates:
            step.compensate("undo", bench.work())
        try:
            await step.sleep("nap", DAY)
        finally:
            bench.note("left")
        bench.note("went on")

    async with bench.open(long_run(bench, rest), hibernate_after="2 days"):
        await bench.start(deadline=timedelta(seconds=60) if ending == "deadline" else None)
        await sim.advance(60)
        if ending == "cancel":
            await bench.call("cancel", "r")
        assert (await bench.finish()).state == state
        assert bench.times("left")[0] == 60 and "went on" not in bench.log
        assert bench.log.count("undo") == compensates


async def test_a_timeout_of_its_own_starts_afresh_at_each_attempt(sim, bench):
    async def rest(step):
        with trio.fail_after(100):
            for i in range(3):
                await sleep(step, i)

    async with bench.open(long_run(bench, rest), hibernate_after="1 day"):
        await bench.start()
        assert (await bench.finish()).state == "completed"


async def test_other_code_cannot_move_it_while_it_is_parked(sim, bench):
    scopes = []

    async def rest(step):
        with trio.CancelScope() as scope:
            scopes.append(scope)
            await sleep(step, 0)
        await step.do("after", bench.work())

    async with bench.open(long_run(bench, rest), hibernate_after="1 day"):
        await bench.start()
        scopes[0].cancel()
        assert (await bench.finish()).state == "completed"
    assert bench.times("after") == [60]


async def test_an_interruption_is_shown_to_one_attempt_and_a_retry_waits_its_time(sim, bench):
    async def rest(step):
        await step.do("slow", bench.work(takes=5))
        seen = [step.interrupted.name if step.interrupted else None]
        await step.do("flaky", bench.work(fails=1), retries=Retry(delay=60))
        return [*seen, step.interrupted]

    async with bench.open(long_run(bench, rest), hibernate_after="1 day"):
        await bench.start()
        await bench.kill()
        assert (await bench.finish()).result == ["slow", None]
    assert bench.times("flaky") == [5, 65]


async def test_a_lock_that_it_holds_cannot_keep_its_slot_from_it_for_ever(sim, bench):
    lock = trio.Lock()

    async def rest(step):
        async with lock:
            await step.do("flaky", bench.work(fails=1), retries=Retry(delay=60))

    async def hog(_, step):
        async with lock:
            await step.do("hog", bench.work())

    bench.options, bench.definitions["hog"] = TaskOptions(max_concurrent=2), hog
    async with bench.open(long_run(bench, rest)):
        await bench.start()
        for run_id in "ab":
            await bench.start(definition="hog", run_id=run_id)
        await sim.advance(DAY)
        assert [(await bench.get(run_id)).state for run_id in "rab"] == ["completed"] * 3


async def test_nor_can_it_keep_the_call_that_would_send_its_event_waiting_for_ever(sim, bench):
    lock = trio.Lock()

    async def rest(step):
        async with lock:
            await event(step, 0)

    async def send(worker):
        async with lock:
            worker.tasks.send_event("r", "tick")

    async with bench.open(long_run(bench, rest)):
        await bench.start()
        with trio.fail_after(DAY):
            await bench.within(send)
        assert (await bench.finish()).state == "completed"


async def test_an_object_keeps_only_so_many(sim, bench, monkeypatch):
    monkeypatch.setattr("actorhost.capabilities.tasks.engine.live.MOST_PAUSED", 2)
    async with bench.open(long_run(bench, lambda step: sleep(step, 0)), hibernate_after="1 day"):
        for run_id in "abc":
            await bench.start(run_id=run_id)
        assert [(await bench.finish(run_id)).state for run_id in "abc"] == ["completed"] * 3
    assert bench.times("started") == [0, 0, 0, 60]


@pytest.mark.parametrize("fault", FAULTS)
def test_no_fault_loses_a_wake_or_an_event(fault, monkeypatch):
    monkeypatch.setattr("actorhost.capabilities.tasks.rules.runs.PAUSED_FROM_STEPS", 0)

    async def scenario(bench):
        async def job(_, step):
            await step.sleep("nap", 1)
            return await step.wait_for_event("hear", "word")

        async with bench.open(job):
            await bench.start()
            await bench.sim.advance(2)
            await bench.send("word", "hello", id="1")
            return (await bench.finish()).result

    assert set(under_each_fault(scenario, fault, ["commit:after"])) == {"hello"}


@pytest.mark.parametrize("rounds", range(4))
@pytest.mark.parametrize("in_asyncio", [False, True])
async def test_an_event_that_comes_just_as_it_pauses_wakes_it(sim, bench, in_asyncio, rounds):
    async def rest(step):
        for i in range(10):
            ready.send_nowait(None)
            await event(step, i)
        return "done"

    async def send_each(it):
        for _ in range(10):
            await wanted.receive()
            for _ in range(rounds):
                await trio.lowlevel.checkpoint()
            it.tasks.send_event("r", "tick")

    ready, wanted = trio.open_memory_channel(10)
    async with bench.open(long_run(bench, (lambda step: aio.run_in_asyncio(rest, step)) if in_asyncio else rest)):
        await bench.start()
        with trio.fail_after(60):
            await bench.within(send_each)
        assert (await bench.finish()).result == "done"
