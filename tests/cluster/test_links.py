"""A link between nodes belongs to the node, whichever object was the first to need it."""

import contextvars
import gc
import weakref

from actorhost import DurableObject

NAMES = "abcdefgh"
held = contextvars.ContextVar("held")


class Token:
    pass


class Caller(DurableObject):
    async def call_all(self):
        held.set(token := Token())
        self.env.add(token)
        for name in NAMES:
            await self.ctx.get(Caller, name).ping()

    async def ping(self):
        pass


async def test_it_keeps_nothing_of_that_object(sim):
    async with sim.open_cluster([Caller], env=(tokens := weakref.WeakSet())) as host:
        await sim.settle()
        await host.get(Caller, "first").call_all()
        await sim.advance("1 minute")
        gc.collect()
        assert not tokens
