"""A pydantic-ai support agent whose refund waits for approval, through a restart. Its model is a local mock."""

import itertools
import tempfile
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from typing import Any

import pydantic_ai
import trio
from openai import AsyncOpenAI, DefaultAsyncHttpxClient
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

from actorhost import Agent, SettledRun, Step, current_step, open_host, task
from actorhost.pydantic_ai import Approval, MessageStart, decide, pending_approvals, run_agent
from examples.mock_openai import Answer, serve


@dataclass
class Order:
    id: str
    cents: int
    state: str


@dataclass
class Shop:
    model_url: str
    refunds: dict[str, int] = field(default_factory=dict)

    async def find(self, order_id: str) -> Order:
        return Order(order_id, 1900, "lost in the post")

    async def refund(self, cents: int, key: str) -> None:
        self.refunds.setdefault(key, cents)


support = pydantic_ai.Agent(deps_type=Shop, instructions="Help the customer with their order.")


@support.tool
async def look_up(ctx: pydantic_ai.RunContext[Shop], order_id: str) -> Order:
    return await ctx.deps.find(order_id)


@support.tool(requires_approval=True)
async def refund(ctx: pydantic_ai.RunContext[Shop], order_id: str, cents: int) -> str:
    await ctx.deps.refund(cents, current_step().idempotency_key)
    return f"refunded {order_id}"


class Ticket(Agent[Shop]):
    """One object for each support ticket. Every call is safe to repeat."""

    async def ask(self, id: str, text: str) -> None:
        if self.tasks.run(self._answer, text, run_id=id).accepted:
            self.streams.open(id)  # So that it is there for a reader who comes at once.

    async def watch(self, id: str, start: int = 0) -> AsyncIterator[str | MessageStart]:
        async for each in self.streams.read(id, start, type=str | MessageStart):
            yield each.chunk

    async def approvals(self) -> list[Approval]:
        return pending_approvals(self.tasks)

    async def approve(self, id: str) -> None:
        decide(self.tasks, id, approved=True)

    async def finished(self, id: str) -> SettledRun[str]:
        return await self.tasks.wait(id)

    @task("answer@v1")
    async def _answer(self, text: str, step: Step) -> str:
        # A real program would make its model once, and give it to the agent. The mock's port differs each time.
        http = DefaultAsyncHttpxClient(trust_env=False, verify=False)  # The mock has no proxy and no TLS.
        client = AsyncOpenAI(base_url=self.env.model_url, api_key="unused", max_retries=0, http_client=http)
        model = OpenAIChatModel("mock", provider=OpenAIProvider(openai_client=client))
        result = await run_agent(step, "support", support, text, deps=self.env, model=model, stream=step.run_id)
        return result.output


def support_model(messages: list[dict[str, Any]]) -> Answer:
    """What the mock answers, going by how many tools have been called."""
    match [message["content"] for message in messages if message["role"] == "tool"]:
        case []:
            return Answer("Let me look.", (("look_up", {"order_id": "order-1"}),))
        case [_]:
            return Answer(
                "It is lost, so I will ask for a refund.", (("refund", {"order_id": "order-1", "cents": 1900}),)
            )
        case results:
            return Answer(f"I have {results[-1]}. Sorry about that!")


async def main(directory: str) -> None:
    requests = itertools.count(1)

    def model(messages: list[dict[str, Any]]) -> Answer:
        print(f"[request {next(requests)} to the model]")
        return support_model(messages)

    with serve(model) as url:
        shop = Shop(url)
        async with open_host(directory, [Ticket], env=shop) as host:
            ticket = host.get(Ticket, "ticket-1")
            print("user:  Where is order-1?")
            await ticket.ask("question-1", "Where is order-1?")
            while not (approvals := await ticket.approvals()):
                await trio.sleep(0.05)
            print("awaiting approval:", approvals[0].tool, approvals[0].args)

        print("-- the host is shut down, and another is opened --")
        async with open_host(directory, [Ticket], env=shop) as host:
            ticket = host.get(Ticket, "ticket-1")
            await ticket.approve(approvals[0].id)
            messages: list[str] = []
            async for chunk in ticket.watch("question-1"):
                if isinstance(chunk, MessageStart):
                    messages[chunk.index :] = [""]
                else:
                    messages[-1] += chunk
            for message in messages:
                print("agent:", message)
            print("refunds:", list(shop.refunds.values()))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        trio.run(main, directory)
