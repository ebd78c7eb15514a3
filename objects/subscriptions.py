"""Subscription billing: renew for ever, chase an invoice that is not paid, and give back what is paid too late."""

import contextlib
import math
from datetime import datetime, timedelta
from typing import Protocol

import attrs

from actorhost import (
    Agent,
    CompletedRun,
    EventTimeoutError,
    ObjectId,
    Retry,
    RunSettledError,
    Step,
    StepFailedError,
    task,
)


@attrs.frozen
class Period:
    cents: int
    end: datetime


class Gateway(Protocol):
    async def request_payment(self, subscription: ObjectId, invoice: str, cents: int) -> None:
        """Try the card. An invoice is paid at most once, and a webhook then calls `Subscription.paid`."""

    async def refund(self, invoice: str) -> None:
        """Give back the payment of an invoice, if there is one and it still stands."""

    async def email(self, subscription: ObjectId, text: str) -> None:
        """Write to the customer. There is no key, so each call is another e-mail."""


class Subscription(Agent[Gateway]):
    """One object for each subscription. Every call is safe to repeat.

    Each invoice is a child run, whose id is the invoice's. So a webhook finds its own invoice, however late it is.
    """

    period = timedelta(days=30)
    dunning = ("1 day", "3 days", "7 days")
    """How long each request waits for its payment. After the last, the subscription lapses."""
    outage_retries = Retry(limit=math.inf, max_delay="1 hour")

    async def start(self, cents: int) -> None:
        if cents <= 0:
            raise ValueError(f"a subscription must cost something, not {cents} cents")
        self.tasks.run(self._renew, Period(cents, self.ctx.now() + self.period), run_id="renewal")

    async def cancel(self) -> None:
        """Renew no more. A period that is paid runs to its end, and an invoice that is open is called off."""
        self.tasks.cancel("renewal")

    async def paid(self, invoice: str) -> None:
        """The gateway's webhook. It may come before the request has returned, more than once, or months late."""
        try:
            self.tasks.send_event(invoice, "paid", id="paid")
        except RunSettledError:
            self.tasks.run(self._refund, invoice, run_id=f"refund:{invoice}")

    async def paid_until(self) -> datetime | None:
        """An invoice either completes or is refunded, so the last that completed says how far the money reaches."""
        match self.tasks.list(definition=self._collect, status="completed", limit=1):
            case [CompletedRun(result=datetime() as end)]:
                return end
        return None

    @task("renew@v1")
    async def _renew(self, period: Period, step: Step[Period]) -> None:
        try:
            await step.run("collect", self._collect, period)
        except StepFailedError:
            await self._tell("lapsed", "Your subscription has lapsed.", step)
            return
        await step.sleep_until("period", period.end)
        await step.continue_as_new(Period(period.cents, period.end + self.period))

    @task("collect@v1")
    async def _collect(self, period: Period, step: Step) -> datetime:
        invoice = step.run_id
        step.compensate("refund", self.env.refund, invoice)
        for number, patience in enumerate(self.dunning):
            if number:
                await self._tell(f"remind:{number}", "Your payment has not arrived. Please check your card.", step)
            request = self.ctx.id, invoice, period.cents
            await step.do(f"request:{number}", self.env.request_payment, *request, retries=self.outage_retries)
            with contextlib.suppress(EventTimeoutError):
                await step.wait_for_event(f"payment:{number}", "paid", timeout=patience)
                return period.end
        raise TimeoutError(f"invoice {invoice} is not paid after {len(self.dunning)} requests")

    @task("refund@v1")
    async def _refund(self, invoice: str, step: Step) -> None:
        await step.do("refund", self.env.refund, invoice, retries=self.outage_retries)

    async def _tell(self, name: str, text: str, step: Step) -> None:
        # A lost e-mail is better than two, and is no reason to stop billing.
        with contextlib.suppress(StepFailedError):
            await step.do(name, self.env.email, self.ctx.id, text, at_most_once=True)
