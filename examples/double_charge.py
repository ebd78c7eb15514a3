"""A checkout that passes every ordinary test, and charges a card twice. `explore` finds out when; then we fix it."""

import functools

import attrs

from actorhost import Agent, Step, task
from actorhost.testing import ChaosFailure, Sim, explore


@attrs.define
class FakeBank:
    """Like a real one, it ignores a charge whose key it has seen."""

    charged: list[int] = attrs.field(factory=list)
    keys: set[str] = attrs.field(factory=set)

    async def charge(self, cents: int, key: str | None = None) -> None:
        if key not in self.keys:
            self.charged.append(cents)
        if key is not None:
            self.keys.add(key)


class Checkout(Agent[FakeBank]):
    async def place(self, order_id: str, cents: int) -> None:
        self.tasks.run(self.pay, cents, idempotency_key=order_id)  # A repeated call joins the first one's run.

    @task("pay")
    async def pay(self, cents: int, step: Step) -> None:
        # The bug: if the object dies once the bank has acted, and before the step is stored, the step runs again.
        await step.do("charge", self.env.charge, cents)


class FixedCheckout(Checkout):
    @task("pay")
    async def pay(self, cents: int, step: Step) -> None:
        # The step may still run again, but with the same key each time, so the bank can tell.
        await step.do("charge", self.env.charge, cents, step.idempotency_key("charge"))


async def the_card_is_charged_once(checkout: type[Checkout], sim: Sim) -> None:
    bank = FakeBank()  # Made inside the scenario, so that each run has its own.
    async with sim.open_host([checkout], env=bank) as host:
        await sim.retry(host.get(checkout, "till").place, "order-1", 500)  # Any call can be cut off.
        await sim.settle()
    assert bank.charged == [500], f"the bank charged {bank.charged}"


def main() -> None:
    # Under pytest, put @chaos() on the scenario instead.
    for checkout in (Checkout, FixedCheckout):
        try:
            report = explore(functools.partial(the_card_is_charged_once, checkout))
        except ChaosFailure as failure:
            print(f"{checkout.__name__}: {failure}\n")
        else:
            print(f"{checkout.__name__}: passes {report}")


if __name__ == "__main__":
    main()
