from datetime import UTC, datetime, timedelta, timezone

import attrs
import pytest
import trio

from actorhost import InvalidInputError, Retry, Scheduler, current_object
from tests.capabilities.scheduler.rig import Scheduling
from tests.lifecycle.rig import raising


@attrs.frozen
class Parcel:
    sizes: tuple[int, ...]


@pytest.mark.parametrize(
    ("when", "type", "seconds"),
    [
        (0.0015, "delayed", 0.0015),
        ("1h 30m", "delayed", 5400),
        (timedelta(days=400), "delayed", 400 * 86400),
        (-5, "delayed", 0),
        (datetime(2030, 1, 1, 3, tzinfo=timezone(timedelta(hours=2))), "scheduled", 3600),
        (datetime(2020, 1, 1, tzinfo=UTC), "scheduled", 0),
    ],
)
async def test_a_one_shot_fires_once_on_time_and_is_gone(sim, when, type, seconds):
    async with Scheduling(sim).open() as rig:
        made = await rig.set(when, "ring", {1: b"x"})
        assert (made.type, made.state, made.time.tzinfo) == (type, "pending", UTC)
        await sim.settle()
        assert await rig.get(made.id) is None
    assert rig.log == [(seconds, {1: b"x"})]
    assert rig.rung == [attrs.evolve(made, state="running")]
    assert [(e.type, e.payload) for e in rig.events if e.source == "scheduler"] == [
        (type, {"callback": "ring", "id": made.id}) for type in ("schedule:create", "schedule:execute")
    ]


async def test_a_callback_may_be_plain_and_given_by_function_and_gets_the_type_that_it_declares(sim):
    def deliver(parcel: Parcel, schedule):
        rig.note(parcel)

    rig = Scheduling(sim)
    rig.callbacks["deliver"] = deliver
    async with rig.open():
        await rig.set(60, deliver, Parcel((1, 2)))
        with pytest.raises(InvalidInputError, match="Parcel"):
            await rig.set(60, deliver, "a parcel")
        await sim.settle()
    assert rig.log == [(60, Parcel((1, 2)))]


@pytest.mark.parametrize(("replace", "log"), [(True, [(100, 2)]), (False, [(60, 0)])])
async def test_a_known_id_is_retimed_unless_it_is_to_be_kept(sim, replace, log):
    async with Scheduling(sim).open() as rig:
        for n in range(3):
            await rig.set(60, "ring", n, id="idle", replace=replace)
            await sim.advance(20)
        await sim.settle()
    assert rig.log == log


@pytest.mark.parametrize("replace", [True, False])
async def test_a_callback_can_set_itself_again_under_the_same_id(sim, replace):
    def again(schedule):
        if schedule.payload < 3:
            current_object().scheduler.set(60, "ring", schedule.payload + 1, id="chain", replace=replace)

    async with Scheduling(sim, again).open() as rig:
        await rig.set(60, "ring", 1, id="chain")
        await sim.settle()
    assert rig.log == [(60, 1), (120, 2), (180, 3)]


async def test_list_is_in_due_order_and_can_be_narrowed(sim):
    async with Scheduling(sim).open() as rig:
        cron, soon, interval = (
            await rig.cron("@hourly", "ring"),
            await rig.set(1, "ring"),
            await rig.every(60, "ring"),
        )
        assert await rig.list() == [soon, interval, cron]
        assert await rig.list(type="cron") == [cron]
        assert await rig.list(time_range=(soon.time, timedelta(seconds=60))) == [soon, interval]
        assert [await rig.cancel(soon.id), await rig.cancel(soon.id)] == [True, False]
        assert await rig.list() == [interval, cron]
    assert len(rig.emitted("schedule:cancel")) == 1


@pytest.mark.parametrize(
    ("retry", "times"),
    [
        (None, [0, 2, 6, 14, 30, 62, 126, 254]),
        (Retry(limit=1), [0]),
        (Retry(limit=4, delay=10, backoff="linear", max_delay=25), [0, 10, 30, 55]),
        (Retry(limit=2, delay="3 days"), [0, 3 * 86400]),
    ],
)
async def test_a_one_shot_that_fails_for_good_is_kept_with_its_error_until_cancelled(sim, retry, times):
    error = ConnectionError("connection lost")
    error.retryable = True
    async with Scheduling(sim, raising(error)).open() as rig:
        await rig.set(0, "ring", id="x", retry=retry)
        await sim.settle()
    async with rig.open():
        await sim.advance("30 days")
        kept = await rig.get("x")
        assert (kept.state, kept.attempt, kept.error.message) == ("failed", len(times), "connection lost")
        assert await rig.cancel("x")
    assert rig.times == times
    assert [(s.attempt, s.time) for s in rig.rung] == [(n + 1, rig.began) for n in range(len(times))]
    assert rig.errors == [(error, "x")]
    assert [event.payload["attempt"] for event in rig.emitted("schedule:retry")] == list(range(2, len(times) + 1))
    assert [event.payload["attempts"] for event in rig.emitted("schedule:error")] == [len(times)]


async def test_an_on_error_that_raises_is_only_reported(sim):
    rig = Scheduling(sim, raising(ValueError()))
    rig.on_error = raising(KeyError())
    async with rig.open():
        await rig.set(0, "ring", id="x", retry=Retry(limit=1))
        await sim.settle()
        assert (await rig.get("x")).error.name == "ValueError"
    assert [type(event.error) for event in rig.emitted("on_error:failed")] == [KeyError]


@pytest.mark.parametrize("cancel_at", [5, 11], ids=["while it runs", "between attempts"])
async def test_cancelling_ends_the_retries(sim, cancel_at):
    async def fail_slowly(schedule):
        await trio.sleep(10)
        raise ValueError

    async with Scheduling(sim, fail_slowly).open() as rig:
        await rig.set(0, "ring", id="x")
        await sim.advance(cancel_at)
        assert await rig.cancel("x")
        await sim.settle()
        assert await rig.list() == []
    assert (rig.times, rig.errors) == ([0], [])


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda s: s.set(datetime(2031, 1, 1), "ring", id="x"), "tzinfo=UTC"),
        (lambda s: s.set("soon", "ring", id="x"), "30 seconds"),
        (lambda s: s.set(float("nan"), "ring", id="x"), "cannot be nan"),
        (lambda s: s.set(1, "rign", id="x"), "Did you mean 'ring'"),
        (lambda s: s.set(1, print, id="x"), "not a registered callback"),
        (lambda s: s.set(1, "ring", object(), id="x"), "cannot be stored"),
        (lambda s: s.set(1, "ring", "x" * 2**21, id="x"), "too large"),
        (lambda s: s.set(1, "ring", id=""), "an id"),
        (lambda s: s.set(1, "ring", id="x", retry=3), r"Retry\(limit=3"),
        (lambda s: s.set(1, "ring", replace=False), "needs an id"),
        (lambda s: s.every(0, "ring", id="x"), "1 ms to 30 days"),
        (lambda s: s.every("31 days", "ring", id="x"), "use cron"),
        (lambda s: s.cron("often", "ring", id="x"), "not a cron line"),
        (lambda s: s.get(7), "must be a str"),
        (lambda s: s.list(type="weekly"), "must be one of"),
        (lambda s: s.list(time_range=timedelta(1)), "a pair of instants"),
    ],
)
async def test_bad_input_is_refused_and_harms_nothing_stored(sim, call, message):
    async with Scheduling(sim).open() as rig:
        stored = await rig.set(60, "ring", id="x")
        with pytest.raises(InvalidInputError, match=message):
            await rig.do(lambda thing: call(thing.scheduler))
        assert await rig.list() == [stored]


async def generator(payload, schedule):
    yield


@pytest.mark.parametrize(
    ("callbacks", "on_error", "message"),
    [
        ([print], None, "as a dict"),
        ({"a": "a"}, None, "must be a function"),
        ({"a": lambda payload: None}, None, r"\(payload, schedule\)"),
        ({"a": generator}, None, "`yield`"),
        ({}, lambda error: None, r"\(error, schedule\)"),
    ],
)
def test_a_function_that_could_not_be_called_back_is_refused_at_once(callbacks, on_error, message):
    with pytest.raises(InvalidInputError, match=message):
        Scheduler(callbacks, on_error=on_error)
