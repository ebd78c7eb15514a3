"""Stand-ins for the outside services of the checkout, the subscriptions, the bulk import and the chat agent.

Each call has its effect first and takes its time afterwards, so a kill in the middle loses only the answer.
"""

from collections.abc import AsyncGenerator

import attrs
import trio

from actorhost import ObjectId
from objects.chat_agent import Message, Ticket, ToolCall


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
    recalled: set[str] = attrs.Factory(set)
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

    async def recall(self, key: str) -> None:
        self._receive("recall")
        if key in self.parcels:
            self.recalled.add(key)
        await trio.sleep(self.latency)

    async def email(self, order_id: str, text: str) -> None:
        self._receive("email")
        self.emails.append((order_id, text))
        await trio.sleep(self.latency)


@attrs.define(kw_only=True)
class FakeGateway(Fake):
    """It sends no webhooks, so that a test can choose when they come."""

    declining: bool = False
    invoices: dict[str, int] = attrs.Factory(dict)
    payments: set[str] = attrs.Factory(set)
    refunds: set[str] = attrs.Factory(set)
    emails: list[str] = attrs.Factory(list)

    async def request_payment(self, subscription: ObjectId, invoice: str, cents: int) -> None:
        self._receive("request_payment")
        self.invoices[invoice] = cents
        if not self.declining:
            self.payments.add(invoice)
        await trio.sleep(self.latency)

    async def refund(self, invoice: str) -> None:
        self._receive("refund")
        self.refunds |= self.payments & {invoice}
        await trio.sleep(self.latency)

    async def email(self, subscription: ObjectId, text: str) -> None:
        self._receive("email")
        self.emails.append(text)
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
    """Tracks each order that a message names, or refunds it if the message begins with "Refund".

    It hands what follows "Delegate: " to a sub-agent. Like a real model, it words a thing differently when asked again.
    """

    said: list[str] = attrs.Factory(list)
    """Each message that it got to the end of."""
    tool_uses: dict[str, ToolCall] = attrs.Factory(dict)
    tickets: dict[Ticket, ToolCall] = attrs.Factory(dict)

    async def generate(self, history: list[Message]) -> AsyncGenerator[str | ToolCall, None]:
        self._receive("generate")
        last = history[-1]
        calls = _calls_for(last.text) if last.role == "user" else []
        if calls:
            wordings = [("Let me ", "look. "), ("One ", "moment. ")]
        elif last.role == "tool":
            wordings = [("I found this: ", f"{last.text}."), ("The tracker says ", f"'{last.text}'.")]
        else:
            wordings = [("You are ", "welcome."), ("Any ", "time.")]
        tokens = wordings[(self.calls.count("generate") - 1) % 2]
        for token in tokens:
            yield token
            await trio.sleep(self.latency)
        for call in calls:
            yield call
        self.said.append("".join(tokens))

    async def use_tool(self, call: ToolCall, key: str) -> str:
        self._receive(call.name)
        self.tool_uses.setdefault(key, call)
        await trio.sleep(self.latency)
        return f"{call.argument} is {'refunded' if call.name == 'refund' else 'on its way'}"

    async def ask_approval(self, call: ToolCall, ticket: Ticket) -> None:
        self._receive("ask_approval")
        self.tickets[ticket] = call
        await trio.sleep(self.latency)


def _calls_for(text: str) -> list[ToolCall]:
    if text.startswith("Delegate: "):
        return [ToolCall("delegate", text.removeprefix("Delegate: "))]
    tool = "refund" if text.startswith("Refund") else "track"
    return [ToolCall(tool, word.strip("?.,")) for word in text.split() if word.startswith("order-")]
