"""Code that counts on something which lasts only as long as its process."""

import time

from actorhost import DurableObject
from tests.testing.corpus.planting import planted

# State in a global

CARTS = {}


class Cart(DurableObject):
    async def add(self, item):
        CARTS[self.ctx.id.name] = item

    async def contents(self):
        return CARTS.get(self.ctx.id.name)


class StoredCart(DurableObject):
    async def add(self, item):
        self.ctx.storage.kv.put("item", item)

    async def contents(self):
        return self.ctx.storage.kv.get("item")


@planted("state in a global", Cart, StoredCart, xfail="a crash keeps the globals, and none strikes between two calls")
async def the_cart_keeps_its_item(sim, cls):
    async with sim.open_host([cls]) as host:
        cart = host.get(cls, "alice")
        await sim.retry(cart.add, "apple")
        assert await sim.retry(cart.contents) == "apple"


# A reading of the monotonic clock, which starts again when the machine does


class Login(DurableObject):
    async def begin(self):
        self.ctx.storage.kv.put("until", self._now() + 60)

    async def is_valid(self):
        is_valid = self._now() < self.ctx.storage.kv.get("until")
        self.ctx.storage.kv.put("checked", True)
        return is_valid

    def _now(self):
        return time.monotonic()


class LoginByTheWallClock(Login):
    def _now(self):
        return time.time()


@planted(
    "a stored reading of time.monotonic",
    Login,
    LoginByTheWallClock,
    xfail="a power loss does not restart time.monotonic",
)
async def a_login_expires(sim, cls):
    async with sim.open_host([cls]) as host:
        login = host.get(cls, "alice")
        await sim.retry(login.begin)
        await sim.advance("1 hour")
        assert not await sim.retry(login.is_valid)
