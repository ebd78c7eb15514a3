"""A conversation with a model that streams its replies, calls tools, asks for approval and has sub-agents."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Literal, Protocol

import attrs
import trio

from actorhost import Agent, ObjectId, SettledRun, Step, StepFailedError, StreamWriter, TaskOptions, current_step, task


@attrs.frozen
class ToolCall:
    name: str
    argument: str


@attrs.frozen
class Message:
    role: Literal["user", "assistant", "tool"]
    text: str
    calls: tuple[ToolCall, ...] = ()


@attrs.frozen
class Retraction:
    tokens: int
    """How many of the latest tokens are void."""


@attrs.frozen
class Ticket:
    """Says which use of a tool a decision is about, and which agent or sub-agent waits for it."""

    chat: ObjectId
    run_id: str
    step: str


class Assistant(Protocol):
    def generate(self, history: list[Message]) -> AsyncGenerator[str | ToolCall, None]:
        """The model's next message. Asked again, it may word it differently."""

    async def use_tool(self, call: ToolCall, key: str) -> str:
        """A tool with an effect has it once for each `key`."""

    async def ask_approval(self, call: ToolCall, ticket: Ticket) -> None:
        """Show a person the call, once for each `ticket`. The answer goes to `decide` of the ticket's chat."""


class ChatAgent(Agent[Assistant]):
    """One object for each conversation. Every call is safe to repeat.

    A reply is a series of streams, one for each call of the model, all tagged with the id of the user's message. Until
    it is over exactly one of them is open: the next begins in the turn that ends the last, so a reader finds no gap.
    """

    task_options = TaskOptions(max_concurrent=1)  # Keeps in order the messages that were accepted without a queue.
    max_rounds = 8
    needs_approval = frozenset({"refund"})
    approval_timeout = "1 day"

    async def send(self, id: str, text: str) -> None:
        """Queue a message under an `id` of the client's choosing. It waits for earlier ones, even for days."""
        with self.ctx.storage.transaction():
            if self.tasks.run(self._answer, text, run_id=id, queue="turns").accepted:
                self._begin_part(id, 0)

    async def decide(self, ticket: Ticket, *, approved: bool) -> None:
        """Allow or refuse one use of a tool. Only the first decision counts, and only if it comes in time."""
        self.tasks.send_event(ticket.run_id, ticket.step, approved, id=ticket.step)

    async def stop(self, id: str) -> None:
        """Give up a reply, and with it the work of its sub-agents."""
        self.tasks.cancel(id)

    async def watch(self, id: str) -> AsyncIterator[str | Retraction]:
        """The reply to a message, from its first token. After a reset, clear the screen and call again."""
        if (run := self.tasks.get(id)) and run.state in ("pending", "cancelled"):
            await self._until_first_token(id)
        for part in itertools.count():
            async for token in self.streams.read(_stream_id(id, part), type=str):
                yield token.chunk
            if (ended := self.streams.status(_stream_id(id, part))) and ended.state == "errored":
                yield Retraction(ended.cursor)
            if self.streams.status(_stream_id(id, part + 1)) is None:
                return

    async def finished(self, id: str) -> SettledRun[str]:
        return await self.tasks.wait(id)

    async def history(self) -> list[Message]:
        return [message for _, message in self.ctx.storage.kv.list(prefix="message:", type=Message)]

    @task("answer@v1")
    async def _answer(self, text: str, step: Step) -> str:
        return await self._converse(text, step, may_delegate=True)

    @task("assist@v1")
    async def _assist(self, text: str, step: Step) -> str:
        """A sub-agent's one turn. It has an object, and so a history, of its own."""
        return await self._converse(text, step, may_delegate=False)

    async def _converse(self, text: str, step: Step, *, may_delegate: bool) -> str:
        step.compensate("end-reply", self._end_reply, step.run_id)
        step.compensate("answer-calls", self._answer_open_calls)
        await step.transaction("hear", self._hear, step.run_id, text)
        for round in range(self.max_rounds):
            message = await step.do(f"think:{round}", self._think, step.run_id)
            await step.transaction(f"say:{round}", self._say, step.run_id, message)
            if not message.calls:
                return message.text
            for index, call in enumerate(message.calls):
                try:
                    result = await self._use_tool(f"tool:{round}:{index}", call, step, may_delegate=may_delegate)
                except StepFailedError as failure:
                    result = f"error: {failure.error.message}"
                await step.transaction(f"note:{round}:{index}", self._remember, Message("tool", result))
        raise RuntimeError(f"the model still calls tools after {self.max_rounds} rounds")

    async def _use_tool(self, name: str, call: ToolCall, step: Step, *, may_delegate: bool) -> str:
        key = step.idempotency_key(name)
        # `patched` is false in a run that had begun this call before there were approvals and sub-agents.
        if call.name in self.needs_approval and await step.patched(name):
            await step.do(f"ask:{name}", self.env.ask_approval, call, Ticket(self.ctx.id, step.run_id, name))
            if not await step.wait_for_event(f"approval:{name}", name, timeout=self.approval_timeout, returns=bool):
                return "error: not approved"
        if call.name == "delegate" and await step.patched(name):
            if not may_delegate:
                return "error: a sub-agent cannot delegate"
            return await step.run(name, ChatAgent._assist, call.argument, on=self.ctx.get(type(self), key))
        return await step.do(name, self.env.use_tool, call, key)

    def _hear(self, id: str, text: str) -> None:
        self._remember(Message("user", text))
        self._begin_part(id, 0)  # `send` has done so already, but not for a sub-agent.

    async def _think(self, id: str) -> Message:
        stream, part = self._current_part(id)
        if stream.cursor:  # An earlier call was cut off, and a new one would not go on with the same words.
            stream.error("cut off")
            stream = self._begin_part(id, part + 1)
        text, calls = "", []
        async with contextlib.aclosing(self.env.generate(await self.history())) as pieces:
            async for piece in pieces:
                if stopped := current_step().signal.reason:  # A run that has compensations waits for its steps.
                    raise stopped
                if isinstance(piece, ToolCall):
                    calls.append(piece)
                else:
                    text += piece
                    stream.append(piece)
        return Message("assistant", text, tuple(calls))

    def _say(self, id: str, message: Message) -> None:
        self._remember(message)
        stream, part = self._current_part(id)
        stream.close()
        if message.calls:
            self._begin_part(id, part + 1)

    async def _until_first_token(self, id: str) -> None:
        """A message that is cancelled before its turn has no compensations, so its reader ends its stream."""

        async def end_once_settled() -> None:
            await self.tasks.wait(id)
            self._end_reply(id)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(end_once_settled)
            await anext(self.streams.read(_stream_id(id, 0)), None)
            nursery.cancel_scope.cancel()

    def _end_reply(self, id: str) -> None:
        for stream in self.streams.list(tag=id, state="streaming"):
            self.streams.open(stream.stream_id).error("stopped")

    async def _answer_open_calls(self) -> None:
        """Models refuse a history in which a call of a tool has no result."""
        history = await self.history()
        for _ in range(sum(len(message.calls) - (message.role == "tool") for message in history)):
            self._remember(Message("tool", "error: stopped"))

    def _remember(self, message: Message) -> None:
        count = self.ctx.storage.kv.get("count", 0)
        self.ctx.storage.kv.put(f"message:{count:09}", message)
        self.ctx.storage.kv.put("count", count + 1)

    def _begin_part(self, id: str, part: int) -> StreamWriter:
        return self.streams.open(_stream_id(id, part), tag=id, metadata=part)

    def _current_part(self, id: str) -> tuple[StreamWriter, int]:
        (status,) = self.streams.list(tag=id, state="streaming")
        return self.streams.open(status.stream_id), status.metadata


def _stream_id(id: str, part: int) -> str:
    return f"{id}/{part:04}"  # Padded, because streams that were begun at the same instant are listed by id.
