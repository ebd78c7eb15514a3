"""What `on_error` and the host's `on_event` are told."""

import sys
from datetime import timedelta

import pytest
import trio

from actorhost import ErrorInfo, NonRetryableError, RecordedError, Retry, current_object
from tests.capabilities.tasks.bench import DAY, FAULTS, put


async def broken(input, step):
    raise LookupError("no such order")


def story(bench):
    events = [event for event in bench.events if event.source == "tasks"]
    assert {(event.name, event.payload["run_id"], event.payload["definition"]) for event in events} == {
        ("w", "r", "job")
    }
    return [
        (event.type, {key: value for key, value in event.payload.items() if key not in ("run_id", "definition")})
        for event in events
    ]


async def test_events_tell_a_runs_story_and_replays_add_nothing_to_it(sim, bench):
    async def job(input, step):
        await step.do("a", bench.work(fails=1))
        await step.sleep("s", 9)
        await step.do("b", bench.work())

    start = sim.now()
    sim.kill_at("step:b:after")
    await bench.result(job)
    assert story(bench) == [
        ("task:accepted", {}),
        ("task:attempt:started", {"attempt": 1}),
        ("task:step:started", {"step": "a", "attempt": 1}),
        ("task:waiting", {"reason": "retry", "wake_at": start + timedelta(seconds=1)}),
        ("task:attempt:started", {"attempt": 2}),
        ("task:step:retry", {"step": "a", "attempt": 2}),
        ("task:step:started", {"step": "a", "attempt": 2}),
        ("task:step:completed", {"step": "a", "attempt": 2}),
        ("task:waiting", {"reason": "sleep", "wake_at": start + timedelta(seconds=10)}),
        ("task:attempt:started", {"attempt": 3}),
        ("task:step:started", {"step": "b", "attempt": 1}),
        ("task:attempt:interrupted", {"attempt": 3, "step": "b"}),
        ("task:attempt:started", {"attempt": 4}),
        ("task:step:started", {"step": "b", "attempt": 2}),
        ("task:step:completed", {"step": "b", "attempt": 2}),
        ("task:completed", {}),
    ]


async def test_a_cancel_and_a_delete_are_events(sim, bench):
    async with bench.open(lambda input, step: step.sleep("s", DAY)):
        await bench.start()
        await bench.call("cancel", "r", "why")
        await bench.call("delete")
    assert story(bench)[-2:] == [("task:cancelled", {"reason": "why"}), ("task:deleted", {})]


async def too_slow(input, step):
    with trio.fail_after(1):
        await trio.sleep_forever()


async def two_at_once(input, step):
    raise ExceptionGroup("both", [KeyError(), ValueError()])


@pytest.mark.parametrize(
    ("job", "name"),
    [
        (broken, "LookupError"),
        (too_slow, "TooSlowError"),
        (two_at_once, "ExceptionGroup"),
        (lambda input, step: sys.exit(), "ObjectFailedError"),
        (lambda input, step: object(), "TaskSerializationError"),
        (lambda input, step: step.do("a", int, "x", retries=Retry(limit=3)), "ValueError"),
    ],
)
async def test_an_error_that_leaves_the_handler_fails_only_its_run_and_is_told_once(sim, bench, job, name):
    async with bench.open(job):
        await bench.start(metadata={"by": (1, 2)})
        run = await bench.finish()
        sim.crash()
        await sim.advance(DAY)
    [(error, told)] = bench.failures
    assert (type(error).__name__, run.error.name, told) == (name, name, run)
    assert story(bench)[-1] == ("task:failed", {"error": name})
    assert [event.error for event in bench.events if event.type == "task:failed"] == [error]


async def test_on_error_is_told_of_a_run_that_is_not_retained_and_may_write_and_start_runs(sim, bench):
    def on_error(error, run):
        put(run.run_id, run.error.message)
        current_object().tasks.run("amend", run_id="r")

    bench.on_error = on_error
    bench.definitions["amend"] = lambda input, step: step.do("amended", bench.work())
    async with bench.open(broken):
        await bench.start(retain=False)
        assert (await bench.finish()).result == "amended"
        assert await bench.stored() == {"r": "no such order"}


async def test_what_on_error_raises_is_only_reported(sim, bench):
    async def on_error(error, run):
        bench.note("told")
        raise KeyError

    bench.on_error = on_error
    assert (await bench.outcome(broken)).error == ErrorInfo("LookupError", "no such order")
    assert bench.log == ["told"]
    assert [type(event.error) for event in bench.events if event.type == "on_error:failed"] == [KeyError]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize(("raised", "again"), [(LookupError, RecordedError), (NonRetryableError, NonRetryableError)])
async def test_on_error_is_called_again_if_the_object_dies_before_it_returns(sim, bench, fault, raised, again):
    async def job(input, step):
        raise raised("no")

    async def slow_to_hear(error, run):
        bench.note((type(error), run.error))
        await trio.sleep(1)

    bench.on_error = slow_to_hear
    sim.kill_at("await:slow_to_hear", fault=fault)
    await bench.outcome(job)
    info = ErrorInfo(raised.__name__, "no")
    assert bench.log == [(raised, info), (again, info)]
