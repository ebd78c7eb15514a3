"""Settled runs: `retain_for`, paging through them, and the limits on what is stored."""

import pytest

from actorhost import InvalidInputError, Retry, TaskOptions, TaskSerializationError
from actorhost.capabilities.tasks.engine import retention
from tests.capabilities.tasks.bench import DAY, HOUR

TOO_LARGE = "x" * 2**20


async def nap(seconds, step):
    await step.sleep("s", seconds)


def expired(bench):
    return [(e.payload["run_id"], bench.seconds(e.timestamp)) for e in bench.events if e.type == "task:deleted"]


async def test_each_settled_run_expires_on_time_with_no_call_and_then_all_is_quiet(sim, bench):
    bench.options = TaskOptions(retain_for="1 day")
    async with bench.open(nap):
        await bench.start(HOUR, run_id="completed")
        await bench.start("no duration", run_id="failed")
        await bench.start(3 * DAY, run_id="slow")
        await bench.start(DAY, run_id="cancelled")
        await sim.advance(60)
        await bench.call("cancel", "cancelled")
        sim.power_loss()
        await sim.advance(5 * DAY)
        assert expired(bench) == [
            ("failed", DAY),
            ("cancelled", DAY + 60),
            ("completed", DAY + HOUR),
            ("slow", 4 * DAY),
        ]
        assert await bench.within(lambda worker: worker.ctx.storage.get_alarm()) is None
        assert (await bench.start(0, run_id="slow")).accepted


async def test_settle_expires_nothing_and_deleting_by_hand_leaves_no_wake(sim, bench):
    bench.options = TaskOptions(retain_for=60)
    async with bench.open(nap):
        await bench.start(HOUR)
        assert (await bench.finish()).state == "completed"
        assert await bench.call("delete") == 1
        assert await bench.within(lambda worker: worker.ctx.storage.get_alarm()) is None


@pytest.mark.parametrize(
    ("old", "new", "when"), [(None, HOUR, HOUR), (DAY, HOUR, HOUR), (HOUR, DAY, DAY), (HOUR, None, None)]
)
async def test_a_changed_setting_applies_to_old_runs_from_the_objects_next_wake(sim, bench, old, new, when):
    bench.options = TaskOptions(retain_for=old)
    await bench.result(nap, 0)
    bench.options = TaskOptions(retain_for=new)
    async with bench.open():
        if old != HOUR:
            await bench.get()
        await sim.advance(2 * DAY)
    assert expired(bench) == ([("r", when)] if when else [])


async def test_a_run_that_is_retried_does_not_expire_until_it_has_settled_again(sim, bench):
    bench.options = TaskOptions(retain_for=100, retries=Retry(limit=1))
    async with bench.open(lambda input, step: step.do("a", bench.work(200, fails=1))):
        await bench.start()
        await sim.settle()
        await bench.call("retry", "r")
        await sim.advance(DAY)
    assert expired(bench) == [("r", 500)]


async def test_a_run_kept_for_no_time_still_reaches_its_waiter_and_on_error(sim, bench):
    bench.options = TaskOptions(retain_for=0)
    async with bench.open(nap):
        run = await bench.within(lambda worker: worker.tasks.wait(worker.tasks.run("job", "no duration", run_id="r")))
        assert (await bench.finish(), [told for _, told in bench.failures]) == (None, [run])


async def test_more_runs_than_one_turn_removes_all_expire(sim, bench, monkeypatch):
    monkeypatch.setattr(retention, "RUNS_PER_TURN", 2)
    bench.options = TaskOptions(retain_for=60)
    async with bench.open(nap):
        await bench.within(lambda worker: [worker.tasks.run("job", 0) for _ in range(5)])
        await sim.advance(HOUR)
    assert [when for _, when in expired(bench)] == [60] * 5


@pytest.mark.parametrize("status", [None, "completed"])
async def test_pages_give_each_run_once_while_runs_come_and_go(sim, bench, status):
    async with bench.open(nap):
        for index in range(10):
            await bench.start(DAY * (index % 2), run_id=str(index))
            await sim.advance(0 if index % 3 else 1)
        found, page = [], [None]
        while page := await bench.call("list", status=status, limit=3, after=page[-1]):
            found += [int(run.run_id) for run in page]
            await bench.start(0, run_id=f"new {len(found)}")
        assert found == list(range(10))[:: 2 if status else 1][::-1]
        (last,) = await bench.call("list", status="completed", limit=1)
        await bench.call("delete")
        assert len(await bench.call("list", after=last)) == 5
        with pytest.raises(InvalidInputError, match="last snapshot"):
            await bench.call("list", after="9")


@pytest.mark.parametrize(
    ("options", "error", "says"),
    [
        ({"input": TOO_LARGE}, TaskSerializationError, "1,048,576 bytes"),
        ({"metadata": TOO_LARGE}, TaskSerializationError, "1,048,576 bytes"),
        ({"run_id": "x" * 257}, InvalidInputError, "256 characters"),
        ({"idempotency_key": "x" * 2049}, InvalidInputError, "2048 characters"),
    ],
)
async def test_a_run_past_a_limit_is_refused_with_the_limit(sim, bench, options, error, says):
    async with bench.open(nap):
        with pytest.raises(error, match=says):
            await bench.start(**options)
        assert await bench.call("list") == []


@pytest.mark.parametrize(
    ("job", "says"),
    [
        (lambda input, step: TOO_LARGE, "1,048,576 bytes"),
        (lambda input, step: step.do("a", lambda: TOO_LARGE), "1,048,576 bytes"),
        (lambda input, step: step.transaction("a", lambda: TOO_LARGE), "1,048,576 bytes"),
        (lambda input, step: step.status(TOO_LARGE), "16,384 characters"),
        (lambda input, step: step.wait_for_event("x" * 257, "a"), "256 characters"),
        (lambda input, step: step.wait_for_event("e", "x" * 257), "256 characters"),
        (lambda input, step: step.wait_for_event("e", "a", timeout=-1), "negative"),
        (lambda input, step: step.sleep("s", "400000 days"), "1,000 years"),
    ],
)
async def test_a_handler_past_a_limit_fails_at_once_with_the_limit(sim, bench, job, says):
    run = await bench.outcome(job)
    assert says in run.error.message
    assert bench.seconds(run.settled_at) == 0


@pytest.mark.parametrize(
    "options", [{"max_concurrent": 0}, {"max_concurrent": 1.5}, {"retain_for": -1}, {"retain_for": "1 month"}]
)
def test_a_bad_option_is_refused_by_name(options):
    with pytest.raises(InvalidInputError, match=next(iter(options))):
        TaskOptions(**options)
