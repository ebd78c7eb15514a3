"""Mistakes that people make. Each scenario takes `fixed`, and passes an ordinary test either way."""

import functools
import random
from datetime import timedelta

import pytest
import trio

from actorhost import DurableObject, Lifecycle, Tasks
from actorhost.testing import explore, simulate
from tests.testing.scenarios import failure_of, headline, run_task


def planted(found_by=""):
    """Make a test of a scenario: one fault shows its bug, and none fails its twin."""

    def decorate(scenario):
        @pytest.mark.parametrize("fixed", [False, True], ids=["is_caught", "passes_once_fixed"])
        def test(fixed):
            bound = functools.partial(scenario, fixed=fixed)
            if fixed:
                assert explore(bound).complete
            else:
                simulate(bound)
                failure = failure_of(bound)
                assert headline(failure).startswith(f"1 fault: {found_by}")
                assert type(failure.__cause__) is AssertionError

        return test

    return decorate


# A charge without an idempotency key. The tutorial has it for an Agent and an async fake.


@planted("kill at step:charge:after")
async def test_a_charge_without_a_key(sim, fixed):
    charges = {}

    def charge(cents, key):
        charges[key or len(charges)] = cents

    class Till(DurableObject):
        def __init__(self, ctx, env):
            super().__init__(ctx, env)
            self.tasks = Tasks({"pay": self._pay})
            self.lifecycle = Lifecycle.install(self).use(self.tasks)

        async def _pay(self, cents, step):
            await step.do("charge", charge, cents, step.idempotency_key("charge") if fixed else None)

        async def place(self, cents):
            self.tasks.run("pay", cents, idempotency_key="order")

    async with sim.open_host([Till]) as host:
        await sim.retry(host.get(Till, "t").place, 500)
        await sim.settle()
    assert list(charges.values()) == [500]


# A side effect outside a step


@planted()
async def test_an_email_outside_a_step(sim, fixed):
    emails = {}

    async def send(key=None):
        emails[key or len(emails)] = "welcome"

    async def sign_up(self, step):
        await (step.do("email", send, step.idempotency_key("email")) if fixed else send())

    await run_task(sim, sign_up)
    assert len(emails) == 1


@planted()
async def test_an_email_before_the_write_is_durable(sim, fixed):
    emailed = set()

    class Raffle(DurableObject):
        async def draw(self):
            winner = self.ctx.storage.kv.get("winner") or random.getrandbits(40)
            self.ctx.storage.kv.put("winner", winner)
            if fixed:
                await self.ctx.storage.sync()
            emailed.add(winner)

    async with sim.open_host([Raffle]) as host:
        await sim.retry(host.get(Raffle, "r").draw)
    assert len(emailed) == 1


# A branch between steps


async def branch(sim, choose, fixed):
    parcels = set()

    async def ship(how):
        parcels.add(how)
        await trio.sleep(2)

    async def deliver(self, step):
        express = await step.do("choose", choose, self) if fixed else choose(self)
        how = "express" if express else "standard"
        await step.do(how, ship, how)

    await run_task(sim, deliver)
    assert len(parcels) == 1


@planted()
async def test_a_branch_on_the_time(sim, fixed):
    cutoff = sim.now() + timedelta(seconds=1)
    await branch(sim, lambda self: self.ctx.now() < cutoff, fixed)


@planted()
async def test_a_branch_on_randomness(sim, fixed):
    await branch(sim, lambda self: random.random() < 0.5, fixed)


@pytest.mark.parametrize("chance", [0.2, 0.8])
@pytest.mark.parametrize("draws_before", range(3))
def test_a_branch_on_randomness_is_caught_whatever_the_next_number_would_be(chance, draws_before):
    async def scenario(sim):
        random.randbytes(8 * draws_before)
        await branch(sim, lambda self: random.random() < chance, fixed=False)

    assert headline(failure_of(scenario)).startswith("1 fault")


# State kept on self


@planted()
async def test_state_on_self_across_a_durable_sleep(sim, fixed):
    shipped = set()

    async def order(self, step):
        def reserve():
            self.shelf = "A7"
            return self.shelf

        shelf = await step.do("reserve", reserve)
        await step.sleep("pack", "2 seconds")
        shipped.add(shelf if fixed else getattr(self, "shelf", None))

    await run_task(sim, order)
    assert shipped == {"A7"}


@planted()
async def test_state_on_self_across_a_plain_sleep(sim, fixed):
    flushed = set()

    class Batcher(DurableObject):
        pending = None

        async def add(self, item):
            if fixed:
                self.ctx.storage.kv.put("pending", item)
                self.ctx.storage.set_alarm(timedelta(seconds=1))
            else:
                self.pending = item
                self.ctx.wait_until(self._flush_later)

        async def _flush_later(self):
            await trio.sleep(1)
            flushed.add(self.pending)

        async def alarm(self, info):
            flushed.add(self.ctx.storage.kv.get("pending"))

    async with sim.open_host([Batcher]) as host:
        await sim.retry(host.get(Batcher, "b").add, "apple")
        await sim.settle()
    assert flushed == {"apple"}


@planted()
async def test_state_on_self_between_two_calls(sim, fixed):
    class Cart(DurableObject):
        item = None

        async def add(self, item):
            self.item = item
            if fixed:
                self.ctx.storage.kv.put("item", item)

        async def contents(self):
            return self.ctx.storage.kv.get("item", self.item)

    async with sim.open_host([Cart]) as host:
        await sim.retry(host.get(Cart, "c").add, "apple")
        assert await sim.retry(host.get(Cart, "c").contents) == "apple"


# Two writes with an await between them


class Ledger(DurableObject):
    async def transfer(self, pause, fixed):
        kv = self.ctx.storage.kv
        kv.put("from", kv.get("from", 100) - 10)
        if not fixed:
            await trio.sleep(pause)
        kv.put("to", kv.get("to", 0) + 10)
        await trio.sleep(pause)

    async def total(self):
        return self.ctx.storage.kv.get("from", 100) + self.ctx.storage.kv.get("to", 0)


async def transfer(sim, pause, fixed):
    async with sim.open_host([Ledger]) as host:
        await sim.retry(host.get(Ledger, "l").transfer, pause, fixed)
        assert await sim.retry(host.get(Ledger, "l").total) == 100


@planted()
async def test_two_writes_around_a_slow_await(sim, fixed):
    await transfer(sim, 1, fixed)


@planted("crash at await:transfer")
async def test_two_writes_around_the_shortest_await(sim, fixed):
    await transfer(sim, 0, fixed)
