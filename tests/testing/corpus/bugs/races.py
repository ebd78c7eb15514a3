"""A cancel, an event or a second caller comes at a bad moment."""

import contextlib

import trio

from actorhost import Agent, DurableObject, EventTimeoutError, RunSettledError, task
from tests.testing.corpus.planting import FEW_FAULTS, World, planted

# A cancel


class Order(Agent):
    async def place(self):
        self.tasks.run("fulfil", run_id="order")

    async def cancel(self):
        self.tasks.cancel("order")

    @task("fulfil")
    async def fulfil(self, _, step):
        step.compensate("refund", self.env.undo, "charge")
        await self._do(step, "charge")
        step.compensate("recall", self.env.undo, "ship")
        await self._do(step, "ship")

    async def _do(self, step, what):
        await step.do(what, self.env.do, what, step.idempotency_key(what))


class NeverRefunds(Order):
    async def fulfil(self, _, step):
        await self._do(step, "charge")
        await self._do(step, "ship")


class CompensatesAfterTheEffect(Order):
    async def fulfil(self, _, step):
        await self._do(step, "charge")
        step.compensate("refund", self.env.undo, "charge")
        await self._do(step, "ship")
        step.compensate("recall", self.env.undo, "ship")


class RefundsInAFinally(Order):
    async def fulfil(self, _, step):
        shipped = False
        try:
            await self._do(step, "charge")
            await self._do(step, "ship")
            shipped = True
        finally:
            if not shipped:
                await step.do("refund", self.env.undo, "charge")


@planted("a cancel between charge and ship", NeverRefunds, Order, **FEW_FAULTS)
@planted("a compensation registered after its effect", CompensatesAfterTheEffect, Order, slow=True)
@planted("a refund in a finally", RefundsInAFinally, Order, slow=True)
async def nobody_pays_for_nothing(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        order = host.get(cls, "order-1")
        await sim.retry(order.place)
        sim.at_any_point(order.cancel)
        await sim.settle()
    assert world.done in ([], ["charge", "ship"])


# An event that races its timeout


class Booking(Agent):
    async def reserve(self):
        self.tasks.run("hold", run_id="booking")

    async def pay(self):
        """Takes the money unless the booking is over."""
        with contextlib.suppress(RunSettledError):
            self.tasks.send_event("booking", "paid", id="payment")
            self.ctx.storage.kv.put("paid", True)

    async def is_paid(self):
        return self.ctx.storage.kv.get("paid", False)

    @task("hold")
    async def hold(self, _, step):
        try:
            await step.wait_for_event("payment", "paid", timeout="15 minutes")
        except EventTimeoutError:
            await self._expire(step)

    async def _expire(self, step):
        await step.do("release", self.env.do, "release", "booking")


class BookingThatCloses(Booking):
    async def pay(self):
        if not self.ctx.storage.kv.get("closed"):
            await super().pay()

    async def _expire(self, step):
        await step.transaction("close", self.ctx.storage.kv.put, "closed", True)
        if not await self.is_paid():
            await super()._expire(step)


@planted("an event that races its timeout", Booking, BookingThatCloses, **FEW_FAULTS)
async def a_seat_is_paid_for_or_released(sim, cls):
    async with sim.open_host([cls], env=(world := World())) as host:
        booking = host.get(cls, "seat-1")
        await sim.retry(booking.reserve)
        sim.at_any_point(booking.pay)
        await sim.advance("1 hour")
        await sim.settle()
        assert await sim.retry(booking.is_paid) != ("release" in world.done)


# An event that comes before the handler is ready for it


class Signing(Agent):
    async def begin(self):
        self.tasks.run("sign", run_id="contract")

    async def signed(self):
        if self.ctx.storage.kv.get("status") == "waiting":
            self.tasks.send_event("contract", "signed")

    async def status(self):
        return self.ctx.storage.kv.get("status")

    @task("sign")
    async def sign(self, _, step):
        await step.do("ask", self.env.do, "ask", "contract")
        await step.transaction("waiting", self.ctx.storage.kv.put, "status", "waiting")
        await step.wait_for_event("signature", "signed")
        await step.transaction("done", self.ctx.storage.kv.put, "status", "done")


class SigningThatAlwaysSends(Signing):
    async def signed(self):
        with contextlib.suppress(RunSettledError):
            self.tasks.send_event("contract", "signed")


@planted("a webhook that overtakes its request", Signing, SigningThatAlwaysSends, slow=True)
async def the_signature_is_heard(sim, cls):
    async with sim.open_host([cls], env=World()) as host:
        signing = host.get(cls, "contract-1")
        await sim.retry(signing.begin)
        sim.at_any_point(signing.signed)
        await sim.settle()
        assert await sim.retry(signing.status) == "done"


# A second caller


class Seat(DurableObject):
    async def book(self, name):
        if self.ctx.storage.kv.get("owner") is None:
            await trio.sleep(1)  # A fraud check.
            self.ctx.storage.kv.put("owner", name)
        return self.ctx.storage.kv.get("owner") == name


class SeatThatChecksLast(Seat):
    async def book(self, name):
        await trio.sleep(1)
        if self.ctx.storage.kv.get("owner") is None:
            self.ctx.storage.kv.put("owner", name)
        return self.ctx.storage.kv.get("owner") == name


@planted("check-then-act with a later caller", Seat, SeatThatChecksLast)
async def a_seat_is_sold_once(sim, cls):
    winners = set()

    async def book(name):
        if await host.get(cls, "12A").book(name):
            winners.add(name)

    async with sim.open_host([cls]) as host:
        sim.at_any_point(book, "bob")
        await sim.retry(book, "alice")
        await sim.settle()
    assert len(winners) == 1


class Profile(Agent):
    async def sign_up(self):
        self.tasks.run("verify", run_id="verify")

    async def rename(self, name):
        self._write(await self.read() | {"name": name})

    async def read(self):
        return self.ctx.storage.kv.get("profile", {})

    @task("verify")
    async def verify(self, _, step):
        profile = await step.do("load", self.read)
        await step.do("check", trio.sleep, 1)
        await step.transaction("save", self._save, profile)

    def _save(self, loaded):
        self._write(loaded | {"verified": True})

    def _write(self, profile):
        self.ctx.storage.kv.put("profile", profile)


class ProfileThatReadsAgain(Profile):
    def _save(self, loaded):
        super()._save(self.ctx.storage.kv.get("profile", {}))


@planted("a task that writes back what it read earlier", Profile, ProfileThatReadsAgain, slow=True)
async def no_update_is_lost(sim, cls):
    async with sim.open_host([cls]) as host:
        profile = host.get(cls, "alice")
        await sim.retry(profile.sign_up)
        sim.at_any_point(profile.rename, "Alice")
        await sim.settle()
        assert await sim.retry(profile.read) == {"name": "Alice", "verified": True}
