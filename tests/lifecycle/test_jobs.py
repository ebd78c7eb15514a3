import contextlib
from datetime import datetime, timedelta

import pytest
import trio

from actorhost import Again, Capability, GiveUp, Hold, InvalidInputError, JobState, Retry, RetryAt
from actorhost.testing import simulate
from tests.lifecycle.rig import Rig, Worker, raising, working

NOW, SECOND, MINUTE = timedelta(), timedelta(seconds=1), timedelta(minutes=1)
ERROR = ValueError("no")


async def push(rig, name="job", when=SECOND, **options):
    return await rig.do(lambda thing: thing.worker.jobs.push(name, when, id=name, **options))


async def jobs_of(rig):
    return await rig.do(lambda thing: thing.worker.jobs.list())


async def alarm_of(rig):
    return await rig.do(lambda thing: thing.ctx.storage.get_alarm())


async def test_the_alarm_is_always_at_the_earliest_job(sim):
    async with working(sim).open() as rig:
        assert await alarm_of(rig) is None
        late, early = await push(rig, "late", MINUTE), await push(rig, "early")
        assert await jobs_of(rig) == [early, late]
        assert await alarm_of(rig) == early.time
        assert await rig.do(lambda thing: thing.worker.jobs.reschedule("early", 2 * MINUTE))
        assert await alarm_of(rig) == late.time
        assert await rig.do(lambda t: [t.worker.jobs.cancel(id) for id in ("late", "early", "early")]) == [1, 1, 0]
        assert await alarm_of(rig) is None
        await sim.advance("1 hour")
    assert rig.log == []


async def test_overdue_jobs_start_in_due_order_and_ties_in_the_order_pushed(sim):
    delays = [sim.random.randint(1, 20) for _ in range(300)]
    async with working(sim).open() as rig:
        await rig.do(lambda t: [t.worker.jobs.push(str(n), delay * SECOND) for n, delay in enumerate(delays)])
    await sim.advance(MINUTE)
    async with rig.open():
        await sim.settle()
    assert rig.log == [(60, str(n)) for n in sorted(range(300), key=delays.__getitem__)]


async def test_a_slow_job_holds_up_no_other_and_keeps_the_object_awake(sim):
    async with working(sim, lambda worker, job: trio.sleep(job.payload())).open() as rig:
        await push(rig, "slow", payload=3600)
        await push(rig, "quick", 2 * SECOND, payload=0)
        await sim.advance("59 minutes")
        assert rig.host.is_resident(rig.stub)
        assert [(job.id, job.state) for job in await jobs_of(rig)] == [("slow", JobState.RUNNING)]
    assert rig.log == [(1, "slow"), (2, "quick")]


async def test_capabilities_see_only_their_own_jobs_even_under_the_same_id(sim):
    class Other(Worker):
        name = "other"

    rig = Rig(sim, lambda: [Worker(rig), Other(rig)])
    async with rig.open():
        await push(rig, "x")
        assert not any(await rig.do(lambda t: [(j := t.other.jobs).get("x"), j.list(), j.reschedule("x", NOW)]))
        await rig.do(lambda thing: thing.other.jobs.push("theirs", MINUTE, id="x"))
        await sim.settle()
    assert rig.log == [(1, "x"), (60, "theirs")]


@pytest.mark.parametrize(
    ("outcome", "state", "due", "failures", "error"),
    [
        (Again(MINUTE), JobState.READY, 61, 0, None),
        (RetryAt(MINUTE, ERROR), JobState.READY, 61, 1, "ValueError"),
        (Hold(ERROR), JobState.HELD, 1, 0, "ValueError"),
        (GiveUp(ERROR), JobState.FAILED, 1, 1, "ValueError"),
        ("done", JobState.READY, 3, 1, "InvalidInputError"),
        (Again(60), JobState.READY, 3, 1, "InvalidInputError"),
        (Hold("not an exception"), JobState.READY, 3, 1, "InvalidInputError"),
    ],
)
async def test_an_outcome_decides_what_is_kept_of_a_job(sim, outcome, state, due, failures, error):
    async with working(sim, lambda worker, job: outcome).open() as rig:
        await push(rig)
        await sim.advance(2)
        await rig.host.kill(rig.stub)
        (job,) = await jobs_of(rig)
        assert (job.state, job.due, job.failures) == (state, rig.began + due * SECOND, failures)
        assert (job.error and job.error.name) == error
        assert await alarm_of(rig) == (job.due if state is JobState.READY else None)
    assert rig.times == [1]


@pytest.mark.parametrize("error", [ERROR, SystemExit(1), ExceptionGroup("", [ERROR]), trio.TooSlowError()])
async def test_retries_are_counted_across_crashes_and_end_in_a_kept_failure(sim, error):
    async with working(sim, raising(error)).open() as rig:
        await push(rig, retry=Retry(limit=3, delay=MINUTE))
        await sim.advance(30)
        sim.power_loss()
        await sim.settle()
        assert [(job.state, job.failures) for job in await jobs_of(rig)] == [(JobState.FAILED, 3)]
    assert rig.times == [1, 61, 181]
    assert [event.payload["attempt"] for event in rig.emitted("job:failed")] == [1, 2, 3]


@pytest.mark.parametrize(("verdict", "kept"), [(lambda: None, []), (raising(KeyError()), ["ValueError"])])
async def test_on_job_error_decides_and_if_it_raises_the_job_is_kept(sim, verdict, kept):
    class Judge(Worker):
        async def on_job_error(self, job, error):
            return verdict()

    rig = Rig(sim, lambda: [Judge(rig, raising(ERROR))])
    async with rig.open():
        await push(rig)
        await sim.settle()
        assert [job.error.name for job in await jobs_of(rig)] == kept
    assert rig.times == [1]


async def test_a_job_of_a_capability_with_no_on_job_is_held(sim):
    class Deaf(Capability):
        name = "deaf"

    async with Rig(sim, lambda: [Deaf()]).open() as rig:
        await rig.do(lambda thing: thing.deaf.services.jobs.push("job", NOW))
        await sim.settle()
    assert [str(event.error) for event in rig.emitted("job:held")] == ["Deaf has no on_job"]


@pytest.mark.parametrize("outcome", [None, Again(SECOND), GiveUp(ERROR)])
@pytest.mark.parametrize(
    ("change", "log"),
    [
        (lambda thing: thing.worker.jobs.cancel("job"), []),
        (lambda thing: thing.worker.jobs.reschedule("job", MINUTE), [(62, "job")]),
        (lambda thing: thing.worker.jobs.push("new", MINUTE, id="job"), [(62, "new")]),
        (lambda thing: thing.worker.jobs.push("new", NOW, id="job"), [(11, "new")]),
        (lambda thing: thing.ctx.storage.delete_all(), []),
        (lambda t: (t.ctx.storage.delete_all(), t.worker.jobs.push("new", NOW, id="job")), [(11, "new")]),
    ],
    ids=["cancel", "reschedule", "replace", "replace at once", "delete_all", "delete_all and push"],
)
async def test_a_change_to_a_running_job_beats_its_outcome_and_never_overlaps_it(sim, change, log, outcome):
    async def work(worker, job):
        if len(rig.log) == 1:
            await trio.sleep(10)
            return outcome
        return None

    async with working(sim, work).open() as rig:
        await push(rig)
        await sim.advance(2)
        await rig.do(change)
        await sim.settle()
        assert (await jobs_of(rig), await alarm_of(rig)) == ([], None)
    assert rig.log == [(1, "job"), *log]


async def test_a_due_job_that_an_earlier_one_cancels_does_not_run(sim):
    async with working(sim, lambda worker, job: worker.jobs.cancel("second") and None).open() as rig:
        await push(rig, "first")
        await push(rig, "second")
        await sim.settle()
    assert rig.log == [(1, "first")]


@pytest.mark.parametrize("first_job", [True, False])
async def test_a_transaction_that_rolls_back_takes_its_jobs_and_events_with_it(sim, first_job):
    def change_of_mind(thing):
        with contextlib.suppress(ValueError), thing.ctx.storage.transaction():
            thing.worker.jobs.cancel("old")
            thing.worker.jobs.push("undone", NOW)
            thing.worker.services.emit("worker:undone", {})
            raise ERROR
        thing.worker.jobs.push("kept", 2 * MINUTE)

    async with working(sim).open() as rig:
        if not first_job:
            await push(rig, "old", MINUTE)
        await rig.do(change_of_mind)
        sim.power_loss()
        await sim.settle()
    assert rig.log == [(60, "old"), (120, "kept")][first_job:]
    assert not rig.emitted("worker:undone")


async def test_a_job_that_is_always_due_lets_calls_in(sim):
    async with working(sim, lambda worker, job: Again(NOW) if len(rig.log) < 100 else None).open() as rig:
        await push(rig, when=NOW)
        assert await rig.do(lambda thing: len(rig.log)) < 100
        await sim.settle()
    assert rig.times == [0] * 100


@pytest.mark.parametrize(
    "arguments", [("", NOW), ("job", 5), ("job", datetime(2031, 1, 1)), ("job", NOW, object()), (None, NOW)]
)
async def test_a_bad_push_stores_nothing(sim, arguments):
    async with working(sim).open() as rig:
        with pytest.raises(InvalidInputError):
            await rig.do(lambda thing: thing.worker.jobs.push(*arguments))
        assert await jobs_of(rig) == []


@pytest.mark.parametrize("fault", ["kill", "crash", "power_loss", "torn_power_loss"])
@pytest.mark.parametrize("point", ["commit:before", "commit:after", "commit:synced", "index:commit:before"])
@pytest.mark.parametrize("occurrence", [1, 2, 3])
def test_a_job_fires_on_time_with_no_call_whatever_strikes(point, occurrence, fault):
    async def scenario(sim):
        sim.kill_at(point, occurrence=occurrence, fault=fault)
        async with working(sim, lambda worker, job: trio.sleep(0)).open() as rig:
            await sim.retry(push, rig, when=MINUTE)
            await sim.advance("1 hour")
            assert rig.times in ([60], [60, 60])
            assert await jobs_of(rig) == []

    simulate(scenario, seed=occurrence)


async def test_a_call_does_not_wait_behind_all_the_jobs_that_are_due(sim):
    far_in = trio.Event()
    async with working(sim, lambda worker, job: far_in.set() if job.name == "1000" else None).open() as rig:
        await rig.do(lambda thing: [thing.worker.jobs.push(str(n), timedelta()) for n in range(2000)])
        await far_in.wait()
        assert await rig.do(lambda thing: len(rig.log)) < 1400
        await sim.settle()
    assert [name for _, name in rig.log] == [str(n) for n in range(2000)]
