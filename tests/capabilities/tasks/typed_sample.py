"""A user's code, for mypy alone. Each mistake is marked, and --strict reports a mark that hides no error."""

import math
from datetime import timedelta
from typing import assert_type

import attrs
import trio

from actorhost import Agent, Retry, Schedule, Step, TaskOptions, callback, task


@attrs.frozen
class Order:
    cents: int


async def charge(cents: int) -> str:
    return str(cents)


def count(text: str) -> int:
    return len(text)


class Shop(Agent[None]):
    task_options = TaskOptions(retries=Retry(limit=2, delay="1s"), max_concurrent=1, retain_for="7 days")

    @task("checkout")
    async def checkout(self, order: Order, step: Step) -> str:
        assert_type(await step.do("a", charge, order.cents, retries=Retry(limit=4)), str)
        assert_type(await step.do("b", count, "text"), int)
        assert_type(await step.transaction("c", count, "text"), int)
        assert_type(await step.wait_for_event("d", "amended", returns=Order, timeout="1 day"), Order)
        assert_type(await step.wait_for_event("e", "lines", returns=list[Order]), list[Order])
        await step.wait_for_event("f", "maybe", returns=Order | None)
        await step.do("g", trio.to_thread.run_sync, count, "text")
        return "done"

    @task("tidy")
    async def tidy(self, input: None, step: Step) -> None:
        count(await step.do("a", count, "text"))  # type: ignore
        _ = (await step.do("b", charge, 1)).cents  # type: ignore
        _ = (await step.transaction("c", count, "text")).upper  # type: ignore
        _ = (await step.wait_for_event("d", "amended", returns=Order)).euros  # type: ignore
        await step.do("e", charge, "five")  # type: ignore

    @task("misshapen")  # type: ignore
    async def misshapen(self, order: Order) -> None: ...

    @callback("remind")
    async def remind(self, order: Order, schedule: Schedule) -> None: ...

    @callback("tick")
    def tick(self, payload: None, schedule: Schedule) -> None: ...

    async def right(self) -> None:
        self.tasks.run(self.tidy)
        self.tasks.run("checkout", Order(1))
        receipt = self.tasks.run(self.checkout, Order(1), deadline=timedelta(days=1), interruptions=Retry(3))
        for run in (await self.tasks.wait(receipt), self.tasks.get(self.tasks.retry(receipt))):
            if run is not None and run.state == "completed":
                assert_type(run.result, str)
        self.scheduler.set("1h", self.remind, Order(1))
        self.scheduler.every(60, self.tick)

    async def wrong(self) -> None:
        self.tasks.run(self.checkout, "an order")  # type: ignore
        self.tasks.run(self.checkout)  # type: ignore
        self.tasks.run(self.checkout, None)  # type: ignore
        self.tasks.run(self.checkout, Order(1), deadline=60)  # type: ignore
        self.tasks.handle(self.checkout).run(5)  # type: ignore
        run = await self.tasks.wait(self.tasks.run(self.checkout, Order(1)))
        _ = run.result  # type: ignore
        if run.state == "completed":
            _ = run.result + 1  # type: ignore
        self.scheduler.set("1h", self.remind, "an order")  # type: ignore
        self.scheduler.every(60, self.remind, 5)  # type: ignore
        self.scheduler.cron("@daily", self.remind, 5)  # type: ignore


class Depot(Agent[None]):
    async def reserve(self, order: Order, count: int) -> bool:
        return True

    @task("ship")
    async def ship(self, order: Order, step: Step[Order]) -> int:
        shop, depot = self.ctx.get(Shop, "shop"), self.ctx.get(Depot, "other")
        assert_type(await step.call("a", depot.reserve, order, 1, timeout="1h"), bool)
        assert_type(await step.run("b", Shop.checkout, order, on=shop), str)
        assert_type(await step.run("c", self.ship, order), int)
        assert_type(await step.run("d", Shop.tidy, on=shop), None)
        assert_type(await step.run("e", self.ship, order, on=depot, wait=False), str)
        assert_type(await step.patched("f"), bool)
        step.compensate("g", depot.reserve, order, 1, retries=Retry(limit=math.inf))
        step.compensate("h", count, "text")
        await step.do("i", count, "text", retry_on=(OSError, KeyError))
        self.ctx.send(depot.reserve, order, 1, after="1 day")
        self.tasks.run(self.ship, order, queue="dock")
        await step.continue_as_new(order)

    @task("wrong")
    async def wrong(self, order: Order, step: Step[Order]) -> None:
        shop, depot = self.ctx.get(Shop, "shop"), self.ctx.get(Depot, "other")
        await step.call("a", depot.reserve, order, "one")  # type: ignore
        await step.call("b", depot.reserve, order)  # type: ignore
        count(await step.call("c", depot.reserve, order, 1))  # type: ignore
        await step.run("d", Shop.checkout, "an order", on=shop)  # type: ignore
        await step.run("e", Shop.checkout, on=shop)  # type: ignore
        await step.run("f", Shop.checkout, order, on=depot)  # type: ignore
        await step.run("g", self.ship, 5)  # type: ignore
        await step.run("h", self.ship, 5, wait=False)  # type: ignore
        count(await step.run("i", self.ship, order))  # type: ignore
        step.compensate("j", depot.reserve, 1, order)  # type: ignore
        self.ctx.send(depot.reserve, order, "one")  # type: ignore
        await step.continue_as_new("an order")  # type: ignore
