"""A shop's checkout: take the money, have a large order approved, then ship it or give the money back."""

import contextlib
from typing import Literal, Protocol

import attrs

from actorhost import Agent, EventTimeoutError, Retry, SettledRun, Step, StepFailedError, task


@attrs.frozen
class Order:
    id: str
    cents: int


@attrs.frozen
class Outcome:
    state: Literal["shipped", "refunded", "unpaid"]
    detail: str
    """The tracking number, or why there is none."""


class Shop(Protocol):
    """To refuse for good, as for a declined card, a method raises `NonRetryableError`."""

    async def charge(self, cents: int, key: str) -> None:
        """Take the money, once for each `key`."""

    async def refund(self, key: str) -> None:
        """Undo the charge that has this `key`, if there is one and it still stands."""

    async def ship(self, order_id: str, key: str) -> str:
        """Send a parcel, once for each `key`, and give its tracking number. If it keeps failing, none was sent."""

    async def recall(self, key: str) -> None:
        """Have the parcel that has this `key` sent back, if there is one."""

    async def email(self, order_id: str, text: str) -> None:
        """Write to the customer. There is no key, so each call is another e-mail."""


class Checkout(Agent[Shop]):
    """Each order is a run with the order's id, so every call is safe to repeat.

    An order whose run is cancelled, as by `actorhost cancel`, is undone by its compensations, wherever it had got to.
    """

    approval_from_cents = 100_000
    approval_timeout = "3 days"
    refund_retries = Retry(limit=20, delay="1 minute")

    async def on_start(self) -> None:
        self.ctx.storage.sql.exec("CREATE TABLE IF NOT EXISTS ledger (order_id TEXT NOT NULL, cents INTEGER NOT NULL)")

    async def place(self, order: Order) -> None:
        if order.cents <= 0:
            raise ValueError(f"an order must cost something, not {order.cents} cents")
        self.tasks.run(self._checkout, order, run_id=order.id)

    async def decide(self, order_id: str, *, approved: bool) -> None:
        """Approve or reject a large order. Only the first decision counts, and only if it comes in time."""
        self.tasks.send_event(order_id, "decision", approved, id="decision")

    async def finished(self, order_id: str) -> SettledRun[Outcome]:
        """Wait for an order to end. Unless it is cancelled, its run completes, or fails for want of a refund."""
        return await self.tasks.wait(order_id)

    async def ledger(self) -> list[tuple[str, int]]:
        """Each payment and, as a negative amount, each refund."""
        rows = self.ctx.storage.sql.exec("SELECT order_id, cents FROM ledger ORDER BY rowid")
        return [(row["order_id"], row["cents"]) for row in rows]

    @task("checkout@v1")
    async def _checkout(self, order: Order, step: Step) -> Outcome:
        outcome = await self._sell(order, step)
        # A lost receipt is better than two, and is no reason to fail the order.
        with contextlib.suppress(StepFailedError):
            text = f"{outcome.state}: {outcome.detail}"
            await step.do("receipt", self.env.email, order.id, text, at_most_once=True)
        return outcome

    async def _sell(self, order: Order, step: Step) -> Outcome:
        payment = step.idempotency_key("charge")
        step.compensate("give-back", self._give_back, order.id, payment)
        try:
            await step.do("charge", self.env.charge, order.cents, payment)
        except StepFailedError as failure:
            # The bank may have taken the money, and only its answers been lost.
            await step.do("void", self.env.refund, payment, retries=self.refund_retries)
            return Outcome("unpaid", failure.error.message)
        await step.transaction("book-charge", self._book, order.id, order.cents)

        outcome = await self._fulfil(order, step)
        if outcome.state == "refunded":
            await step.do("refund", self.env.refund, payment, retries=self.refund_retries)
            await step.transaction("book-refund", self._book, order.id, -order.cents)
        return outcome

    async def _fulfil(self, order: Order, step: Step) -> Outcome:
        try:
            if order.cents >= self.approval_from_cents:
                approved = await step.wait_for_event(
                    "approval", "decision", timeout=self.approval_timeout, returns=bool
                )
                if not approved:
                    return Outcome("refunded", "rejected")
            parcel = step.idempotency_key("ship")
            step.compensate("recall", self.env.recall, parcel)
            return Outcome("shipped", await step.do("ship", self.env.ship, order.id, parcel))
        except EventTimeoutError:
            return Outcome("refunded", "not approved in time")
        except StepFailedError as failure:
            return Outcome("refunded", failure.error.message)

    async def _give_back(self, order_id: str, payment: str) -> None:
        """The charge may not have been made, or not booked, or have been refunded already."""
        await self.env.refund(payment)
        rows = self.ctx.storage.sql.exec("SELECT cents FROM ledger WHERE order_id = ?", order_id)
        if cents := sum(row["cents"] for row in rows):
            self._book(order_id, -cents)

    def _book(self, order_id: str, cents: int) -> None:
        self.ctx.storage.sql.exec("INSERT INTO ledger VALUES (?, ?)", order_id, cents)
