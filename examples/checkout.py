"""Three orders go through a checkout: one is killed while its card is charged, one is approved, one is rejected."""

import tempfile

import trio

from actorhost import CompletedRun, open_host
from objects.checkout import Checkout, Order
from objects.fakes import FakeShop


async def show_outcome(till: Checkout, order_id: str) -> None:
    run = await till.finished(order_id)
    assert isinstance(run, CompletedRun), run
    print(f"  {run.result.state}: {run.result.detail}")


async def main(directory: str) -> None:
    shop = FakeShop(latency=0.1)
    async with open_host(directory, [Checkout], env=shop, hibernate_after="100 ms") as host:
        till = host.get(Checkout, "till-1")

        print("order-1, for 25.00, needs no approval")
        await till.place(Order("order-1", 2_500))
        while not shop.charges:
            await trio.sleep(0.005)
        await host.kill(till)
        print("  killed: the bank has taken the money, and its answer is lost")
        await show_outcome(till, "order-1")
        print(f"  calls to the bank: {shop.calls.count('charge')}, charges: {len(shop.charges)}")

        for order, approved in [(Order("order-2", 120_000), True), (Order("order-3", 990_000), False)]:
            print(f"{order.id}, for {order.cents / 100:,.2f}, waits for approval")
            await till.place(order)
            while host.is_resident(till):
                await trio.sleep(0.005)
            print(f"  the object has left memory; a person {'approves' if approved else 'rejects'} the order")
            await till.decide(order.id, approved=approved)
            await show_outcome(till, order.id)

        print("the ledger")
        for order_id, cents in await till.ledger():
            print(f"  {order_id} {cents / 100:>+10,.2f}")
        print(f"receipts sent: {len(shop.emails)}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
