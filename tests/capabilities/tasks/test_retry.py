"""`tasks.retry` and `tasks.steps`."""

import contextlib
from datetime import timedelta
from functools import partial

import pytest
import trio

from actorhost import (
    ErrorInfo,
    InterruptedStep,
    Retry,
    RunNotFoundError,
    RunNotRetryableError,
    StepFailedError,
    TaskOptions,
)
from tests.capabilities.tasks.bench import DAY, HOUR, under_each_fault


@pytest.fixture(autouse=True)
def one_try_for_each_step(bench):
    bench.options = TaskOptions(retries=Retry(limit=1))


async def retried(bench, **options):
    assert (await bench.finish()).state == "failed"
    receipt = await bench.call("retry", "r", **options)
    assert (receipt.run_id, receipt.accepted, receipt.state) == ("r", True, "pending")
    return await bench.finish()


async def test_a_retry_gives_the_failed_step_its_attempts_afresh_and_replays_the_rest(sim, bench):
    async def job(input, step):
        await step.do("charge", bench.work())
        await step.sleep("s", HOUR)
        bench.note(step.idempotency_key("ship"))
        return await step.do("ship", bench.work(fails=5), retries=Retry(limit=2))

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).state == "failed"
        assert (await retried(bench)).result == "ship"
    assert (bench.times("charge"), bench.times("ship")) == ([0], [HOUR + n for n in (0, 1, 1, 2, 2, 3)])
    assert (len(set(bench.log)), bench.told) == (3, [("r", ConnectionError)] * 2)


async def test_only_a_failed_run_can_be_retried(sim, bench):
    async with bench.open(lambda input, step: step.do("a", bench.work(1, fails=1))):
        for run_id in ("r", "cancelled"):
            await bench.start(run_id=run_id)
            await bench.call("cancel", "cancelled")
            await sim.settle()
        with pytest.raises(RunNotRetryableError, match="is pending"):
            await bench.within(lambda worker: (worker.tasks.retry("r"), worker.tasks.retry("r")))
        await sim.settle()
        for run_id, state in (("r", "completed"), ("cancelled", "cancelled")):
            with pytest.raises(RunNotRetryableError, match=f"is {state}"):
                await bench.call("retry", run_id)
        with pytest.raises(RunNotFoundError):
            await bench.call("retry", "nobody")


# Each of these is given a `ship` that fails once, and another step.


async def in_except(step, ship, other):
    try:
        await ship()
    except StepFailedError:
        await other()
        raise


async def in_finally(step, ship, other):
    try:
        await ship()
    finally:
        await other()


async def after_a_park(step, ship, other):
    try:
        await ship()
    except StepFailedError as error:
        await other()
        await step.sleep("s", 60)
        raise LookupError from error


async def after_except(step, ship, other):
    with contextlib.suppress(StepFailedError):
        return await ship()
    await other()
    raise LookupError


async def killed_mid_turn(step, ship, other):
    with contextlib.suppress(StepFailedError):
        return await ship()
    with trio.move_on_after(0.5):
        await other()
    raise LookupError


async def in_a_branch(step, ship, other):
    try:
        await ship()
    except StepFailedError:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(other)
        raise


async def after_an_error_of_its_own(step, ship, other):
    try:
        raise ExceptionGroup("", [LookupError(), OSError()])
    except* LookupError:
        await other()
        raise


async def after_its_own_timeout(step, ship, other):
    try:
        with trio.fail_after(0.5):
            await ship()
    finally:
        await other()


@pytest.mark.parametrize(
    "shape",
    [
        in_except,
        in_finally,
        after_a_park,
        after_except,
        killed_mid_turn,
        in_a_branch,
        after_an_error_of_its_own,
        after_its_own_timeout,
    ],
)
async def test_a_run_that_has_refunded_cannot_be_retried(sim, bench, shape):
    def job(input, step):
        return shape(step, partial(step.do, "ship", bench.work(1, fails=1)), partial(step.do, "refund", bench.work(1)))

    async with bench.open(job):
        await bench.start()
        failed = await bench.finish()
        with pytest.raises(RunNotRetryableError, match="'refund'"):
            await bench.call("retry", "r")
        assert await bench.finish() == failed


@pytest.mark.parametrize("shape", [in_except, after_except, in_a_branch])
async def test_a_failed_refund_is_retried_and_what_it_refunds_is_not(sim, bench, shape):
    def job(input, step):
        return shape(step, *(partial(step.do, name, bench.work(fails=1)) for name in ("ship", "refund")))

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).state == "failed"
        with pytest.raises(RunNotRetryableError, match="'refund'"):
            await bench.call("retry", "r")
    assert bench.log == ["ship", "refund", "refund"]


@pytest.mark.parametrize("wrapped", [False, True])
async def test_a_failure_that_the_handler_tolerated_stays_as_it_was(sim, bench, wrapped):
    async def job(input, step):
        try:
            await step.do("optional", bench.work(fails=1))
        except StepFailedError:
            await step.do("fallback", bench.work())
        try:
            return await step.do("ship", bench.work(fails=1))
        except StepFailedError as error:
            raise LookupError if wrapped else error from None

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).result == "ship"
    assert bench.log == ["optional", "fallback", "ship", "ship"]


async def test_parallel_failures_and_the_siblings_that_they_stopped_all_run_again(sim, bench):
    async def job(input, step):
        async def collect(name):
            try:
                await step.do(name, bench.work(5, fails=1))
            except StepFailedError as error:
                errors.append(error)

        errors = []
        async with trio.open_nursery() as outer:
            outer.start_soon(step.do, "done", bench.work(1))
            outer.start_soon(step.do, "slow", bench.work(100))
            async with trio.open_nursery() as inner:
                inner.start_soon(collect, "a")
                inner.start_soon(collect, "b")
            if errors:
                raise ExceptionGroup("", errors)

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).state == "completed"
    assert sorted(bench.log) == ["a", "a", "b", "b", "done", "slow", "slow"]


async def test_a_step_that_was_claimed_but_never_begun_is_not_in_doubt(sim, bench):
    async def job(input, step):
        async def sibling():
            await failed.wait()
            claiming.set()
            await step.do("mail", bench.work(), at_most_once=True)

        failed, claiming = trio.Event(), trio.Event()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(sibling)
            try:
                await step.do("ship", bench.work(fails=1))
            finally:
                failed.set()
                await claiming.wait()

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).state == "completed"
    assert bench.log == ["ship", "ship", "mail"]


@pytest.mark.parametrize("how", ["killed", "unstorable result", "the handler's timeout"])
async def test_an_at_most_once_step_that_may_have_worked_is_not_retried(sim, bench, how):
    async def mail():
        await trio.sleep(10)
        return object()

    async def job(input, step):
        with trio.fail_after(5 if "timeout" in how else HOUR):
            await step.do("mail", mail, at_most_once=True)

    if how == "killed":
        sim.kill_at("step:mail:after")
    async with bench.open(job):
        await bench.start()
        with pytest.raises(RunNotRetryableError, match="at most once"):
            await retried(bench)


async def test_steps_that_the_handlers_own_timeout_cut_off_get_another_go(sim, bench):
    async def job(input, step):
        with trio.fail_after(10):
            async with trio.open_nursery() as nursery:
                for name in "ab":
                    nursery.start_soon(step.do, name, bench.work(100 if step.attempt == 1 else 1))

    async with bench.open(job):
        await bench.start()
        assert (await retried(bench)).state == "completed"
    assert sorted(bench.log) == ["a", "a", "b", "b"]


async def wants_a_number(input: int, step):
    return input


@pytest.mark.parametrize(
    ("broken", "name"),
    [
        ({}, "MissingTaskDefinitionError"),
        ({"job": wants_a_number}, "TaskSerializationError"),
        ({"job": lambda input, step: step.sleep("a", 1)}, "TaskReplayDivergedError"),
    ],
)
async def test_a_run_that_a_bad_deploy_failed_resumes_when_its_code_is_back(sim, bench, broken, name):
    async def job(input, step):
        with contextlib.suppress(StepFailedError):
            await step.do("a", bench.work(fails=1))
        await step.sleep("s", 60)
        return input

    async with bench.open(job):
        await bench.start("text")
    bench.definitions = broken
    async with bench.open():
        assert (await retried(bench)).error.name == name
    async with bench.open(job):
        assert (await retried(bench)).result == "text"
    assert (bench.log, [error.__name__ for _, error in bench.told]) == (["a"], [name] * 2)


@pytest.mark.parametrize(
    ("fails", "first", "second", "ends"),
    [(0, 60, None, ("completed", DAY)), (0, 60, 100, ("failed", 160)), (1, 60, None, ("failed", 60))],
)
async def test_a_retry_drops_a_deadline_only_if_it_has_passed(sim, bench, fails, first, second, ends):
    async def job(input, step):
        await step.do("a", bench.work(fails=fails))
        await step.sleep("s", DAY)

    async with bench.open(job):
        await bench.start(deadline=timedelta(seconds=first))
        run = await retried(bench, deadline=second and timedelta(seconds=second))
    assert (run.state, bench.seconds(run.settled_at)) == ends


async def test_a_retry_restores_a_runs_interruptions_and_shows_what_was_cut_off(sim, bench):
    async def job(input, step):
        bench.note(step.interrupted)
        await step.do("a", trio.sleep, 100)

    for occurrence in (1, 2, 3):
        sim.kill_at("step:a:after", occurrence=occurrence)
    async with bench.open(job):
        await bench.start(interruptions=Retry(2))
        assert (await retried(bench)).state == "completed"
    assert bench.log == [None, *(InterruptedStep("a", attempt) for attempt in (1, 2, 3))]


async def test_a_wait_that_timed_out_waits_afresh(sim, bench):
    async with bench.open(lambda input, step: step.wait_for_event("e", "a", timeout=60)):
        await bench.start()
        await sim.advance(100)
        assert bench.seconds((await retried(bench)).wake_at) == 160
        await bench.send("a", "hello")
        assert (await bench.get()).result == "hello"


@pytest.mark.parametrize("fault", ["kill", "power_loss"])
def test_no_fault_loses_a_retry(fault):
    async def scenario(bench):
        def ship():
            return 1 / (bench.seconds() >= HOUR)

        async with bench.open(lambda input, step: step.do("ship", ship, retries=Retry(limit=1))):
            await bench.start()
            await bench.sim.advance(HOUR)
            with contextlib.suppress(RunNotRetryableError):  # The first call got through, and its answer did not.
                await bench.sim.retry(bench.call, "retry", "r")
            return (await bench.finish()).state

    assert set(under_each_fault(scenario, fault)) == {"completed"}


async def test_steps_shows_each_steps_state_attempts_times_and_last_error(sim, bench):
    async def job(input, step):
        await step.do("flaky", bench.work(1, fails=1), retries=Retry(2, 3))
        with contextlib.suppress(StepFailedError):
            await step.transaction("broken", lambda: 1 / 0)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(partial(step.wait_for_event, "event", "a", timeout=DAY))
            await step.sleep("nap", 1)
            await step.do("slow", bench.work(100))

    def row(step):
        times = (when and bench.seconds(when) for when in (step.started_at, step.finished_at, step.wake_at))
        return step.kind, step.state, step.attempts, *times, step.error

    async with bench.open(job):
        await bench.start()
        await sim.advance(50)
        steps = await bench.call("steps", "r")
        await bench.call("cancel", "r")
        abandoned = {step.name for step in await bench.call("steps", "r") if step.state == "abandoned"}
        with pytest.raises(RunNotFoundError):
            await bench.call("steps", "nobody")
    assert {step.name: row(step) for step in steps} == {
        "flaky": ("do", "completed", 2, 0, 5, None, ErrorInfo("ConnectionError", "flaky is down")),
        "broken": ("transaction", "failed", 1, 5, 5, None, ErrorInfo("ZeroDivisionError", "division by zero")),
        "event": ("event", "waiting", 0, 5, None, 5 + DAY, None),
        "nap": ("sleep", "completed", 0, 5, 6, None, None),
        "slow": ("do", "running", 1, 6, None, None, None),
    }
    assert (steps[0].name, steps[-1].name, abandoned) == ("flaky", "slow", {"event", "slow"})
    assert "raise ConnectionError" in steps[0].error.traceback
