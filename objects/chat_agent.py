"""A conversation with a model that streams its replies and calls tools."""

import contextlib
import itertools
from collections.abc import AsyncGenerator, AsyncIterator
from typing import Literal, Protocol

import attrs

from actorhost import Agent, FailedRun, Schedule, SettledRun, Step, StepFailedError, StreamWriter, TaskOptions, task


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


class Assistant(Protocol):
    def generate(self, history: list[Message]) -> AsyncGenerator[str | ToolCall, None]:
        """The model's next message. Asked again, it may word it differently."""

    async def use_tool(self, call: ToolCall, key: str) -> str:
        """A tool with an effect has it once for each `key`."""


class ChatAgent(Agent[Assistant]):
    """One object for each conversation. Every call is safe to repeat.

    A reply is a series of streams, one for each call of the model, all tagged with the id of the user's message. Until
    it is over exactly one of them is open: the next begins in the turn that ends the last, so a reader finds no gap.
    """

    task_options = TaskOptions(max_concurrent=1)
    max_rounds = 8

    async def send(self, id: str, text: str) -> None:
        """Queue a message under an `id` of the client's choosing."""
        with self.ctx.storage.transaction():
            if self.tasks.run(self._answer, text, run_id=id).accepted:
                self._begin_part(id, 0)

    async def watch(self, id: str) -> AsyncIterator[str | Retraction]:
        """The reply to a message, from its first token. After a reset, clear the screen and call again."""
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

    async def on_error(self, error: Exception, source: FailedRun | Schedule) -> None:
        if isinstance(source, FailedRun):
            for stream in self.streams.list(tag=source.run_id, state="streaming"):
                self.streams.open(stream.stream_id).error(error)

    @task("answer@v1")
    async def _answer(self, text: str, step: Step) -> str:
        await step.transaction("hear", self._remember, Message("user", text))
        for round in range(self.max_rounds):
            message = await step.do(f"think:{round}", self._think, step.run_id)
            await step.transaction(f"say:{round}", self._say, step.run_id, message)
            if not message.calls:
                return message.text
            for index, call in enumerate(message.calls):
                name = f"tool:{round}:{index}"
                try:
                    result = await step.do(name, self.env.use_tool, call, step.idempotency_key(name))
                except StepFailedError as failure:
                    result = f"error: {failure.error.message}"
                await step.transaction(f"note:{round}:{index}", self._remember, Message("tool", result))
        raise RuntimeError(f"the model still calls tools after {self.max_rounds} rounds")

    async def _think(self, id: str) -> Message:
        stream, part = self._current_part(id)
        if stream.cursor:  # An earlier call was cut off, and a new one would not go on with the same words.
            stream.error("cut off")
            stream = self._begin_part(id, part + 1)
        text, calls = "", []
        async with contextlib.aclosing(self.env.generate(await self.history())) as pieces:
            async for piece in pieces:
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
