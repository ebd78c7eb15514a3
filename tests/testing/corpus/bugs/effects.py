"""An effect on the outside world happens twice, or not at all."""

import random
import uuid

from actorhost import Agent, DurableObject, Retry, task
from actorhost.testing.errors import FailedRunError
from tests.testing.corpus.planting import World, planted


class Till(Agent):
    async def place(self):
        self.tasks.run("pay", run_id="order")

    @task("pay")
    async def pay(self, _, step):
        await step.do("charge", self.env.do, "charge", step.idempotency_key("charge"))


class HasNoKey(Till):
    async def pay(self, _, step):
        await step.do("charge", self.env.do, "charge")


class ChargesOutsideAStep(Till):
    async def pay(self, _, step):
        await self.env.do("charge")


class MakesAKeyForEachTry(Till):
    async def pay(self, _, step):
        await step.do("charge", lambda: self.env.do("charge", uuid.uuid4().hex))


class PutsTheTimeInItsKey(Till):
    async def pay(self, _, step):
        await step.do("charge", lambda: self.env.do("charge", f"order-{self.ctx.now():%H%M%S}"))


class MakesAKeyForEachAttempt(Till):
    async def pay(self, _, step):
        await step.do("charge", self.env.do, "charge", uuid.uuid4().hex)


class StartsARunForEachCall(Till):
    async def place(self):
        self.tasks.run("pay")


@planted("a charge without a key", HasNoKey, Till, slow=True)
@planted("a charge outside a step", ChargesOutsideAStep, Till, slow=True)
@planted("a key made afresh for each try", MakesAKeyForEachTry, Till, faults=["step_error_after"])
@planted("a key that has the time in it", PutsTheTimeInItsKey, Till, faults=["step_timeout"])
@planted("a key made outside a step", MakesAKeyForEachAttempt, Till, slow=True)
@planted("a run without an id", StartsARunForEachCall, Till)
async def the_card_is_charged_once(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "till").place)
        await sim.settle()
    assert world.done == ["charge"]


# An email before the write is durable


class Raffle(DurableObject):
    async def draw(self):
        self.env.add(self._winner())

    def _winner(self):
        winner = self.ctx.storage.kv.get("winner") or random.getrandbits(40)
        self.ctx.storage.kv.put("winner", winner)
        return winner


class RaffleThatSyncs(Raffle):
    async def draw(self):
        winner = self._winner()
        await self.ctx.storage.sync()
        self.env.add(winner)


@planted("an email before the write is durable", Raffle, RaffleThatSyncs)
async def one_winner_is_told(sim, cls):
    async with sim.open_host([cls], env=(told := set())) as host:
        await sim.retry(host.get(cls, "raffle").draw)
    assert len(told) == 1


# A webhook that is marked as seen before its work is done


class Webhooks(DurableObject):
    async def receive(self, id):
        if not self.ctx.storage.kv.get(id):
            self.ctx.storage.kv.put(id, True)
            await self.ctx.storage.sync()
            await self.env.do("upgrade", id)


class WebhooksThatMarkLast(DurableObject):
    async def receive(self, id):
        if not self.ctx.storage.kv.get(id):
            await self.env.do("upgrade", id)
            self.ctx.storage.kv.put(id, True)


@planted("a webhook marked as seen before its work", Webhooks, WebhooksThatMarkLast)
async def the_plan_is_upgraded(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "hooks").receive, "event-1")
    assert world.done == ["upgrade"]


# A step that gives up in silence


class Receipts(Agent):
    async def send(self):
        self.tasks.run("send", run_id="receipt")

    @task("send")
    async def deliver(self, _, step):
        await step.do("email", self.env.append, "receipt", retries=Retry(limit=1))


class ReceiptsThatRetry(Receipts):
    async def deliver(self, _, step):
        await step.do("email", self.env.append, "receipt")


@planted("a step that is never retried", Receipts, ReceiptsThatRetry, cause=FailedRunError, slow=True)
async def only_receipts_are_sent(sim, cls):
    async with sim.open_host([cls], env=(sent := [])) as host:
        await sim.retry(host.get(cls, "receipts").send)
        await sim.settle()
    assert set(sent) <= {"receipt"}
