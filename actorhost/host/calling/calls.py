"""Sends a message that has one answer, and waits for that."""

from __future__ import annotations

import functools
from collections.abc import Coroutine
from threading import get_ident
from typing import Any

import trio
from trio.lowlevel import cancel_shielded_checkpoint, checkpoint_if_cancelled, in_trio_task

from actorhost.core.errors import SerializationError
from actorhost.core.reply import Reply
from actorhost.core.trio_internals import is_cancelled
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

    def __init__(self, client: Client, inline: bool = False) -> None:
        self._client = client
        self.inline = inline

    @trio.lowlevel.enable_ki_protection
    def send(self, message: Message, senders: tuple[Caller, ...]) -> None:
        """Give the message to the router, once the writes of all its senders are durable."""
        client = self._client
        if senders or client.tracer is not None:
            trace = None if client.tracer is None else client.tracer.headers()
            message = Message(message.id, message.kind, message.name, message.arguments, bool(senders), trace)
        if senders:
            self._receiver = senders[0]
            send_from(senders, functools.partial(self._passed_gates, message))
        else:
            self.inline = in_trio_task()
            self._pending = client.router.send(message, self)

    def _passed_gates(self, message: Message, dropped: Exception | None) -> None:
        if dropped is not None:
            self.release(dropped)
        else:
            self.send_now(message)

    def send_now(self, message: Message) -> None:
        """For a message that has passed its senders' gates."""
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


@trio.lowlevel.enable_ki_protection
def make_call(client: Client, message: Message, owner: Caller | None = None) -> Coroutine[Any, Any, Any]:
    """Send a message now, so that calls start in the order written even if their tasks do not. Await the result.

    `owner` is the instance that the stub belongs to.
    """
    if get_ident() != client.thread:
        client.check_thread()
    if (in_trio := in_trio_task()) and is_cancelled():
        return _unless_cancelled(client, message, owner)
    if owner is not None or client.tracer is not None or current_caller.get() is not None:
        (call := Call(client)).send(message, senders_for(owner))
        return call.wait()
    call = Call(client, in_trio)
    call._pending = client.router.send(message, call)
    return _answered(call.value) if call.done and in_trio and call.error is None else call.wait()


async def _answered(value: object) -> Any:
    """The other half of a checkpoint. As elsewhere in trio, what has taken effect is not cancelled afterwards."""
    await cancel_shielded_checkpoint()
    return value


async def _unless_cancelled(client: Client, message: Message, owner: Caller | None) -> Any:
    await checkpoint_if_cancelled()
    return await make_call(client, message, owner)
