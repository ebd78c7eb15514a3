"""An object's state is lost, torn, or changed twice."""

from datetime import timedelta

import trio

from actorhost import Agent, DurableObject, callback, task
from tests.testing.corpus.planting import World, planted

# State only on self


class Cart(DurableObject):
    item = None

    async def add(self, item):
        self.item = item

    async def contents(self):
        return self.item


class StoredCart(Cart):
    async def on_start(self):
        self.item = self.ctx.storage.kv.get("item")

    async def add(self, item):
        self.item = item
        self.ctx.storage.kv.put("item", item)


@planted("state on self between two calls", Cart, StoredCart)
async def the_cart_keeps_its_item(sim, cls):
    async with sim.open_host([cls]) as host:
        cart = host.get(cls, "alice")
        await sim.retry(cart.add, "apple")
        assert await sim.retry(cart.contents) == "apple"


class Batcher(DurableObject):
    async def add(self, item):
        self.ctx.storage.kv.put("pending", item)
        self.ctx.storage.set_alarm(timedelta(seconds=1))

    async def alarm(self, info):
        self.env.add(self.ctx.storage.kv.get("pending"))


class BatchesInMemory(DurableObject):
    async def add(self, item):
        self.pending = item
        self.ctx.wait_until(self._flush_later)

    async def _flush_later(self):
        await trio.sleep(1)
        self.env.add(self.pending)


class SetsItsAlarmAfterAnAwait(Batcher):
    async def add(self, item):
        if self.ctx.storage.kv.get("pending") is None:
            self.ctx.storage.kv.put("pending", item)
            await trio.sleep(1)
            self.ctx.storage.set_alarm(timedelta(seconds=1))


class ClearsBeforeItFlushes(Batcher):
    async def alarm(self, info):
        if item := self.ctx.storage.kv.get("pending"):
            self.ctx.storage.kv.delete("pending")
            await trio.sleep(1)
            self.env.add(item)


@planted("state on self across a plain sleep", BatchesInMemory, Batcher)
@planted("an alarm set in a later turn than its work", SetsItsAlarmAfterAnAwait, Batcher)
@planted("an alarm that clears its work before doing it", ClearsBeforeItFlushes, Batcher, slow=True)
async def the_batch_is_flushed(sim, cls):
    async with sim.open_host([cls], env=(flushed := set())) as host:
        await sim.retry(host.get(cls, "batcher").add, "apple")
        await sim.settle()
    assert flushed == {"apple"}


# Two writes with an await between them


class Ledger(DurableObject):
    async def transfer(self):
        self._add("savings", -10)
        self._add("current", 10)
        await trio.sleep(1)

    async def total(self):
        return sum(cents for _, cents in self.ctx.storage.kv.list())

    def _add(self, account, cents):
        self.ctx.storage.kv.put(account, self.ctx.storage.kv.get(account, 0) + cents)


class SplitsItsWrite(Ledger):
    pause = 1

    async def transfer(self):
        self._add("savings", -10)
        await trio.sleep(self.pause)
        self._add("current", 10)


class SplitsItsWriteBriefly(SplitsItsWrite):
    pause = 0


@planted("two writes around a slow await", SplitsItsWrite, Ledger)
@planted("two writes around the shortest await", SplitsItsWriteBriefly, Ledger)
async def the_books_balance(sim, cls):
    async with sim.open_host([cls]) as host:
        ledger = host.get(cls, "alice")
        await sim.retry(ledger.transfer)
        assert await sim.retry(ledger.total) == 0


# A call that is not safe to repeat


class Wallet(DurableObject):
    async def deposit(self, id, cents):
        self.ctx.storage.kv.put("balance", await self.balance() + cents)

    async def balance(self):
        return self.ctx.storage.kv.get("balance", 0)


class WalletThatKeepsIds(Wallet):
    async def deposit(self, id, cents):
        if not self.ctx.storage.kv.get(id):
            self.ctx.storage.kv.put(id, True)
            await super().deposit(id, cents)


@planted("a deposit that its client repeats", Wallet, WalletThatKeepsIds)
async def a_deposit_counts_once(sim, cls):
    async with sim.open_host([cls]) as host:
        wallet = host.get(cls, "alice")
        await sim.retry(wallet.deposit, "cheque-1", 500)
        assert await sim.retry(wallet.balance) == 500


# A plain call to another object


class Payroll(DurableObject):
    async def pay(self):
        if not self.ctx.storage.kv.get("paid"):
            self.ctx.storage.kv.put("paid", True)
            await self._credit(self.ctx.get(Wallet, "alice"))

    async def _credit(self, wallet):
        await wallet.deposit("may", 500)


class PayrollThatSends(Payroll):
    async def _credit(self, wallet):
        self.ctx.send(wallet.deposit, "may", 500)


class PayrollTask(Agent):
    async def pay(self):
        self.tasks.run("pay", run_id="may")

    @task("pay")
    async def credit(self, _, step):
        await step.do("credit", self.ctx.get(Wallet, "alice").deposit, "may", 500)


class PayrollTaskThatCalls(PayrollTask):
    async def credit(self, _, step):
        await step.call("credit", self.ctx.get(Wallet, "alice").deposit, "may", 500)


@planted("a call in place of ctx.send", Payroll, PayrollThatSends)
@planted("step.do in place of step.call", PayrollTask, PayrollTaskThatCalls, slow=True)
async def wages_arrive_once(sim, cls):
    async with sim.open_host([cls, Wallet]) as host:
        await sim.retry(host.get(cls, "payroll").pay)
        await sim.settle()
        assert await sim.retry(host.get(Wallet, "alice").balance) == 500


# Schedules


class Reminder(Agent):
    async def sign_up(self):
        self.scheduler.set("5 seconds", "remind", id="reminder")

    @callback("remind")
    async def remind(self, _, schedule):
        await self.env.do("remind", schedule.id)


class SchedulesWithoutAnId(Reminder):
    async def sign_up(self):
        self.scheduler.set("5 seconds", "remind")


class SchedulesAtEachWake(Reminder):
    async def on_start(self):
        self.scheduler.set("5 seconds", "remind")

    async def sign_up(self):
        pass


@planted("a schedule made by a call that is repeated", SchedulesWithoutAnId, Reminder)
@planted("a schedule made at each wake", SchedulesAtEachWake, Reminder, faults=["evict"])
async def one_reminder_is_sent(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "alice").sign_up)
        await sim.advance("1 minute")
    assert world.done == ["remind"]
