"""Stand-ins for the outside services of the checkout, the bulk import and the chat agent.

Each call has its effect first and takes its time afterwards, so a kill in the middle loses only the answer.
"""

from collections.abc import AsyncGenerator

import attrs
import trio

from objects.chat_agent import Message, ToolCall


@attrs.define(kw_only=True)
class Fake:
    latency: float = 0
    """The seconds that a call takes."""
    failures: dict[str, list[Exception]] = attrs.Factory(dict)
    """What the next calls raise, by their names in `calls`. Such a call has no effect."""
    calls: list[str] = attrs.Factory(list)

    def _receive(self, call: str) -> None:
        self.calls.append(call)
        if errors := self.failures.get(call):
            raise errors.pop(0)


@attrs.define(kw_only=True)
class FakeShop(Fake):
    charges: dict[str, int] = attrs.Factory(dict)
    refunds: dict[str, int] = attrs.Factory(dict)
    parcels: dict[str, str] = attrs.Factory(dict)
    emails: list[tuple[str, str]] = attrs.Factory(list)

    async def charge(self, cents: int, key: str) -> None:
        self._receive("charge")
        self.charges.setdefault(key, cents)
        await trio.sleep(self.latency)

    async def refund(self, key: str) -> None:
        self._receive("refund")
        if key in self.charges:
            self.refunds[key] = self.charges[key]
        await trio.sleep(self.latency)

    async def ship(self, order_id: str, key: str) -> str:
        self._receive("ship")
        parcel = self.parcels.setdefault(key, f"parcel-{len(self.parcels) + 1}")
        await trio.sleep(self.latency)
        return parcel

    async def email(self, order_id: str, text: str) -> None:
        self._receive("email")
        self.emails.append((order_id, text))
        await trio.sleep(self.latency)


@attrs.define
class FakeSupplier(Fake):
    lines: list[str]
    slow: dict[int, float] = attrs.field(factory=dict, kw_only=True)
    """More seconds for some pages, by their first lines."""
    busy: int = attrs.field(default=0, init=False)
    most_at_once: int = attrs.field(default=0, init=False)

    async def count(self, name: str) -> int:
        self._receive("count")
        return len(self.lines)

    async def fetch(self, name: str, start: int, stop: int) -> list[str]:
        self._receive(f"fetch:{start}")
        self.busy += 1
        self.most_at_once = max(self.most_at_once, self.busy)
        try:
            await trio.sleep(self.latency + self.slow.get(start, 0))
        finally:
            self.busy -= 1
        return self.lines[start:stop]


@attrs.define(kw_only=True)
class FakeAssistant(Fake):
    """Tracks each order that a message names. Like a real model, it words a thing differently when asked again."""

    said: list[str] = attrs.Factory(list)
    """Each message that it got to the end of."""
    tool_uses: dict[str, ToolCall] = attrs.Factory(dict)

    async def generate(self, history: list[Message]) -> AsyncGenerator[str | ToolCall, None]:
        self._receive("generate")
        last = history[-1]
        orders = [word.strip("?.,") for word in last.text.split() if word.startswith("order-") and last.role == "user"]
        if orders:
            wordings = [("Let me ", "look. "), ("One ", "moment. ")]
        elif last.role == "tool":
            wordings = [("I found this: ", f"{last.text}."), ("The tracker says ", f"'{last.text}'.")]
        else:
            wordings = [("You are ", "welcome."), ("Any ", "time.")]
        tokens = wordings[(self.calls.count("generate") - 1) % 2]
        for token in tokens:
            yield token
            await trio.sleep(self.latency)
        for order in orders:
            yield ToolCall("track", order)
        self.said.append("".join(tokens))

    async def use_tool(self, call: ToolCall, key: str) -> str:
        self._receive(call.name)
        self.tool_uses.setdefault(key, call)
        await trio.sleep(self.latency)
        return f"{call.argument} is on its way"
