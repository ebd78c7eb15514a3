"""One step after another: the journal, retries, timeouts, sleeps and status."""

import sys
import threading
from datetime import datetime, timedelta

import pytest
import trio

from actorhost import (
    ErrorInfo,
    FencedError,
    NonRetryableError,
    Retry,
    StepFailedError,
    StepTimeoutError,
    TaskOptions,
    UsageError,
    current_object,
    current_step,
)
from actorhost.capabilities.tasks.attempt import journal
from tests.capabilities.tasks.bench import DAY, HOUR, Worker, put


def throw(error):
    raise error


async def test_the_handler_starts_over_at_each_wake_and_a_finished_step_does_not(sim, bench):
    async def job(input, step):
        bench.note((step.run_id, step.attempt, step.interrupted))
        first = await step.do("a", bench.work())
        await step.sleep("s", 60)
        return first + await step.do("b", bench.work(fails=1))

    assert await bench.result(job) == "ab"
    assert bench.log == [("r", 1, None), "a", ("r", 2, None), "b", ("r", 3, None), "b"]


async def test_each_further_step_costs_one_commit(sim, bench):
    async def job(count, step):
        for i in range(count):
            await step.do(f"s{i}", int)

    async def commits(count):
        before = len(sim.trace)
        await bench.start(count, run_id=str(count))
        return sum("commit:after" in line for line in sim.trace[before:])

    async with bench.open(job):
        await commits(1)
        assert await commits(25) - await commits(5) == 20


async def test_an_idempotency_key_is_stable_and_belongs_to_one_step_of_one_run_of_one_object(sim, bench):
    def send(expected):
        assert current_step().idempotency_key == expected
        bench.note(expected)
        if current_step().attempt == 1:
            raise ConnectionError

    async def job(name, step):
        await step.do(name, send, step.idempotency_key(name))

    async with bench.open(job) as host:
        for worker, run_id, name in [("w", "a:b", "c"), ("w", "a", "b:c"), ("w", "a", "b:c"), ("x", "a", "b:c")]:
            bench.stub = host.get(Worker, worker)
            await bench.start(name, run_id=run_id)
            await sim.settle()
            await bench.call("delete")
    assert bench.log[::2] == bench.log[1::2]
    assert len({key for key in bench.log if len(key) <= 64}) == 4


def test_there_is_no_current_step_outside_a_callback():
    with pytest.raises(UsageError, match="outside"):
        current_step()


async def twice(step):
    await step.sleep("a", 0)
    await step.do("a", sys.exit)


async def in_a_transaction(start):
    with current_object().ctx.storage.transaction():
        put("undone")
        await start()


@pytest.mark.parametrize(
    ("misuse", "name", "says"),
    [
        (twice, "DuplicateTaskStepError", "'a' is used twice"),
        (lambda step: step.do("", int), "InvalidInputError", "1 to 256"),
        (lambda step: step.sleep("x" * 257, 1), "InvalidInputError", "1 to 256"),
        (lambda step: step.do("a", trio.sleep(1)), "InvalidInputError", "takes a function"),
        (lambda step: step.do("a", int, retries=3), "InvalidInputError", "Retry("),
        (lambda step: step.do("a", int, timeout=0), "InvalidInputError", "longer than zero"),
        (lambda step: step.sleep("a", -1), "InvalidInputError", "negative"),
        (lambda step: step.sleep("a", "1 month"), "InvalidInputError", "30 days"),
        (lambda step: step.sleep_until("a", datetime(2031, 1, 1)), "InvalidInputError", "time zone"),
        (lambda step: step.sleep_until("a", 1_900_000_000), "InvalidInputError", "aware datetime"),
        (lambda step: step.status(None), "InvalidInputError", "status"),
        (lambda step: step.do("a", step.sleep, "b", 1), "NonRetryableError", "cannot nest"),
        (lambda step: in_a_transaction(lambda: step.do("a", sys.exit)), "TransactionError", "await inside"),
        (lambda step: in_a_transaction(lambda: step.sleep("a", 5)), "TransactionError", "await inside"),
    ],
)
async def test_a_misused_step_fails_the_run_at_once_with_the_reason(sim, bench, misuse, name, says):
    async with bench.open(lambda input, step: misuse(step)):
        await bench.start()
        error = (await bench.get()).error
        assert await bench.stored() == {}
    assert error.name == name
    assert says in error.message


async def test_past_the_most_steps_a_run_may_sleep_but_not_work(sim, bench, monkeypatch):
    async def job(input, step):
        await step.do("a", bench.work())
        for name in "bcd":
            await step.sleep(name, 1)
        await step.do("e", bench.work())

    monkeypatch.setattr(journal, "MAX_STEPS", 3)
    run = await bench.outcome(job)
    assert "at most 3 steps" in run.error.message
    assert (bench.log, bench.seconds(run.settled_at)) == (["a"], 3)


# Retries


@pytest.mark.parametrize(
    ("default", "own", "times"),
    [
        (None, None, [0, 1, 3, 7, 15]),
        (None, Retry(limit=1), [0]),
        (None, Retry(limit=3, delay=0), [0, 0, 0]),
        (Retry(limit=4, backoff="linear"), None, [0, 1, 3, 6]),
        (Retry(limit=3, delay=9), Retry(delay=2, backoff="constant"), [0, 2, 4]),
        (None, Retry(limit=3, delay="2 days"), [0, 2 * DAY, 4 * DAY]),
    ],
)
async def test_a_failing_step_is_retried_as_its_policy_says_and_then_fails_the_run(sim, bench, default, own, times):
    bench.options = TaskOptions(retries=default)
    run = await bench.outcome(lambda input, step: step.do("a", bench.work(fails=99), retries=own))
    assert bench.times("a") == times
    assert [payload["reason"] for payload in bench.payloads("task:waiting")] == ["retry"] * (len(times) - 1)
    assert run.error == ErrorInfo("ConnectionError", "a is down")
    assert "_work" in run.error.traceback


async def test_a_restart_neither_shortens_a_retrys_wait_nor_forgets_its_failures(sim, bench):
    async with bench.open(lambda input, step: step.do("a", bench.work(fails=99), retries=Retry(2, HOUR))):
        await bench.start()
        await sim.advance(60)
        sim.power_loss()
        assert (await bench.finish()).state == "failed"
    assert bench.times("a") == [0, HOUR]


class Declined(Exception):
    def __init__(self, *, code):
        super().__init__(f"code {code}")


@pytest.mark.parametrize(
    ("callback", "name", "calls"),
    [
        (lambda: throw(Declined(code=51)), "Declined", 2),
        (lambda: throw(ExceptionGroup("", [Declined(code=51)])), "Declined", 2),
        (lambda: throw(NonRetryableError("no")), "NonRetryableError", 1),
        (sys.exit, "ObjectFailedError", 2),
        (trio.sleep_forever, "StepTimeoutError", 2),
        (object, "TaskSerializationError", 1),
        (lambda: "x" * (1 << 20), "TaskSerializationError", 1),
    ],
)
async def test_a_handler_catches_the_same_error_on_the_first_run_and_on_replay(sim, bench, callback, name, calls):
    def counted():
        bench.note("a")
        return callback()

    async def job(input, step):
        try:
            await step.do("a", counted, retries=Retry(limit=2))
        except StepFailedError as error:
            seen.append((error.error.name, error.step, error.error, str(error)))
        await step.sleep("s", 1)
        return "went on"

    seen = []
    assert await bench.result(job) == "went on"
    first, replayed = seen
    assert first == replayed
    assert (first[:2], len(bench.log)) == ((name, "a"), calls)


# Timeouts


@pytest.mark.parametrize(("default", "own", "seconds"), [(None, None, 300), ("1m", None, 60), (1, "2h", 2 * HOUR)])
async def test_a_timeout_signals_and_cancels_the_callback_and_is_retried(sim, bench, default, own, seconds):
    async def hang_once():
        try:
            await trio.sleep(DAY if current_step().attempt == 1 else 0)
        finally:
            bench.note(type(current_step().signal.reason))

    async def job(input, step):
        await step.do("a", hang_once, timeout=own)
        return step.signal.aborted

    bench.options = TaskOptions(step_timeout=default)
    assert await bench.result(job) is False
    assert bench.timeline == [(StepTimeoutError, seconds), (type(None), seconds + 1)]


async def test_a_callback_that_outlasts_its_timeout_cannot_write_answer_or_overlap_its_retry(sim, bench):
    async def deaf():
        bench.note("began")
        if current_step().attempt == 1:
            with trio.CancelScope(shield=True):
                await trio.sleep(60)
            with pytest.raises(FencedError):
                put("late")
            bench.note("fenced")
        return current_step().attempt

    assert await bench.result(lambda input, step: step.do("a", deaf, timeout=5)) == 2
    assert bench.timeline == [("began", 0), ("fenced", 60), ("began", 61)]


async def test_a_thread_learns_of_a_cancel_from_its_signal(sim, bench):
    began, cancelled = trio.Event(), threading.Event()

    def blocking():
        trio.from_thread.run_sync(began.set)
        cancelled.wait(10)
        seen.append(str(current_step().signal.reason))

    seen = []
    async with bench.open(lambda input, step: step.do("a", trio.to_thread.run_sync, blocking)):
        await bench.call("run", "job", run_id="r")
        await began.wait()
        await bench.call("cancel", "r", "enough")
        cancelled.set()
        await sim.settle()
    assert seen == ["enough"]


# Sleeps


async def test_a_sleeping_run_leaves_memory_and_wakes_on_time_with_no_call(sim, bench):
    async def job(input, step):
        await step.sleep("a", "14 days")
        await step.sleep_until("b", sim.now() + timedelta(hours=1))
        await step.do("woke", bench.work())

    async with bench.open(job) as host:
        await bench.start()
        await sim.advance(DAY)
        assert not host.is_resident(bench.stub)
    async with bench.open():
        await sim.settle()
    assert bench.timeline == [("woke", 14 * DAY + HOUR)]


async def test_a_sleep_that_is_already_over_does_not_park(sim, bench):
    async def job(input, step):
        await step.sleep("a", 0)
        await step.sleep_until("b", sim.now() - timedelta(days=1))
        return step.attempt

    assert await bench.result(job) == 1


async def test_a_loop_of_empty_sleeps_lets_other_code_run(sim, bench):
    async def job(input, step):
        current_object().ctx.wait_until(other)
        for i in range(100):
            await step.sleep(f"s{i}", 0)
        return bench.log

    async def other():
        bench.note("other")

    assert await bench.result(job) == ["other"]


# Status


async def test_a_replay_leaves_the_status_alone_until_it_has_caught_up(sim, bench):
    async def job(input, step):
        for name in "ab":
            step.status(name)
            bench.note(current_object().tasks.get("r").status_message)
            await step.sleep(name, 1)
        await step.do("c", step.status, "from a callback")
        bench.note(current_object().tasks.get("r").status_message)

    await bench.result(job)
    assert bench.log == ["a", "a", "b", "b", "b", "from a callback"]


async def test_a_handler_without_steps_still_reports_after_an_interruption(sim, bench):
    async def job(input, step):
        step.status(f"attempt {step.attempt}")
        await trio.sleep(60)

    async with bench.open(job) as host:
        await bench.start()
        await host.kill(bench.stub)
        await sim.advance(1)
        assert (await bench.get()).status_message == "attempt 2"
