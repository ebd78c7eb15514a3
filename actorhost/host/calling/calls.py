"""Sends a message that has one answer, and waits for that."""

from __future__ import annotations

import asyncio
import functools
from collections.abc import Coroutine
from threading import get_ident
from typing import Any

import trio
from trio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled, in_trio_task

from actorhost.core.errors import SerializationError
from actorhost.core.reply import Reply
from actorhost.host.calling.caller import Caller, current_caller, send_from, senders_for
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import IMMUTABLE, decode
from actorhost.host.calling.exceptions import decode_error
from actorhost.host.calling.message import Encoded, Message, Pending


class Call(Reply):
    """The `Answer` of one message, and the reply that its sender awaits."""

    _receiver: Caller | None = None
    _pending: Pending | None = None
    _abandoned = False

    def __init__(self, client: Client) -> None:
        self._client = client

    @trio.lowlevel.enable_ki_protection
    def send(self, message: Message, senders: tuple[Caller, ...]) -> None:
        """Give the message to the router, once the writes of all its senders are durable."""
        client = self._client
        if client.tracer is not None:
            message.trace = client.tracer.headers()
        if senders:
            self._receiver, message.nested = senders[0], True
            send_from(senders, functools.partial(self._passed_gates, message))
        else:
            self._pending = client.router.send(message, self)

    def _passed_gates(self, message: Message, dropped: Exception | None) -> None:
        if dropped is not None:
            self.release(dropped)
            return
        self._pending = self._client.router.send(message, self)
        if self._abandoned:
            self.abandon()

    def abandon(self) -> None:
        self._abandoned = True
        if self._pending is not None:
            self._pending.cancel()

    def item(self, value: Encoded) -> None:
        raise NotImplementedError("this kind of message has no items")

    def finish(self, value: Encoded, error: Encoded | None) -> None:
        self._pending = None
        if error is not None:
            self.error = decode_error(error, self._client, self._receiver)
        elif type(value) in IMMUTABLE:
            self.value = value
        else:
            self._decode_into(self, value)
        self.release(None)

    def refused(self, error: Encoded) -> None:
        self.finish(None, error)

    def _decode_into(self, reply: Reply, value: Encoded) -> None:
        try:
            reply.value = decode(value, self._client, self._receiver)
        except SerializationError as error:
            reply.error = error


def is_cancelled() -> bool:
    """Whether the running trio task would raise `Cancelled` at its next checkpoint.

    `checkpoint_if_cancelled` suspends only then, and is several times quicker to ask than `current_effective_deadline`.
    """
    return next(checkpoint_if_cancelled().__await__(), None) is not None


@trio.lowlevel.enable_ki_protection
def make_call(client: Client, message: Message, owner: Caller | None = None) -> Coroutine[Any, Any, Any]:
    """Send a message now, so that calls start in the order written even if their tasks do not. Await the result.

    `owner` is the instance that the stub belongs to.
    """
    if get_ident() != client.thread:
        client.check_thread()
    if (in_trio := in_trio_task()) and is_cancelled():
        return _unless_cancelled(client, message, owner)
    call = Call(client)
    if owner is None and client.tracer is None and current_caller.get() is None:
        call._pending = client.router.send(message, call)
    else:
        call.send(message, senders_for(owner))
    return _answered(call.value) if call.done and in_trio and call.error is None else call.wait()


async def _answered(value: object) -> Any:
    """The other half of a checkpoint. As elsewhere in trio, what has taken effect is not cancelled afterwards."""
    await (cancel_shielded_checkpoint() if in_trio_task() else asyncio.sleep(0))
    return value


async def _unless_cancelled(client: Client, message: Message, owner: Caller | None) -> Any:
    await checkpoint_if_cancelled()
    return await make_call(client, message, owner)
