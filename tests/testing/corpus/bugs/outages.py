"""A service fails for good, or the host dies without cleaning up and stays down for a while."""

import tempfile
import time
from pathlib import Path

import trio

from actorhost import Agent, DurableObject, StepFailedError, callback, task
from tests.testing.corpus.planting import World, planted

# The branch that only a failure reaches


class Checkout(Agent):
    async def place(self):
        self.tasks.run("checkout", run_id="order")

    @task("checkout")
    async def checkout(self, _, step):
        await step.do("charge", self.env.do, "charge", step.idempotency_key("charge"))
        try:
            await step.do("ship", self.env.do, "ship", step.idempotency_key("ship"))
        except StepFailedError:
            await self._refund(step)

    async def _refund(self, step):
        await step.do("refund", self.env.undo, "charge")


class MisspellsItsRefund(Checkout):
    async def _refund(self, step):
        await step.do("refund", self.env.und0, "charge")


class CatchesTheWrongError(Checkout):
    async def checkout(self, _, step):
        await step.do("charge", self.env.do, "charge", step.idempotency_key("charge"))
        try:
            await step.do("ship", self.env.do, "ship", step.idempotency_key("ship"))
        except ConnectionError:
            await self._refund(step)


@planted("a broken refund branch", MisspellsItsRefund, Checkout, faults=["step_outage"])
@planted("a refund that catches the wrong error", CatchesTheWrongError, Checkout, faults=["step_outage"])
async def nobody_pays_for_nothing(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "order-1").place)
        await sim.settle()
    assert world.done in ([], ["charge", "ship"])


class SplitCheckout(Checkout):
    async def place(self, cards):
        self.tasks.run("checkout", cards, run_id="order")

    async def checkout(self, cards, step):
        for card in cards:
            step.compensate(f"refund:{card}", self.env.undo, card)
            await step.do(card, self.env.do, card, step.idempotency_key(card))


class RefundsOnlyTheLastCard(SplitCheckout):
    async def checkout(self, cards, step):
        for card in cards:
            step.compensate(f"refund:{card}", lambda: self.env.undo(card))  # noqa: B023
            await step.do(card, self.env.do, card, step.idempotency_key(card))


@planted("compensations that share a loop variable", RefundsOnlyTheLastCard, SplitCheckout, faults=["step_outage"])
async def all_cards_are_charged_or_none(sim, cls):
    cards = sim.choose("cards", [["visa"], ["visa", "voucher"]])
    async with sim.open_host([cls], env=(world := World())) as host:
        await sim.retry(host.get(cls, "order-1").place, cards)
        await sim.settle()
    assert world.done in ([], cards)


class Lender(Agent):
    async def lend(self):
        self.tasks.run("lend", run_id="loan")

    @task("lend")
    async def take(self, _, step):
        step.compensate("put-back", self._put_back)
        await step.do("take", self.env.remove, "book")

    def _put_back(self):
        self.env.append("book")


class LenderThatLooksFirst(Lender):
    def _put_back(self):
        if "book" not in self.env:
            super()._put_back()


@planted("a compensation that assumes its step had an effect", Lender, LenderThatLooksFirst, faults=["step_outage"])
async def no_book_comes_from_nowhere(sim, cls):
    async with sim.open_host([cls], env=(shelf := ["book"])) as host:
        await sim.retry(host.get(cls, "library").lend)
        await sim.settle()
    assert shelf in ([], ["book"])


# Downtime


class Airline(World):
    async def hold(self):
        self.held_until = time.time() + 15 * 60

    async def confirm(self):
        if time.time() < self.held_until:
            await self.do("ticket", "ticket")
        return "ticket" in self.done


class Trip(Agent):
    async def book(self):
        self.tasks.run("book", run_id="trip")

    @task("book")
    async def arrange(self, _, step):
        await step.do("hold", self.env.hold)
        await step.do("charge", self.env.do, "charge", step.idempotency_key("charge"))
        await self._confirm(step)

    async def _confirm(self, step):
        await step.do("confirm", self.env.confirm)


class TripThatRefunds(Trip):
    async def _confirm(self, step):
        if not await step.do("confirm", self.env.confirm):
            await step.do("refund", self.env.undo, "charge")


@planted("a hold that expires during downtime", Trip, TripThatRefunds, downtime="1 hour")
async def whoever_pays_has_a_ticket(sim, cls):
    async with sim.open_host([cls], env=(airline := Airline())) as host:
        await sim.retry(host.get(cls, "alice").book)
        await sim.settle()
    assert airline.done in ([], ["charge", "ticket"])


class Meter(Agent):
    async def start(self):
        self.scheduler.cron("@daily", "bill", id="bill")

    async def days_billed(self):
        return len(self.ctx.storage.kv.get("days", []))

    @callback("bill")
    async def bill(self, _, schedule):
        self._bill([self.ctx.now().toordinal()])

    def _bill(self, days):
        self.ctx.storage.kv.put("days", sorted({*self.ctx.storage.kv.get("days", []), *days}))


class MeterThatCatchesUp(Meter):
    async def bill(self, _, schedule):
        self._bill(self.ctx.now().toordinal() - ago for ago in range(schedule.missed + 1))


@planted("a daily job that misses days during downtime", Meter, MeterThatCatchesUp, downtime="50 hours", slow=True)
async def every_day_is_billed(sim, cls):
    async with sim.open_host([cls]) as host:
        meter = host.get(cls, "alice")
        await sim.retry(meter.start)
        start = sim.now().date()
        await sim.advance("25 hours")
        await sim.settle()
        assert await sim.retry(meter.days_billed) >= (sim.now().date() - start).days


# Cleaning up in a finally


class Exporter(Agent):
    async def export(self):
        self.tasks.run("export", run_id="export")

    @task("export")
    async def run(self, _, step):
        await step.do("write", self._write, step.idempotency_key("write"))

    async def _write(self, owner):
        lock = self.env / "export.lock"
        if self._is_taken(lock, owner):
            raise BlockingIOError("another export is running")
        lock.write_text(owner)
        try:
            await trio.sleep(1)
            (self.env / "export.csv").write_text("a,b")
        finally:
            lock.unlink()

    def _is_taken(self, lock, owner):
        return lock.exists()


class ExporterThatKnowsItsLock(Exporter):
    def _is_taken(self, lock, owner):
        return lock.exists() and lock.read_text() != owner


@planted("a lock file left by a crash", Exporter, ExporterThatKnowsItsLock)
async def the_export_is_written(sim, cls):
    with tempfile.TemporaryDirectory() as name:
        async with sim.open_host([cls], env=(folder := Path(name))) as host:
            await sim.retry(host.get(cls, "exporter").export)
            await sim.settle()
        assert [path.name for path in folder.iterdir()] == ["export.csv"]


class Builder(Agent):
    async def build(self):
        self.tasks.run("build", run_id="build")

    @task("build")
    async def run(self, _, step):
        await step.do("build", self._build)

    async def _build(self):
        self.env.append("machine")
        try:
            await trio.sleep(60)
        finally:
            self.env.remove("machine")


class BuilderThatStopsInAStep(Builder):
    async def run(self, _, step):
        await step.do("start", lambda: self.env or self.env.append("machine"))
        await step.do("build", trio.sleep, 60)
        await step.do("stop", self.env.clear)


@planted("a machine that is stopped in a finally", Builder, BuilderThatStopsInAStep, slow=True)
async def no_machine_is_left_running(sim, cls):
    async with sim.open_host([cls], env=(machines := [])) as host:
        await sim.retry(host.get(cls, "builder").build)
        await sim.settle()
    assert machines == []


class Syncer(DurableObject):
    async def sync(self):
        if self.ctx.storage.kv.get("busy"):
            return
        self.ctx.storage.kv.put("busy", True)
        try:
            await trio.sleep(1)
            self.env.add("synced")
        finally:
            self.ctx.storage.kv.delete("busy")


class SyncerThatClearsItsFlag(Syncer):
    async def on_start(self):
        self.ctx.storage.kv.delete("busy")


@planted("a stored flag that is cleared in a finally", Syncer, SyncerThatClearsItsFlag)
async def the_sync_is_made(sim, cls):
    async with sim.open_host([cls], env=(facts := set())) as host:
        await sim.retry(host.get(cls, "syncer").sync)
    assert facts == {"synced"}
