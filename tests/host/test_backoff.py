"""An object that keeps dying with work due is woken less and less often."""

import itertools

import pytest
import trio

from actorhost.core.times import SECOND
from actorhost.host.wakes.rules import after_clean_end, after_death, checked_out
from actorhost.store.entries import WakeEntry
from tests.host.stage import Actor, raising

NOW = 1000 * SECOND


def only(name, script):
    return lambda actor: script(actor) if actor.ctx.id.name == name else None


@pytest.mark.parametrize("hook", ["on_init", "on_start", "on_alarm"])
@pytest.mark.parametrize("fault", ["crash", "power_loss"])
async def test_an_object_that_takes_the_process_down_is_backed_off_while_others_are_served(
    sim, stage, host, actor, hook, fault
):
    def die(actor):
        stage.log.append(trio.current_time())
        getattr(sim, fault)()

    await actor.arm(60)
    await host.get(Actor, "b").arm(60)
    await sim.advance(30)
    setattr(stage, hook, only("a", die))
    await sim.advance(3600)
    waits = [later - earlier for earlier, later in itertools.pairwise(stage.log)]
    assert waits[:2] == [0, 0]
    for wait, least in zip(waits[2:12], [2, 4, 8, 16, 32, 64, 128, 256, 300, 300], strict=True):
        assert least <= wait <= least * 1.25
    assert "b" in stage.alarm_names()
    assert await host.get(Actor, "b").alarm_time() is None
    assert next(event.payload["deaths"] for event in stage.events_of("object:backed_off") if event.name == "a") == 3

    setattr(stage, hook, lambda actor: None)
    await sim.advance(400)
    assert await actor.alarm_time() is None


async def back_off(sim, stage, actor):
    """Leave an object with an overdue alarm and minutes still to wait."""
    await actor.arm(60)
    stage.on_start = raising(KeyError())
    await sim.advance(400)
    stage.on_start = lambda actor: None
    until = stage.events_of("object:backed_off")[-1].payload["until"]
    assert (until - sim.now()).total_seconds() > 100
    return until


async def test_calls_are_served_during_a_backoff_and_do_not_shorten_it(sim, stage, actor):
    until = await back_off(sim, stage, actor)
    assert await actor.add() == 1
    await sim.advance(400)
    assert stage.alarm_times(until) == [0]


async def test_a_backoff_outlasts_the_host(sim, stage):
    async with stage.open() as host:
        until = await back_off(sim, stage, host.get(Actor, "a"))
    async with stage.open():
        await sim.advance(400)
    assert stage.alarm_times(until) == [0]


async def test_a_new_alarm_in_place_of_the_deadly_one_is_not_held_back(sim, stage, actor):
    await back_off(sim, stage, actor)
    start = sim.now()
    await actor.arm(1)
    await sim.advance(400)
    assert stage.alarm_times(start) == [1]


async def test_deaths_with_progress_between_them_are_no_loop(sim, stage, host, actor):
    async def work_a_little(actor):
        await trio.sleep(1)
        await actor.arm(0)

    stage.on_alarm = work_a_little
    await actor.arm(0)
    for _ in range(6):
        await sim.advance(1.5)
        sim.crash()
    assert stage.events_of("object:backed_off") == []


async def test_deaths_with_no_work_due_delay_no_alarm(sim, stage, host, actor):
    for _ in range(10):
        await sim.retry(actor.arm, 1)
        sim.crash()
    start = sim.now()
    await sim.advance(60)
    assert stage.alarm_times(start) == [1]


@pytest.mark.parametrize(
    ("entry", "wake", "covered"),
    [
        (WakeEntry(), None, True),
        (WakeEntry(), 5, False),
        (WakeEntry(wake=5), 5, True),
        (WakeEntry(wake=5), 6, True),
        (WakeEntry(wake=5), 4, False),
        (WakeEntry(wake=0), 0, True),
        (WakeEntry(awake=True), 0, True),
    ],
)
def test_an_entry_covers_a_wake_unless_it_would_be_late(entry, wake, covered):
    assert entry.covers(wake) is covered


def test_checking_out_counts_a_death_in_advance():
    assert checked_out(WakeEntry(5, held=True, deaths=3, resume=5)) == WakeEntry(
        awake=True, held=True, deaths=4, resume=5
    )


@pytest.mark.parametrize(
    ("entry", "wake", "expected"),
    [
        (WakeEntry(awake=True, deaths=5), None, WakeEntry()),
        (WakeEntry(awake=True, deaths=5), 7, WakeEntry(7)),
        (WakeEntry(awake=True, deaths=5, resume=NOW), 7, WakeEntry(7)),
        (WakeEntry(NOW + 9, deaths=5, resume=NOW + 9), None, WakeEntry()),
        (WakeEntry(NOW + 9, deaths=5, resume=NOW + 9), 7, WakeEntry(NOW + 9, deaths=5, resume=NOW + 9)),
        (WakeEntry(awake=True, deaths=6, resume=NOW + 9), 7, WakeEntry(NOW + 9, deaths=5, resume=NOW + 9)),
    ],
)
def test_a_clean_end_forgives_deaths_but_not_a_backoff_that_is_running(entry, wake, expected):
    assert after_clean_end(entry, wake, False, NOW) == expected
    assert after_clean_end(entry, wake, True, NOW).held


@pytest.mark.parametrize(
    ("deaths", "wake", "expected"),
    [
        (9, None, WakeEntry()),
        (9, NOW + 1, WakeEntry(NOW + 1)),
        (1, NOW, WakeEntry(NOW, deaths=1)),
        (2, 0, WakeEntry(0, deaths=2)),
    ],
)
def test_the_first_two_deaths_and_those_with_no_work_due_cost_no_time(deaths, wake, expected):
    assert after_death(WakeEntry(awake=True, deaths=deaths), wake, False, NOW, 0.5) == expected


@pytest.mark.parametrize(
    ("deaths", "chance", "wait"), [(3, 0, 2), (3, 1, 2.5), (4, 0, 4), (10, 0, 256), (11, 0, 300), (10**9, 1, 375)]
)
def test_later_deaths_double_the_wait_up_to_five_minutes(deaths, chance, wait):
    resume = NOW + wait * SECOND
    assert after_death(WakeEntry(awake=True, deaths=deaths), 0, True, NOW, chance) == WakeEntry(
        resume, held=True, deaths=deaths, resume=resume
    )
