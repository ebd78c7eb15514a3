"""What the failures of the planted bugs tell their reader."""

import pytest

from actorhost.testing import ChaosFailure, simulate
from tests.testing.corpus.bugs import effects, outages, races, state


def confusing(reason):
    return pytest.mark.xfail(strict=True, raises=AssertionError, reason=reason)


def story(scenario, cls, token):
    with pytest.raises(ChaosFailure) as failure:
        simulate(lambda sim: scenario(sim, cls), replay=token)
    return failure.value.story.splitlines()


def marks(lines, text):
    return [line[0] for line in lines if text in line]


@confusing("the clean run's call is matched with the repeat, and not with the call before the fault")
def test_of_two_calls_the_repeat_is_marked_as_new():
    lines = story(state.a_deposit_counts_once, state.Wallet, "seed0,kill@commit:after@1")
    assert marks(lines, "call deposit(") == [" ", "+"]


@confusing("a run that a killed object had committed is never said to be accepted")
def test_both_of_two_runs_are_accepted():
    lines = story(effects.the_card_is_charged_once, effects.StartsARunForEachCall, "seed0,kill@commit:after@1")
    assert len(marks(lines, "accepted")) == 2


@confusing("a result of None is not told, even where it is the difference")
def test_the_wrong_answer_is_shown():
    lines = story(state.the_cart_keeps_its_item, state.Cart, "seed0,evict@idle@1")
    assert marks(lines, "contents() returns None") == ["+"]


@confusing("the event of a wake whose on_start writes is told late")
def test_an_object_wakes_before_it_is_evicted():
    lines = story(state.one_reminder_is_sent, state.SchedulesAtEachWake, "seed0,evict@idle@1")
    assert next(line for line in lines if "wakes" in line or "is evicted" in line).endswith("wakes")


@confusing("the lines of the clean run come between the action and the call that it makes")
def test_a_cancel_is_told_before_the_steps_that_it_prevents():
    lines = story(races.nobody_pays_for_nothing, races.NeverRefunds, "seed0,action1@step:charge:after@1")
    assert "call cancel()" in next(line for line in lines if "call cancel()" in line or "run completes" in line)


@confusing("a run that begins to compensate is said to park as interrupted")
def test_a_failed_step_is_no_interruption():
    lines = story(outages.no_book_comes_from_nowhere, outages.Lender, "seed0,step_outage@step:take:before@1")
    assert marks(lines, "interrupted") == []
