"""Accepting, joining, inspecting, awaiting and deleting runs."""

from datetime import timedelta

import pytest
import trio

from actorhost import (
    CancelledRun,
    CompletedRun,
    DurableObject,
    InvalidInputError,
    Lifecycle,
    ObjectResetError,
    PendingRun,
    Receipt,
    Retry,
    RunningRun,
    RunNotFoundError,
    TaskOptions,
    Tasks,
    TaskSerializationError,
    UnknownMethodError,
    UsageError,
    WaitingRun,
    current_object,
    current_step,
)
from tests.capabilities.tasks.bench import DAY, HOUR, put

MIB = 1 << 20


async def nap(seconds, step):
    """Sleeps for as long as its input says, or fails if that is negative."""
    if seconds is not None and seconds < 0:
        raise ValueError("negative")
    await step.sleep("nap", seconds or 0)
    return seconds


def ids(runs):
    return [run.run_id for run in runs]


async def test_a_snapshot_follows_its_run_through_each_state(sim, bench):
    async def job(input, step):
        step.status("working")
        await step.do("a", bench.work(2))
        await step.sleep("s", 10)
        return await step.do("b", bench.work(2))

    start = sim.now()
    common = {"run_id": "r", "definition": "job", "created_at": start, "metadata": {"by": "ann"}}
    async with bench.open(job):
        assert await bench.within(
            lambda worker: (worker.tasks.run("job", run_id="r", metadata={"by": "ann"}), worker.tasks.get("r"))
        ) == (Receipt("r", "job", True, "pending", start), PendingRun(**common))
        await sim.advance(1)
        assert await bench.get() == RunningRun(**common, attempt=1, started_at=start, status_message="working")
        await sim.advance(2)
        wake_at = start + timedelta(seconds=12)
        assert await bench.get() == WaitingRun(**common, reason="sleep", wake_at=wake_at, status_message="working")
        await sim.advance(10)
        assert await bench.get() == RunningRun(**common, attempt=2, started_at=start, status_message="working")
        assert await bench.finish() == CompletedRun(**common, result="b", settled_at=start + timedelta(seconds=14))


async def test_runs_without_an_id_get_one_each_and_run_at_the_same_time(sim, bench):
    async def job(input, step):
        await step.do("a", bench.work(60))

    async with bench.open(job):
        receipts = await bench.within(lambda worker: [worker.tasks.run(job) for _ in range(200)])
        await sim.settle()
    assert len({id for id in ids(receipts) if id.startswith("task_")}) == 200
    assert bench.times("a") == [0] * 200


@pytest.mark.parametrize(
    ("definition", "options", "error", "says"),
    [
        ("jbo", {}, InvalidInputError, "Did you mean 'job'"),
        ("", {}, InvalidInputError, "not a registered task"),
        (print, {}, InvalidInputError, "not a registered task"),
        ("job", {"run_id": ""}, InvalidInputError, "run_id"),
        ("job", {"run_id": 7}, InvalidInputError, "run_id"),
        ("job", {"idempotency_key": ""}, InvalidInputError, "idempotency_key"),
        ("job", {"input": object()}, TaskSerializationError, "input"),
        ("job", {"input": "é" * (MIB // 2)}, TaskSerializationError, "too large"),
        ("job", {"metadata": object()}, TaskSerializationError, "metadata"),
        ("job", {"metadata": "x" * MIB}, TaskSerializationError, "too large"),
        ("job", {"run_id": "r", "input": object()}, TaskSerializationError, "input"),
        ("job", {"run_id": "r", "idempotency_key": "another"}, InvalidInputError, "key is 'k'"),
        ("other", {"run_id": "r"}, InvalidInputError, "a run of 'job'"),
        ("other", {"idempotency_key": "k"}, InvalidInputError, "a run of 'job'"),
    ],
)
async def test_a_bad_run_is_refused_and_stores_nothing(sim, bench, definition, options, error, says):
    bench.definitions["other"] = nap
    async with bench.open(nap):
        await bench.start(idempotency_key="k")
        with pytest.raises(error, match=says):
            await bench.call("run", definition, **options)
        assert ids(await bench.call("list")) == ["r"]


@pytest.mark.parametrize(
    "build",
    [
        lambda: Tasks([nap]),
        lambda: Tasks({"": nap}),
        lambda: Tasks({"x" * 257: nap}),
        lambda: Tasks({"job": "nap"}),
        lambda: Tasks({"job": lambda input: None}),
        lambda: Tasks({}, {"retries": 3}),
        lambda: Tasks({}, on_error=lambda error: None),
        lambda: TaskOptions(retries=3),
        lambda: TaskOptions(retries=Retry(limit=0)),
        lambda: TaskOptions(step_timeout=0),
        lambda: TaskOptions(step_timeout="soon"),
    ],
)
def test_bad_definitions_and_defaults_are_refused_where_they_are_written(build):
    with pytest.raises(InvalidInputError):
        build()


def test_tasks_that_were_never_installed_say_so():
    with pytest.raises(UsageError, match=r"Lifecycle\.install"):
        Tasks({"job": nap}).run("job")


@pytest.mark.parametrize(("wait", "state"), [(1, "waiting"), (HOUR, "completed")])
@pytest.mark.parametrize(
    "again",
    [{}, {"idempotency_key": "k"}, {"run_id": None, "idempotency_key": "k"}, {"run_id": "new", "idempotency_key": "k"}],
)
async def test_a_known_id_or_key_joins_the_first_run_and_changes_nothing(sim, bench, again, wait, state):
    async with bench.open(nap):
        first = await bench.start(60, idempotency_key="k", metadata="first")
        await sim.advance(wait)
        joined = await bench.start(5, metadata="second", retain=False, **again)
        assert joined == Receipt("r", "job", False, state, first.created_at)
        run = await bench.finish()
        assert (run.result, run.metadata) == (60, "first")
        assert await bench.call("get_by_idempotency_key", "k") == await bench.call("get", first) == run
    assert len(bench.payloads("task:accepted")) == 1


async def test_a_run_without_a_key_cannot_be_joined_with_one(sim, bench):
    async with bench.open(nap):
        await bench.start()
        with pytest.raises(InvalidInputError, match="key is None"):
            await bench.start(idempotency_key="k")


async def test_looking_at_unused_tasks_finds_nothing_and_writes_nothing(sim, bench):
    async with bench.open(nap):
        assert await bench.get() is None
        before = len(sim.trace)
        assert await bench.call("get_by_idempotency_key", "k") is None
        assert await bench.call("list") == []
        assert await bench.call("cancel", "r") is False
        assert await bench.call("delete") == 0
        assert not [line for line in sim.trace[before:] if "commit" in line]


@pytest.mark.parametrize("ending", ["completed", "failed", "cancelled"])
async def test_a_run_that_is_not_retained_frees_its_id_key_and_journal(sim, bench, ending):
    async def job(fail, step):
        await step.do("a", bench.work())
        await step.sleep("s", 5)
        assert not fail

    async with bench.open(job):
        await bench.start(ending == "failed", idempotency_key="k", retain=False)
        if ending == "cancelled":
            await bench.call("cancel", "r")
        assert await bench.finish() is None
        assert len(bench.payloads(f"task:{ending}")) == 1
        assert (await bench.start(idempotency_key="k")).accepted
        assert (await bench.finish()).state == "completed"
    assert bench.log == ["a", "a"]
    assert bench.payloads("task:deleted") == []


async def test_list_filters_and_gives_the_newest_first(sim, bench):
    bench.definitions["other"] = lambda input, step: None
    async with bench.open(nap):
        await bench.start(run_id="z")
        await sim.advance(1)
        await bench.start(HOUR, run_id="b")
        await bench.start(-1, run_id="c")
        await bench.start(run_id="a", definition="other")
        assert ids(await bench.call("list")) == ["c", "b", "a", "z"]
        assert ids(await bench.call("list", limit=2)) == ["c", "b"]
        assert ids(await bench.call("list", definition=nap)) == ["c", "b", "z"]
        assert ids(await bench.call("list", status="completed")) == ["a", "z"]
        assert ids(await bench.call("list", definition="job", status={"failed", "completed"})) == ["c", "z"]


async def test_list_stops_at_a_hundred_and_delete_does_not(sim, bench):
    async with bench.open(nap):
        await bench.within(lambda worker: [worker.tasks.run("job") for _ in range(120)])
        await sim.advance(365 * DAY)
        assert len(await bench.call("list")) == 100
        assert await bench.call("delete") == 120


@pytest.mark.parametrize(
    ("options", "deleted"),
    [
        ({}, ["failed", "early", "late"]),
        ({"limit": 2}, ["failed", "early"]),
        ({"status": "completed"}, ["early", "late"]),
        ({"status": []}, []),
        ({"settled_before": timedelta(seconds=-10)}, ["failed", "early"]),
    ],
)
async def test_delete_removes_settled_runs_in_the_order_that_they_settled(sim, bench, options, deleted):
    inputs = {"late": 20, "early": 10, "failed": -1, "asleep": HOUR}
    async with bench.open(nap):
        for run_id, input in inputs.items():
            await bench.start(input, run_id=run_id)
        await sim.advance(30)
        assert await bench.call("delete", **options) == len(deleted)
        assert set(ids(await bench.call("list"))) == inputs.keys() - deleted
    assert [payload["run_id"] for payload in bench.payloads("task:deleted")] == deleted


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("delete", {"status": ["running"]}),
        ("delete", {"settled_before": 1_900_000_000}),
        ("delete", {"limit": -1}),
        ("list", {"status": "done"}),
        ("list", {"limit": 0}),
        ("get", {"run_id": None}),
        ("cancel", {"run_id": "r", "reason": ValueError()}),
    ],
)
async def test_bad_queries_are_refused_and_harm_no_run(sim, bench, method, options):
    async with bench.open(nap):
        await bench.start(5)
        with pytest.raises(InvalidInputError):
            await bench.call(method, **options)
        assert (await bench.finish()).result == 5


async def test_a_handle_sees_only_the_runs_of_its_definition(sim, bench):
    def look(worker):
        mine, other = worker.tasks.handle("job"), worker.tasks.handle("other")
        receipt = mine.run(5, idempotency_key="k")
        assert (other.get(receipt), other.get_by_idempotency_key("k"), other.cancel(receipt)) == (None, None, False)
        assert mine.get(receipt).state == "pending"
        assert mine.cancel(receipt, "why")
        return mine.get_by_idempotency_key("k")

    bench.definitions["other"] = nap
    async with bench.open(nap):
        assert (await bench.within(look)).reason == "why"
        with pytest.raises(InvalidInputError, match="not a registered task"):
            await bench.call("handle", "gone")
        with pytest.raises(InvalidInputError, match="Pass the name"):
            await bench.call("handle", nap)


async def test_a_run_is_accepted_or_undone_with_the_transaction_around_it(sim, bench):
    def place(worker):
        with pytest.raises(ZeroDivisionError), worker.ctx.storage.transaction():
            worker.tasks.run("job", 1, run_id="undone", idempotency_key="k")
            put("undone", 1 / 0)
        assert worker.ctx.storage.get_alarm() is None
        with worker.ctx.storage.transaction():
            worker.tasks.run("job", 2, run_id="r", idempotency_key="k")
            put("kept")

    async with bench.open(nap):
        await bench.within(place)
        assert (await bench.finish()).result == 2
        assert await bench.stored() == {"kept": True}
    assert {event.payload["run_id"] for event in bench.events if event.source == "tasks"} == {"r"}


async def test_a_stub_cannot_reach_a_handler(sim):
    class Shop(DurableObject):
        def __init__(self, ctx, env):
            super().__init__(ctx, env)
            Lifecycle.install(self).use(Tasks({"ship": self.ship}))

        async def ship(self, input, step):
            return "shipped"

    async with sim.open_host([Shop]) as host:
        with pytest.raises(UnknownMethodError, match=r"tasks\.run"):
            await host.get(Shop, "s").ship(None, None)


# Waiting


@pytest.mark.parametrize("retain", [True, False])
@pytest.mark.parametrize(("input", "state", "when"), [(DAY, "completed", DAY), (-1, "failed", 0)])
async def test_wait_gives_the_settled_snapshot_when_the_run_ends(sim, bench, retain, input, state, when):
    async with bench.open(nap):
        run = await bench.within(lambda worker: worker.tasks.wait(worker.tasks.run("job", input, retain=retain)))
    assert (run.state, bench.seconds()) == (state, when)


async def test_every_waiter_hears_of_a_cancel_even_if_another_has_given_up(sim, bench):
    async def impatient(worker):
        with trio.move_on_after(1):
            await worker.tasks.wait("r")

    async def patient():
        heard.append(await bench.call("wait", "r"))

    heard = []
    async with bench.open(nap), trio.open_nursery() as nursery:
        await bench.start(DAY)
        nursery.start_soon(patient)
        nursery.start_soon(patient)
        await bench.within(impatient)
        await bench.call("cancel", "r")
        await patient()
    assert [type(run) for run in heard] == [CancelledRun] * 3


async def test_waiting_for_an_unknown_run_is_an_error(sim, bench):
    async with bench.open(nap):
        with pytest.raises(RunNotFoundError, match="'nope'"):
            await bench.call("wait", "nope")


async def test_a_wait_that_a_kill_cuts_off_can_be_made_again(sim, bench):
    async def job(input, step):
        return await step.do("a", bench.work(5))

    async with bench.open(job):
        await bench.start()
        sim.kill_at("step:a:after")
        with pytest.raises(ObjectResetError):
            await bench.call("wait", "r")
        assert (await bench.call("wait", "r")).result == "a"


async def test_a_step_can_start_another_run_and_wait_for_it(sim, bench):
    async def child_result():
        tasks = current_object().tasks
        return (await tasks.wait(tasks.run("child", 60, idempotency_key=current_step().idempotency_key))).result

    async def parent(input, step):
        return await step.do("child", child_result)

    bench.definitions["child"] = nap
    sim.kill_at("step:child:after")
    assert await bench.result(parent) == 60
    assert len(bench.payloads("task:accepted")) == 2


async def test_an_unknown_option_is_named(sim, bench):
    async with bench.open(lambda input, step: None):
        with pytest.raises(InvalidInputError, match=r"no option 'dead_line'.*'deadline'"):
            await bench.start(dead_line=None)
