import contextlib
import itertools
from datetime import UTC, datetime

import pytest
import trio

from actorhost import DurableObject, InvalidInputError, UsageError
from tests.host.stage import Actor, outcome, raising, seconds


class Deaf(DurableObject, namespace="Actor"):
    arm, alarm_time = Actor.arm, Actor.alarm_time

    @property
    def storage(self):
        return self.ctx.storage


def retry_counts(stage):
    return [info.retry_count for _, _, info in stage.alarms]


def first_time_only(stage, script):
    return lambda actor: script(actor) if len(stage.alarms) == 1 else None


@pytest.mark.parametrize("delay", [0.000001, 5, 10, 3600, 86_400 * 365])
async def test_an_alarm_fires_once_at_its_time_awake_or_asleep(sim, stage, actor, delay):
    due = sim.now() + seconds(delay)
    await actor.arm(delay)
    assert await actor.alarm_time() == due
    await sim.advance(delay + 3600)
    [(_, time, info)] = stage.alarms
    assert (time, info.scheduled_time, info.retry_count, info.is_retry) == (due, due, 0, False)
    assert await actor.alarm_time() is None


@pytest.mark.parametrize("asleep", [False, True])
@pytest.mark.parametrize(("change", "times"), [(50, [50]), (500, [500]), (None, [])])
async def test_an_alarm_can_be_moved_or_deleted(sim, stage, host, actor, change, times, asleep):
    start = sim.now()
    await actor.disarm()
    await actor.arm(100)
    if asleep:
        await host.evict(actor)
    await (actor.disarm() if change is None else actor.arm(change))
    await sim.advance(1000)
    assert stage.alarm_times(start) == times


async def test_a_time_in_the_past_means_now_but_not_within_the_turn(sim, stage, actor):
    def arm(actor):
        actor.storage.set_alarm(datetime(2001, 1, 1, tzinfo=UTC))
        return actor.storage.get_alarm(), len(stage.alarms)

    assert await stage.run(actor, arm) == (sim.now(), 0)
    await sim.advance(0)
    assert len(stage.alarms) == 1


@pytest.mark.parametrize("when", [30, "30 seconds", None, datetime(2031, 1, 1), datetime(1970, 1, 1, tzinfo=UTC)])
async def test_a_bad_time_is_refused_and_the_alarm_stays(sim, stage, actor, when):
    await actor.arm(60)
    with pytest.raises(InvalidInputError):
        await stage.run(actor, lambda actor: actor.storage.set_alarm(when))
    assert await actor.alarm_time() == sim.now() + seconds(60)


@pytest.mark.parametrize("change", [lambda s: s.set_alarm(seconds(1)), lambda s: s.delete_alarm()])
async def test_a_change_of_the_alarm_rolls_back_with_its_transaction(sim, stage, actor, change):
    def think_better_of_it(actor):
        with contextlib.suppress(KeyError), actor.storage.transaction():
            change(actor.storage)
            raise KeyError

    start = sim.now()
    await actor.arm(5)
    await stage.run(actor, think_better_of_it)
    await sim.advance(60)
    assert stage.alarm_times(start) == [5]


async def test_delete_all_deletes_the_alarm(sim, stage, actor):
    await actor.arm(5)
    await stage.run(actor, lambda actor: actor.storage.delete_all())
    await sim.advance(60)
    assert (stage.alarms, stage.starts) == ([], ["a"])


async def test_a_class_without_a_handler_cannot_set_an_alarm(sim, stage):
    async with stage.open([Deaf]) as host:
        with pytest.raises(UsageError, match="async def alarm"):
            await host.get(Deaf, "a").arm(1)


async def test_an_alarm_whose_handler_is_gone_is_reported_and_kept_until_it_is_back(sim, stage):
    due = sim.now() + seconds(60)
    async with stage.open() as host:
        await host.get(Actor, "a").arm(60)
    for hosts in (1, 2):
        async with stage.open([Deaf]) as host:
            await sim.advance("1 day")
            assert await host.get(Deaf, "a").alarm_time() == due
        assert len(stage.events_of("alarm:held")) == hosts
    async with stage.open():
        await sim.settle()
    assert [info.scheduled_time for _, _, info in stage.alarms] == [due]


async def test_calls_go_on_beside_a_handler_and_see_no_alarm(sim, stage, actor):
    stage.on_alarm = lambda actor: trio.sleep(60)
    await actor.arm(1)
    await sim.advance(2)
    assert (await actor.alarm_time(), trio.current_time()) == (None, 2)


async def test_an_alarm_set_while_the_handler_runs_waits_for_it(sim, stage, actor):
    start = sim.now()
    stage.on_alarm = lambda actor: trio.sleep(60)
    await actor.arm(0)
    await sim.advance(1)
    await actor.arm(1)
    assert await actor.alarm_time() == start + seconds(2)
    await sim.settle()
    assert stage.alarm_times(start) == [0, 60]


@pytest.mark.parametrize("first", [lambda s: None, lambda s: s.delete_alarm(), lambda s: s.delete_all()])
async def test_an_alarm_that_the_handler_sets_outlives_it(sim, stage, actor, first):
    def again(actor):
        first(actor.storage)
        actor.storage.set_alarm(seconds(30))

    start = sim.now()
    stage.on_alarm = first_time_only(stage, again)
    await actor.arm(0)
    await sim.settle()
    assert stage.alarm_times(start) == [0, 30]


async def test_a_handler_whose_new_alarm_was_rolled_back_has_none(sim, stage, actor):
    def undo(actor):
        with contextlib.suppress(KeyError), actor.storage.transaction():
            actor.storage.set_alarm(seconds(30))
            raise KeyError
        stage.log.append(actor.storage.get_alarm())

    stage.on_alarm = undo
    await actor.arm(0)
    await sim.advance(3600)
    assert stage.log == [None]


async def test_an_alarm_set_to_the_same_instant_100_times_runs_100_times_and_starves_no_call(sim, stage, actor):
    start = sim.now()
    stage.on_alarm = lambda actor: len(stage.alarms) < 100 and actor.storage.set_alarm(start)
    await actor.arm(0)
    runs_before_the_call = await stage.run(actor, lambda _: len(stage.alarms))
    await sim.settle()
    assert stage.alarm_times(start) == [0] * 100
    assert runs_before_the_call < 100


@pytest.mark.parametrize("fail", [raising(KeyError()), lambda actor: actor.ctx.abort()])
async def test_a_failing_handler_is_retried_six_times_at_doubling_waits(sim, stage, actor, fail):
    start = sim.now()
    stage.on_alarm = fail
    await actor.arm(0)
    await sim.advance(20)
    assert await actor.alarm_time() == start
    await sim.advance("1 day")
    waits = [later - earlier for earlier, later in itertools.pairwise(stage.alarm_times(start))]
    stretches = [wait / least for wait, least in zip(waits, [2, 4, 8, 16, 32, 64], strict=True)]
    assert 1 <= min(stretches) < max(stretches) <= 1.25
    assert [(info.scheduled_time, info.retry_count, info.is_retry) for _, _, info in stage.alarms] == [
        (start, count, count > 0) for count in range(7)
    ]
    assert await actor.alarm_time() is None


async def test_a_failing_handler_keeps_its_writes_and_its_count_survives_a_power_loss(sim, stage, actor):
    async def fail(actor):
        await actor.add()
        raise KeyError

    stage.on_alarm = fail
    await actor.arm(0)
    await sim.advance(10)
    sim.power_loss()
    await sim.settle()
    assert retry_counts(stage) == list(range(7))
    assert await actor.get("total") == 7


@pytest.mark.parametrize(("change", "counts"), [(lambda a: a.disarm(), [0, 1]), (lambda a: a.arm(1), [0, 1, 0])])
async def test_changing_the_alarm_ends_its_retries(sim, stage, actor, change, counts):
    stage.on_alarm = raising(KeyError())
    await actor.arm(0)
    await sim.advance(3)
    stage.on_alarm = lambda actor: None
    await change(actor)
    await sim.advance(1)
    assert retry_counts(stage) == counts
    await sim.advance(3600)
    assert retry_counts(stage) == counts


async def test_a_handler_that_sets_an_alarm_and_then_fails_is_not_retried(sim, stage, actor):
    async def arm_and_fail(actor):
        await actor.arm(100)
        raise KeyError

    start = sim.now()
    stage.on_alarm = first_time_only(stage, arm_and_fail)
    await actor.arm(0)
    await sim.settle()
    assert (stage.alarm_times(start), retry_counts(stage)) == ([0, 100], [0, 0])


async def test_deleting_the_alarm_does_not_stop_its_running_handler(sim, stage, actor):
    async def slow(actor):
        await trio.sleep(5)
        await actor.note("finished")

    stage.on_alarm = slow
    await actor.arm(0)
    await sim.advance(1)
    await actor.disarm()
    await sim.settle()
    assert stage.log == ["finished"]


@pytest.mark.parametrize("cut", ["kill", "evict", "crash", "power_loss"])
async def test_a_handler_that_is_cut_off_runs_again_with_no_retry_spent(sim, stage, host, actor, cut):
    start = sim.now()
    stage.on_alarm = lambda actor: trio.sleep(60)
    await actor.arm(0)
    for _ in range(8):
        await sim.advance(40)
        await getattr(host, cut)(actor) if cut in ("kill", "evict") else getattr(sim, cut)()
    await sim.settle()
    assert (stage.alarm_times(start), retry_counts(stage)) == (list(range(0, 360, 40)), [0] * 9)


async def test_abort_can_give_up_on_the_alarm(sim, stage, actor):
    stage.on_alarm = lambda actor: actor.ctx.abort(retry_alarm=False)
    await actor.arm(0)
    await sim.advance(3600)
    assert (len(stage.alarms), await actor.alarm_time()) == (1, None)


@pytest.mark.parametrize("retry_alarm", [False, True])
async def test_abort_leaves_an_alarm_alone_that_is_not_running(sim, stage, actor, retry_alarm):
    start = sim.now()
    await actor.arm(60)
    await outcome(stage.run(actor, lambda actor: actor.ctx.abort(retry_alarm=retry_alarm)))
    await sim.settle()
    assert (stage.alarm_times(start), retry_counts(stage)) == ([60], [0])


async def test_a_handler_that_runs_for_15_minutes_is_reset_and_has_failed(sim, stage, actor):
    start = sim.now()
    stage.on_alarm = first_time_only(stage, lambda actor: trio.sleep_forever())
    await actor.arm(0)
    await sim.advance(3600)
    assert 902 <= stage.alarm_times(start)[1] <= 902.5
    assert (retry_counts(stage), stage.starts) == ([0, 1], ["a", "a"])


async def test_a_start_sees_the_alarm_that_woke_it_and_can_put_it_off(sim, stage, actor):
    async def put_off(actor):
        stage.on_start = lambda actor: None
        stage.log.append(actor.storage.get_alarm())
        await actor.arm(100)

    start = sim.now()
    await actor.arm(60)
    stage.on_start = put_off
    await sim.settle()
    assert (stage.log, stage.alarm_times(start)) == ([start + seconds(60)], [160])
