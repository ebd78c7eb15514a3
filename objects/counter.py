"""The smallest useful object."""

from actorhost import DurableObject


class Counter(DurableObject):
    async def add(self, amount: int = 1) -> int:
        # There is no await between the read and the write, so no other call can come between them.
        total: int = self.ctx.storage.kv.get("total", 0) + amount
        self.ctx.storage.kv.put("total", total)
        return total

    async def read(self) -> int:
        total: int = self.ctx.storage.kv.get("total", 0)
        return total
