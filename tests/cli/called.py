"""The objects that the tests of `actorhost call` reach."""

import dataclasses
import enum
from collections.abc import AsyncIterator
from datetime import datetime, timedelta
from decimal import Decimal

import attrs
import pydantic
import trio

from actorhost import DurableObject


class Size(enum.Enum):
    SMALL = "s"


@attrs.frozen
class Line:
    price: Decimal
    size: Size = Size.SMALL


class Buyer(pydantic.BaseModel):
    age: pydantic.PositiveInt
    _secret: str = "hidden"


@dataclasses.dataclass
class Order:
    lines: tuple[Line, ...]
    due: datetime
    buyer: Buyer | None = None


class Till(DurableObject):
    limit = 5

    async def add(self, amount: int = 1, *, times: int = 1) -> int:
        self.ctx.storage.kv.put("total", total := self.ctx.storage.kv.get("total", 0) + amount * times)
        return total

    async def say(self, text: str | None) -> str | None:
        await trio.lowlevel.checkpoint()
        return text

    async def echo(self, *values, **named):
        return values, named

    async def postpone(self, order: Order, by: timedelta) -> tuple[Order, Decimal]:
        return dataclasses.replace(order, due=order.due + by), sum(line.price for line in order.lines)

    async def weekdays(self, days: dict[int, set[datetime]]) -> dict[int, list[int]]:
        return {key + 1: [day.weekday() for day in each] for key, each in days.items()}

    async def neighbour(self, name: str) -> "Till":
        return self.ctx.get(Till, name)

    async def fail(self) -> None:
        raise LookupError("no \x1b[31m change")

    async def store_badly(self) -> None:
        self.ctx.storage.kv.put("key", object())

    async def count(self, to: int) -> AsyncIterator[int | None]:
        yield None
        for number in range(to):
            yield number
        if to == 1:
            raise ValueError("ran out")

    async def follow(self) -> AsyncIterator[str]:
        try:
            yield "first"
            await trio.sleep_forever()
        finally:
            await self.add(100)

    def plain(self) -> None: ...

    async def _private(self) -> None: ...
