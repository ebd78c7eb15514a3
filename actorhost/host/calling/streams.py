"""Sends a message whose answer is a series of items, and reads those one at a time."""

from __future__ import annotations

import contextlib
from typing import Any

import trio

from actorhost.core.crossing import checkpoint, in_trio_task
from actorhost.core.errors import UsageError
from actorhost.core.reply import Reply
from actorhost.host.calling.caller import Caller, send_from, senders_for
from actorhost.host.calling.calls import Call
from actorhost.host.calling.client import Client
from actorhost.host.calling.message import Encoded, Message


class _Items(Call):
    """A call that gives one item for each that is asked for. Its own reply is the end."""

    def __init__(self, client: Client) -> None:
        super().__init__(client)
        self.next = Reply()
        """Of the item that was asked for last. The first is asked for by the message itself."""

    def send(self, message: Message, senders: tuple[Caller, ...]) -> None:
        super().send(message, senders)
        if self._receiver is not None and not self.done:
            self._receiver.reading[self] = None

    def ask(self, senders: tuple[Caller, ...]) -> None:
        """That tells the generator that its reader has the last item, so it is output like a call."""
        self.next = item = Reply()
        send_from(senders, lambda dropped: self.ask_next() if dropped is None else item.release(dropped))
        if self.done:
            item.release(self._ending())

    def ask_next(self) -> None:
        if self._pending is not None:
            self._pending.ask_next()

    def cancel(self) -> None:
        self.abandon()

    def item(self, value: Encoded) -> None:
        self._decode_into(self.next, value)
        self.next.release(None)

    def release(self, reason: Exception | None) -> None:
        super().release(reason)
        if self.value is not None:  # An answer that has come whole counts as its only item.
            self.next.value = self.value
            self.next.release(None)
        else:
            self.next.release(self._ending())
        if self._receiver is not None:
            self._receiver.reading.pop(self, None)

    def _ending(self) -> Any:
        return self.error or StopAsyncIteration()


class Stream:
    """The reader's end. Closing it, dropping it or cancelling a read ends the generator inside the object."""

    _closed = True  # If a Ctrl-C cuts `__init__` short, there is nothing to end.

    def __init__(self, client: Client, message: Message, owner: Caller | None) -> None:
        self._client = client
        self._message: Message | None = message
        self._owner = owner
        self._token = client.token
        self._items = _Items(client)
        self._asked = self._reading = self._closed = False

    def begin(self) -> None:
        """Send the message now. Otherwise the first read does."""
        message, self._message, self._asked = self._message, None, True
        assert message is not None
        self._items.send(message, senders_for(self._owner))

    @trio.lowlevel.enable_ki_protection
    def __del__(self) -> None:
        # This may run in any thread, and a Ctrl-C that landed here unprotected would be lost.
        if not self._closed and self._message is None and not self._items.done:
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
            elif not self._asked:
                self._items.ask(senders_for(self._owner))
            self._asked = False
            return await self._items.next.wait()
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
