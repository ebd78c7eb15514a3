"""The objects that handle money, with a cancel or a deploy at any point, a step that fails for good, and downtime."""

import contextlib

import pytest

from actorhost import RunSettledError
from actorhost.testing import chaos
from objects.bank import Account
from objects.fakes import FakeAssistant, FakeGateway, FakeShop
from objects.subscriptions import Subscription
from tests.effort import effort
from tests.objects.test_bank import balances, open_accounts
from tests.objects.test_chat_agent import QUESTION, Chat, screen
from tests.objects.test_checkout import LARGE, Till
from tests.objects.test_subscriptions import send_webhooks

outage_and_action = chaos(faults=["step_outage"], kills=2, max_runs=effort(6, thorough=None))
long_crash = chaos(faults=["power_loss"], downtime=["1 hour", "45 days"], max_runs=effort(6, thorough=None))


@pytest.fixture(autouse=True)
def where():
    return "host"


async def an_order_is_paid_for_if_it_is_shipped(sim):
    async def approve():
        with contextlib.suppress(RunSettledError):
            await till.decide(LARGE.id, approved=True)

    async with sim.open_host([Till], env=(shop := FakeShop(latency=1))) as host:
        till = host.get(Till, "till-1")
        await sim.retry(till.place, LARGE)
        await sim.retry(approve)
        sim.at_any_point(*sim.choose("action", [(till.cancel, LARGE.id), (sim.deploy, [Till])]))
        await sim.settle()
        run, ledger = await sim.retry(till.finished, LARGE.id), await sim.retry(till.ledger)
    kept = sum(shop.charges.values()) - sum(shop.refunds.values())
    if run.state != "failed" or run.error.name != "CompensationFailedError":
        assert kept == sum(cents for _, cents in ledger) == LARGE.cents * len(shop.parcels.keys() - shop.recalled)


async def a_transfer_moves_all_or_nothing(sim):
    async with sim.open_host([Account]) as host:
        alice, bob = await open_accounts(sim, host)
        await sim.retry(alice.transfer, "rent", "bob", 30)
        sim.at_any_point(*sim.choose("action", [(alice.cancel, "rent"), (sim.deploy, [Account])]))
        held = await balances(sim, alice, bob)
        assert held == ([70, 30] if (await sim.retry(alice.finished, "rent")).state == "completed" else [100, 0])


async def a_payment_buys_its_period_or_is_given_back(sim):
    async with sim.open_host([Subscription], env=(gateway := FakeGateway(latency=1))) as host:
        subscription = host.get(Subscription, "alice")
        await sim.retry(subscription.start, 900)
        sim.at_any_point(subscription.cancel)
        await sim.advance("1 hour")
        await send_webhooks(sim, gateway, subscription)
        await sim.retry(subscription.cancel)
        await sim.settle()
        await send_webhooks(sim, gateway, subscription)
        assert len(gateway.payments - gateway.refunds) == bool(await sim.retry(subscription.paid_until))


async def a_reply_ends_and_leaves_no_call_unanswered(sim):
    async with sim.open_host([Chat], env=FakeAssistant(latency=1)) as host:
        chat = host.get(Chat, "chat-1")
        await sim.retry(chat.send, "message", QUESTION)
        sim.at_any_point(chat.stop, "message")
        await sim.settle()
        await sim.retry(screen, chat, "message")
        history, parts = await sim.retry(chat.history), await sim.retry(chat.parts, "message")
    assert "streaming" not in [state for state, _ in parts]
    assert sum(len(each.calls) for each in history) == sum(each.role == "tool" for each in history)


SCENARIOS = pytest.mark.parametrize(
    "scenario",
    [
        an_order_is_paid_for_if_it_is_shipped,
        a_transfer_moves_all_or_nothing,
        a_payment_buys_its_period_or_is_given_back,
        a_reply_ends_and_leaves_no_call_unanswered,
    ],
)


@SCENARIOS
@outage_and_action
async def test_with_a_step_that_fails_for_good(sim, scenario):
    await scenario(sim)


@SCENARIOS
@long_crash
async def test_with_downtime(sim, scenario):
    await scenario(sim)
