"""Objects with work in flight of the kinds that 0.2.0 added. Each effect is an entry in a ledger, which is kept too."""

from decimal import Decimal

import trio

from actorhost import Agent, DurableObject, Retry, RetryAfterError, task
from tests.formats.keeper import Alarmed, Keeper, Line

LABELS = {"plan": "gold", "région": "nord"}
BULK = "bulk" * 300_000
"""It takes more than one piece of a cluster's log, and hardly any room there."""


class Outside(list):
    """The `env`. It is down while the data is written, which is what keeps the work in flight."""

    is_down = False


class Ledger(DurableObject, namespace="ledger"):
    async def enter(self, text: str) -> Line:
        self.ctx.storage.kv.put("entries", [*await self.entries(), text])
        return Line(text, Decimal(2))

    async def enter_or_hang(self, text: str) -> Line:
        if self.env.is_down:
            await trio.sleep_forever()
        return await self.enter(text)

    async def enter_or_fail(self, line: Line) -> None:
        if self.env.is_down:
            raise RetryAfterError("1 hour")
        await self.enter(line.sku)

    async def entries(self):
        return self.ctx.storage.kv.get("entries", [])

    async def grow(self):
        self.ctx.storage.kv.put("bulk", BULK)

    async def bulk(self):
        return self.ctx.storage.kv.get("bulk")


class Leaver(DurableObject, namespace="leaver"):
    async def begin(self):
        ledger = self.ctx.get(Ledger, "main")
        self.ctx.send(ledger.enter_or_fail, Line("first of the deleted", Decimal(1)))
        self.ctx.send(ledger.enter, "second of the deleted")
        self.ctx.destroy()


class Composer(Agent, namespace="composer"):
    retain_streams_for = "2 days"

    async def begin(self):
        self.ctx.set_labels(LABELS)
        log = self.streams.open("log")
        log.append("kept")
        log.close()
        self._send()
        for handler in (self.caller, self.parent, self.hurried, self.undone):
            self.tasks.run(handler, run_id=handler.__name__, idempotency_key=f"key of {handler.__name__}")
        self.tasks.run(self.rounds, 1, run_id="rounds")
        for name in ("patched", "unpatched"):
            self.tasks.run(self.patch, name, run_id=name)
        for name, hours in {"queued 1": 0, "queued 2": 3, "queued 3": 1, "queued 4": 0}.items():
            self.tasks.run(self.nap, (name, hours), run_id=name, queue="one by one")

    def _send(self):
        send, lane = self.ctx.send, self.ctx.get(Ledger, "lane")
        send(lane.enter, "delayed", after="2 hours")
        send(lane.enter, "delivered")
        send(lane.enter_or_fail, Line("retried", Decimal(1)))
        send(lane.enter, "behind")
        # These go as one batch, which is never answered. So the first is sent again, and only its receipt stops it.
        batch = self.ctx.get(Ledger, "batch")
        send(batch.enter, "received")
        send(batch.enter_or_hang, "cut off")

    async def contents(self):
        runs = {run.run_id: run.error.message if run.state == "failed" else run.result for run in self.tasks.list()}
        return self.ctx.labels, [each.chunk async for each in self.streams.read("log")], runs

    @property
    def _ledger(self):
        return self.ctx.get(Ledger, "main")

    @task("caller@v1")
    async def caller(self, _, step) -> list[Line]:
        return [
            await step.call("answered", self._ledger.enter, "answered call"),
            await step.call("awaited", self._ledger.enter_or_hang, "awaited call"),
        ]

    @task("parent@v1")
    async def parent(self, _, step) -> dict[int, Line]:
        async def child(hours):
            other = self.ctx.get(Composer, "other")
            results[hours] = await step.run(f"child {hours}", Composer.nap, (f"child {hours}", hours), on=other)

        results = {}
        async with trio.open_nursery() as nursery:
            for hours in range(3):
                nursery.start_soon(child, hours)
        return results

    @task("nap@v1")
    async def nap(self, input: tuple[str, int], step) -> Line:
        name, hours = input
        await step.call("begin", self._ledger.enter, f"{name} begins")
        await step.sleep("nap", hours * 3600)
        return await step.call("end", self._ledger.enter, f"{name} ends")

    @task("hurried@v1")
    async def hurried(self, _, step) -> int:
        """Its second child is cut off in its first attempt, and so has no job of its own."""
        other = self.ctx.get(Composer, "busy")
        return sum([await step.run(f"child {seconds}", Composer.work, seconds, on=other) for seconds in (0, 60)])

    @task("work@v1")
    async def work(self, seconds: int, step) -> int:
        await step.do("work", trio.sleep, seconds)
        return seconds

    @task("undone@v1")
    async def undone(self, _, step):
        step.compensate("first", self._ledger.enter, "first undone")
        step.compensate("second", self._ledger.enter_or_fail, Line("second undone", Decimal(1)), retries=Retry(limit=3))
        step.compensate("third", self._ledger.enter, "third undone")
        await step.call("work", self._ledger.enter, "done")
        raise ValueError("out of tea")

    @task("rounds@v1")
    async def rounds(self, round: int, step) -> int:
        await step.call("enter", self._ledger.enter, f"round {round}")
        await step.sleep("rest", 3600 if round == 2 else 0)
        return round if round == 3 else await step.continue_as_new(round + 1)

    @task("patch@v1")
    async def patch(self, name: str, step) -> bool:
        is_old_code = name == "unpatched" and step.attempt == 1
        applies = not is_old_code and await step.patched("change")
        await step.sleep("deploy", 0.5)
        await step.sleep("nap", "1 hour")
        return applies


CLASSES = [Alarmed, Keeper, Ledger, Leaver, Composer]
