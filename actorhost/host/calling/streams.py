"""Sends a message whose answer is a series of items, and reads those one at a time."""

from __future__ import annotations

import contextlib
from typing import Any

import trio
from trio.lowlevel import in_trio_task

from actorhost.core.bridge.either import checkpoint
from actorhost.core.errors import UsageError
from actorhost.core.reply import Reply
from actorhost.host.calling.caller import Caller, send_from, senders_for
from actorhost.host.calling.calls import Call
from actorhost.host.calling.client import Client
from actorhost.host.calling.exceptions import decode_error
from actorhost.host.calling.message import Encoded, Message


class Items(Call):
    """A call that gives one item for each that is asked for. Its own reply is the first, which the message asks for.

    An answer that comes whole counts as the only item.
    """

    ended = False
    _failure: Exception | None = None
    _later: Reply | None = None
    """Of the item that was asked for last, unless that is the first."""

    def begin(self, message: Message, owner: Caller | None) -> None:
        self.send(message, senders_for(owner))
        if self._receiver is not None and not self.ended:
            self._receiver.reading[self] = None

    def ask(self, owner: Caller | None) -> Reply:
        """That tells the generator that its reader has the last item, so it is output like a call."""
        self._later = item = Reply()
        self.value = None  # A stream that lasts would keep its first item.
        send_from(senders_for(owner), lambda dropped: self.ask_next() if dropped is None else item.release(dropped))
        if self.ended:
            item.release(self._failure or StopAsyncIteration())
        return item

    def ask_next(self) -> None:
        if self._pending is not None:
            self._pending.ask_next()

    def cancel(self) -> None:
        self.abandon()

    def item(self, value: Encoded) -> None:
        reply = self._later or self
        self._decode_into(reply, value)
        Reply.release(reply, None)

    def finish(self, value: Encoded, error: Encoded | None) -> None:
        self._pending = None
        if value is not None:
            self.item(value)
        self.release(None if error is None else decode_error(error, self._client, self._receiver))

    def release(self, reason: Exception | None) -> None:
        """There will be no more items."""
        self.ended, self._failure = True, reason
        if not (reply := self._later or self).done:
            Reply.release(reply, reason or StopAsyncIteration())
        if self._receiver is not None:
            self._receiver.reading.pop(self, None)


class Stream:
    """The reader's end. Closing it, dropping it or cancelling a read ends the generator inside the object."""

    _closed = True  # If a Ctrl-C cuts `__init__` short, there is nothing to end.

    def __init__(
        self, client: Client, message: Message | None, owner: Caller | None, items: Items | None = None
    ) -> None:
        """The first read sends `message`. In its place there may be the `items` of one whose first has been read."""
        self._client = client
        self._message = message
        self._owner = owner
        self._token = client.token
        self._items = items or Items(client)
        self._asked = self._reading = self._closed = False

    def begin(self) -> None:
        """Send the message now."""
        message, self._message, self._asked = self._message, None, True
        assert message is not None
        self._items.begin(message, self._owner)

    @trio.lowlevel.enable_ki_protection
    def __del__(self) -> None:
        # This may run in any thread, and a Ctrl-C that landed here unprotected would be lost.
        if not self._closed and self._message is None and not self._items.ended:
            with contextlib.suppress(trio.RunFinishedError):
                self._token.run_sync_soon(self._items.cancel)

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Any:
        if self._reading:
            raise UsageError("two tasks are reading one stream. Call the method once for each.")
        if self._closed:
            raise StopAsyncIteration
        self._client.check_thread()
        if not self._asked and in_trio_task():
            await trio.lowlevel.checkpoint_if_cancelled()
        self._reading = True
        try:
            if self._message is not None:
                self.begin()
            reply = self._items if self._asked else self._items.ask(self._owner)
            self._asked = False
            return await reply.wait()
        except BaseException:
            self._close()
            raise
        finally:
            self._reading = False

    async def aclose(self) -> None:
        self._close()
        await checkpoint()

    def _close(self) -> None:
        self._closed = True
        self._items.cancel()
