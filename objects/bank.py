"""Bank accounts, and transfers between them that neither make money nor lose it."""

import attrs

from actorhost import Agent, NonRetryableError, SettledRun, Step, task


@attrs.frozen
class Transfer:
    to: str
    cents: int


class Account(Agent):
    """One object for each account. A deposit or a transfer is a run with the client's id, so it is safe to repeat."""

    async def on_start(self) -> None:
        sql = self.ctx.storage.sql
        sql.exec("CREATE TABLE IF NOT EXISTS entries (reference TEXT NOT NULL, cents INTEGER NOT NULL)")
        sql.exec("CREATE INDEX IF NOT EXISTS entries_by_reference ON entries (reference)")

    async def deposit(self, id: str, cents: int) -> None:
        self.tasks.run(self._deposit, _positive(cents), run_id=id)

    async def transfer(self, id: str, to: str, cents: int) -> None:
        self.tasks.run(self._transfer, Transfer(to, _positive(cents)), run_id=id)

    async def cancel(self, id: str) -> bool:
        """Undo a transfer, unless it has ended. If the payee has spent the money in that moment, it is overdrawn."""
        return self.tasks.handle(self._transfer).cancel(id)

    async def finished(self, id: str) -> SettledRun[None]:
        """Wait for a transfer to end. The money has moved if it has completed, and is back if it has not."""
        return await self.tasks.wait(id)

    async def balance(self) -> int:
        return self._balance

    async def close(self) -> None:
        """Refuse transfers from now on. What is left can still be sent elsewhere."""
        self.ctx.storage.kv.put("closed", True)

    # For other accounts

    async def credit(self, reference: str, cents: int) -> None:
        """It does not await, so through `step.call` it takes effect exactly once."""
        if self.ctx.storage.kv.get("closed", False):
            raise ValueError(f"account {self.ctx.id.name} is closed")
        self._book(reference, cents)

    async def reverse(self, reference: str) -> None:
        """Book the opposite of what stands under a reference, which is nothing if its step had no effect."""
        entries = self.ctx.storage.sql.exec("SELECT cents FROM entries WHERE reference = ?", reference)
        if cents := sum(entry["cents"] for entry in entries):
            self._book(reference, -cents)

    @task("deposit@v1")
    async def _deposit(self, cents: int, step: Step) -> None:
        await step.transaction("book", self._book, step.idempotency_key("book"), cents)

    @task("transfer@v1")
    async def _transfer(self, transfer: Transfer, step: Step) -> None:
        payee = self.ctx.get(type(self), transfer.to)
        debit, credit = step.idempotency_key("debit"), step.idempotency_key("credit")
        step.compensate("refund", self.reverse, debit)
        await step.transaction("debit", self._debit, debit, transfer.cents)
        # A cancel can come while the credit is on its way, and only the payee knows whether it has arrived.
        step.compensate("recall", payee.reverse, credit)
        await step.call("credit", payee.credit, credit, transfer.cents)

    @property
    def _balance(self) -> int:
        return self.ctx.storage.kv.get("balance", 0, type=int)

    def _debit(self, reference: str, cents: int) -> None:
        if cents > self._balance:
            raise NonRetryableError(f"account {self.ctx.id.name} has only {self._balance} cents")
        self._book(reference, -cents)

    def _book(self, reference: str, cents: int) -> None:
        self.ctx.storage.sql.exec("INSERT INTO entries VALUES (?, ?)", reference, cents)
        self.ctx.storage.kv.put("balance", self._balance + cents)


def _positive(cents: int) -> int:
    if cents <= 0:
        raise ValueError(f"an amount must be positive, not {cents} cents")
    return cents
