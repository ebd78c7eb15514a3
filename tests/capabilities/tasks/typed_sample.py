"""A user's code, for mypy alone. Each mistake is marked, and --strict reports a mark that hides no error."""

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
