"""`interruptions`, and the memory breaker: the bounds on a run that keeps being cut off."""

import pytest
import trio

from actorhost import (
    InterruptedStep,
    InvalidInputError,
    Retry,
    TaskInterruptionsExhaustedError,
    TaskMemoryLimitSealed,
    TaskOptions,
)
from tests.capabilities.tasks.bench import FAULTS, HOUR


@pytest.fixture
def job(bench):
    async def job(input, step):
        await step.do("a", bench.work(100), retries=Retry(limit=1))
        return step.attempt, step.interrupted and (step.interrupted.name, step.interrupted.attempt)

    return job


@pytest.mark.parametrize("fault", FAULTS)
async def test_an_interrupted_run_backs_off_and_then_knows_what_was_cut_off(sim, bench, job, fault):
    sim.kill_at("step:a:after", fault=fault)
    async with bench.open(job) as host:
        await bench.start(interruptions=Retry(3, HOUR))
        await sim.advance(200)
        assert not host.is_resident(bench.stub)
        run = await bench.get()
        assert (run.state, run.reason, bench.seconds(run.wake_at)) == ("waiting", "interrupted", 100 + HOUR)
        sim.power_loss()
    async with bench.open():
        assert (await bench.finish()).result == (2, ("a", 1))
    assert bench.times("a") == [0, 100 + HOUR]
    assert [(lost["attempt"], lost["step"]) for lost in bench.payloads("task:attempt:interrupted")] == [(1, "a")]


@pytest.mark.parametrize(
    ("policy", "kills", "times", "state"),
    [
        (None, 6, [0, 100, 200, 300, 400, 500, 600], "completed"),
        (Retry(3, 0), 2, [0, 100, 200], "completed"),
        (Retry(3, 0), 3, [0, 100, 200], "failed"),
        (Retry(3, 10), 2, [0, 110, 230], "completed"),
        (Retry(3, 10, "constant"), 3, [0, 110, 220], "failed"),
        (Retry(1), 0, [0], "completed"),
        (Retry(1), 1, [0], "failed"),
    ],
)
async def test_the_limit_counts_attempts_with_the_first(sim, bench, job, policy, kills, times, state):
    for occurrence in range(1, kills + 1):
        sim.kill_at("step:a:after", occurrence=occurrence)
    run = await bench.outcome(job, interruptions=policy)
    assert (run.state, bench.times("a")) == (state, times)
    assert bench.told == [("r", TaskInterruptionsExhaustedError)] * (state == "failed")
    assert bool(bench.payloads("task:waiting")) == bool(policy and policy.delay)


async def test_unset_fields_take_the_defaults_of_the_day_the_run_was_accepted(sim, bench, job):
    bench.options = TaskOptions(retries=Retry(2, 7))
    async with bench.open(job, drain=0):
        await bench.start(interruptions=Retry())
    bench.options = TaskOptions(retries=Retry(9, 500))
    sim.kill_at("step:a:after")
    sim.kill_at("step:a:after", occurrence=2)
    async with bench.open():
        assert (await bench.finish()).error.name == "TaskInterruptionsExhaustedError"
    assert bench.times("a") == [0, 0, 107]


@pytest.mark.parametrize(
    ("between", "state"),
    [
        (lambda step, bench: step.sleep("s", 1), "completed"),
        (lambda step, bench: step.do("flaky", bench.work(fails=1)), "completed"),
        (lambda step, bench: step.do("sound", bench.work()), "failed"),
    ],
)
async def test_a_park_starts_the_count_again_and_a_finished_step_does_not(sim, bench, between, state):
    async def job(input, step):
        await step.do("a", bench.work(100))
        await between(step, bench)
        await step.do("b", bench.work(100))

    sim.kill_at("step:a:after")
    sim.kill_at("step:b:after")
    assert (await bench.outcome(job, interruptions=Retry(2))).state == state


async def test_waking_from_a_sleep_raises_the_attempt_and_is_no_interruption(sim, bench):
    async def job(input, step):
        bench.note((step.attempt, step.interrupted))
        for index in range(3):
            await step.sleep(f"s{index}", 60)

    await bench.result(job, interruptions=Retry(1))
    assert bench.log == [(1, None), (2, None), (3, None), (4, None)]


async def test_a_retry_waits_for_its_running_sibling_and_is_no_interruption(sim, bench):
    async def job(input, step):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(step.do, "slow", bench.work(10))
            await step.do("flaky", bench.work(fails=1), retries=Retry(delay=60))
        return step.attempt, step.interrupted

    assert await bench.result(job, interruptions=Retry(1)) == (2, None)
    assert (bench.times("slow"), bench.times("flaky")) == ([0], [0, 60])
    assert [waiting["reason"] for waiting in bench.payloads("task:waiting")] == ["retry"]


@pytest.mark.parametrize("how", ["close", "cancel", "evict", "failing disk", "full disk"])
async def test_clean_stops_and_storage_faults_spend_no_interruptions(sim, bench, job, how):
    with trio.CancelScope() as scope:
        async with bench.open(job) as host:
            await bench.start(interruptions=Retry(1, HOUR))
            if how == "cancel":
                scope.cancel()
            elif how == "evict":
                await host.evict(bench.stub)
                await sim.settle()
            elif "disk" in how:
                with sim.failing_disk(full=how == "full disk"):
                    await sim.advance(200)
                await sim.settle()
    async with bench.open():
        run = await bench.finish()
    assert (run.state, bench.failures) == ("completed", [])
    assert bench.seconds(run.settled_at) < HOUR


async def test_a_clean_stop_does_not_excuse_the_kill_after_it(sim, bench, job):
    async with bench.open(job) as host:
        await bench.start(interruptions=Retry(1))
        await host.evict(bench.stub)
        await sim.advance(50)
        await bench.kill()
        assert (await bench.finish()).error.name == "TaskInterruptionsExhaustedError"
    assert bench.log == ["a", "a"]


async def test_a_run_that_backs_off_can_be_cancelled_and_is_not_woken_by_an_event(sim, bench, job):
    async with bench.open(job):
        await bench.start(interruptions=Retry(3, HOUR))
        await bench.kill()
        await bench.send("anything")
        assert (await bench.get()).reason == "interrupted"
        assert await bench.call("cancel", "r", "enough")
        await sim.advance(2 * HOUR)
        assert (await bench.get()).reason == "enough"
    assert (bench.log, bench.failures) == (["a"], [])


@pytest.mark.parametrize("policy", [3, {"limit": 3}, True])
async def test_interruptions_must_be_a_retry(sim, bench, job, policy):
    async with bench.open(job):
        with pytest.raises(InvalidInputError, match=r"Retry\(limit="):
            await bench.start(interruptions=policy)
        assert await bench.get() is None


# Memory


@pytest.mark.parametrize("where", ["handler", "step", "branch"])
async def test_the_third_memory_error_in_a_row_seals_a_run_even_across_restarts(sim, bench, where):
    async def greedy():
        bench.note("greedy")
        raise MemoryError

    async def job(input, step):
        if where == "branch":
            async with trio.open_nursery() as nursery:
                nursery.start_soon(greedy)
        await (greedy() if where == "handler" else step.do("a", greedy, retries=Retry(limit=9)))

    async with bench.open(job):
        await bench.start(interruptions=Retry(1))
        await sim.advance(40)
        sim.crash()
        assert (await bench.finish()).error.name == "TaskMemoryLimitSealed"
    assert (bench.times("greedy"), bench.told) == ([0, 30, 90], [("r", TaskMemoryLimitSealed)])


async def test_a_finished_step_clears_the_memory_errors_before_it(sim, bench):
    def greedy(name):
        bench.note(name)
        if bench.log.count(name) < 3:
            raise MemoryError

    async def job(input, step):
        for name in "ab":
            await step.do(name, greedy, name, retries=Retry(limit=1))
        return step.interrupted == InterruptedStep("b", 2)

    assert await bench.result(job)
