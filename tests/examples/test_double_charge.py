import functools

import pytest

from actorhost.testing import ChaosFailure, simulate
from examples import double_charge

TOKEN = "seed0,kill@step:charge:after@1"


def test_the_tutorial_shows_the_bug_and_then_the_fix(capsys):
    double_charge.main()

    lines = iter((output := capsys.readouterr().out).splitlines())
    for text in [
        "Checkout: the scenario fails with 1 fault: kill at step:charge:after",
        "step 'charge' begins",
        "*** KILL at step:charge:after ***",
        "step 'charge' begins",
        "the bank charged [500, 500]",
        f'simulate(scenario, replay="{TOKEN}")',
        "FixedCheckout: passes",
    ]:
        assert any(text in line for line in lines), f"{text!r} is missing, or out of order, in:\n{output}"


def test_only_the_buggy_checkout_fails_and_only_under_the_fault():
    buggy, fixed = (
        functools.partial(double_charge.the_card_is_charged_once, checkout)
        for checkout in (double_charge.Checkout, double_charge.FixedCheckout)
    )
    simulate(buggy)
    simulate(fixed, replay=TOKEN)
    with pytest.raises(ChaosFailure, match=r"\[500, 500\]"):
        simulate(buggy, replay=TOKEN)
