"""An object whose every promise can be checked afterwards, for simulated clusters."""

import random
from collections import Counter
from datetime import timedelta

import attrs
import trio

from actorhost import Agent, callback, task


@attrs.define
class Outside:
    """The `env`: what the objects have done to the world."""

    steps: Counter = attrs.field(factory=Counter)
    wakes: dict = attrs.field(factory=dict)


class Ledger(Agent):
    async def append(self, entry, padding=0):
        """Gives the entry's place. With padding, the object outgrows memory."""
        kv = self.ctx.storage.kv
        kv.put("entries", entries := [*kv.get("entries", []), entry])
        if padding:
            kv.put(f"padding {len(entries) % 3}", random.randbytes(padding))
        return len(entries)

    async def entries(self):
        return self.ctx.storage.kv.get("entries", [])

    async def relay(self, name, entry):
        return await self.ctx.get(Ledger, name).append(entry)

    async def remind(self, key, seconds):
        return self.scheduler.set(timedelta(seconds=seconds), self.ring, key).time

    @callback("ring")
    async def ring(self, key, schedule):
        self.env.wakes.setdefault(key, self.ctx.now())

    async def begin(self, key):
        self.tasks.run(self.work, key, run_id=key)

    async def outcome(self, key):
        return (await self.tasks.wait(key)).result

    @task("work")
    async def work(self, key, step):
        async def effect(name):
            self.env.steps[key, name] += 1
            await trio.sleep(0.3)

        await step.do("first", effect, "first")
        await step.sleep("nap", 2)
        await step.transaction("count", lambda: self.ctx.storage.kv.put(key, self.ctx.storage.kv.get(key, 0) + 1))
        await step.do("second", effect, "second")
        return self.ctx.storage.kv.get(key)
