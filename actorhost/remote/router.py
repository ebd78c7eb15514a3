"""The caller's end of a link: the `Router` that takes messages to a host in another process."""

from __future__ import annotations

import contextlib
import contextvars
import enum
import io
import itertools
import math
import pickle
from collections.abc import Awaitable, Callable
from typing import Any, NoReturn

import trio

from actorhost.core.errors import (
    ActorHostError,
    HostClosedError,
    HostUnavailableError,
    ObjectResetError,
    OverloadedError,
    SerializationError,
    UsageError,
)
from actorhost.core.wakeup import Wakeup
from actorhost.host.calling.client import Client
from actorhost.host.calling.encoding import Live, encode
from actorhost.host.calling.exceptions import encode_error
from actorhost.host.calling.message import Answer, Encoded, Message, Pending, Router, Source
from actorhost.remote import frames
from actorhost.remote.frames import CALL, CANCEL, ERROR, HELLO, ITEM, NEXT, RESULT, SUPPLY, ProtocolError
from actorhost.remote.link import Link, Pipe

MAX_CALLS = 100_000
"""How many one process can have in flight."""
FIRST_PAUSE_SECONDS = 0.004
LONGEST_PAUSE_SECONDS = 0.1
GREETING_SECONDS = 10
FIRST_TRY_SECONDS = 1
SHORTEST_WAIT_SECONDS = 0.2
"""However short `wait` is, a call has this long to find a host that is there."""
FLUSH_SECONDS = 1

Dial = Callable[[], contextlib.AbstractContextManager[Pipe]]


class Role(enum.StrEnum):
    """What a process is to the host that it links to."""

    CLIENT = "client"
    STANDBY = "standby"
    """It will take over when the host has gone."""
    OPERATOR = "operator"
    """It has none of the program's classes, and may not trust the host. It gets plain data, and errors as text."""


class CommandFailedError(ActorHostError):
    """The host refused an operator's command, or could not carry it out."""


class _Channel:
    """One message, until it is answered. It is the `Pending` that its sender holds."""

    __slots__ = ("answer", "cancelled", "deadline", "link", "message", "next_hop", "number", "payload", "router")

    deadline: float
    """While it waits for a host."""

    def __init__(self, router: RemoteRouter, number: int, message: Message, answer: Answer, payload: bytes) -> None:
        self.router = router
        self.number = number
        self.message = message
        self.answer = answer
        self.payload = payload
        self.cancelled = False
        self.link: Link | None = None
        """While a host has it."""
        self.next_hop: Pending | None = None
        """Once this process has taken over, and has it itself."""

    def ask_next(self) -> None:
        if self.link is not None:
            self.router.send_frame(self, NEXT, b"")
        elif self.next_hop is not None:
            self.next_hop.ask_next()

    def cancel(self) -> None:
        if not self.cancelled:
            self.cancelled = True
            if self.next_hop is not None:
                self.next_hop.cancel()
            self.router.cancelled(self)


class _NotInline:
    """The answer of a message that is no longer being sent from its sender's task."""

    inline = False

    def __init__(self, answer: Answer) -> None:
        self.item, self.finish, self.refused = answer.item, answer.finish, answer.refused


class RemoteRouter:
    """Keeps a link to whichever process holds the objects, and sends each message at most once to its object.

    A message *waits* while there is no host, or while the host is leaving. It goes back to waiting only if it is known
    not to have started: it was never written, or it was refused, or the host said goodbye without answering it. Those
    that wait are sent to the next host in the order in which they were made. Any other that loses its link fails with
    `ObjectResetError`.

    A standby calls `take_over` whenever it has no link. If that gives a router, this one hands over to it, and ends.
    """

    def __init__(
        self,
        client: Client,
        dial: Dial,
        wait: float,
        context: contextvars.Context,
        role: Role = Role.CLIENT,
        take_over: Callable[[], Awaitable[Router | None]] | None = None,
    ) -> None:
        self._client = client
        self._dial = dial
        self._wait = max(wait, SHORTEST_WAIT_SECONDS)
        self._context = context
        self._role = role
        self._take_over = take_over
        self._loads: Callable[[bytes], Any] = _load_plain if role is Role.OPERATOR else pickle.loads

        self._numbers = itertools.count(1)
        self._waiting: dict[int, _Channel] = {}
        self._sent: dict[int, _Channel] = {}
        self._pulling: dict[int, list[trio.CancelScope]] = {}
        self._link: Link | None = None
        self._accepting = self._said_goodbye = False
        """Whether the link's host has greeted us, and is not leaving."""
        self._successor_due = -math.inf
        self._problem = "it has not answered"
        self._refusal: Exception | None = None

        self._first_try = trio.CancelScope()
        self._needed, self._deadlines_moved, self._fewer_calls = Wakeup(), Wakeup(), Wakeup()
        self._greeting, self._scope = trio.CancelScope(), trio.CancelScope()
        self._ended = trio.Event()
        trio.lowlevel.spawn_system_task(self._run, name="actorhost link", context=context.copy())

    async def wait_for_first_try(self) -> None:
        """Wait until it is known whether there is a host now, or one has been slow to say."""
        with self._first_try:
            await trio.sleep_forever()

    def report(self, problem: str) -> None:
        """Say why there is no host, to those who wait for one."""
        self._problem = problem
        self._first_try.cancel()

    async def close(self, drain: float) -> None:
        """Give the calls that somebody still waits for this long, and end the rest. This cannot be cancelled."""
        self._refusal = HostClosedError("the connection to the host has been closed")
        try:
            with trio.move_on_after(drain, shield=True):
                while not self._ended.is_set() and self._has_calls_to_finish():
                    await self._fewer_calls.wait()
        finally:
            with trio.CancelScope(shield=True):
                if self._link is None:
                    self._scope.cancel()
                else:
                    self._scope.relative_deadline = FLUSH_SECONDS
                    self._link.finish()
                await self._ended.wait()

    def _has_calls_to_finish(self) -> bool:
        channels = itertools.chain(self._waiting.values(), self._sent.values())
        return any(not (each.cancelled or each.message.kind.has_items) for each in channels)

    # As the router

    def send(self, message: Message, answer: Answer) -> Pending | None:
        try:
            if self._refusal is not None:
                raise self._refusal.with_traceback(None)
            if len(self._sent) + len(self._waiting) >= MAX_CALLS:
                raise OverloadedError(f"this process has {MAX_CALLS:,} calls in flight. Make fewer at once.")
            arguments = message.arguments
            payload = frames.pack_message(
                message, self._source(message).head() if type(arguments) is Live else arguments
            )
        except ActorHostError as error:
            answer.finish(None, encode_error(error, self._client))
            return None
        channel = _Channel(self, next(self._numbers), message, answer, payload)
        self._transmit(channel) if self._accepting else self._hold(channel)
        return channel

    def _source(self, message: Message) -> Source:
        assert isinstance(message.arguments, Live) and message.arguments.source is not None
        return message.arguments.source

    def _transmit(self, channel: _Channel) -> None:
        channel.link, self._sent[channel.number] = self._link, channel
        self.send_frame(channel, CALL, channel.payload)

    def _hold(self, channel: _Channel) -> None:
        channel.link = None
        if channel.cancelled:
            self._fail(channel, HostUnavailableError("the call was cancelled before a host had taken it"))
            return
        channel.deadline = max(trio.current_time(), self._successor_due) + self._wait
        self._waiting[channel.number] = channel
        self._deadlines_moved.notify_by(channel.deadline)
        self._needed.notify()

    def _take_waiting(self) -> list[_Channel]:
        waiting, self._waiting = self._waiting, {}
        return [waiting[number] for number in sorted(waiting)]

    def _fail(self, channel: _Channel, error: Exception) -> None:
        channel.answer.finish(None, encode_error(error, self._client))
        self._fewer_calls.notify()

    # For the channels

    def send_frame(self, channel: _Channel, type: int, payload: bytes) -> None:
        if channel.link is not None:
            channel.link.send(channel.number, type, payload, channel.message.id.hex, alone=len(self._sent) == 1)

    def cancelled(self, channel: _Channel) -> None:
        if self._waiting.pop(channel.number, None):
            self._hold(channel)
        self.send_frame(channel, CANCEL, b"")
        self._fewer_calls.notify()

    # Frames from the host

    def _receive(self, number: int, type: int, payload: bytes) -> None:
        if (channel := self._sent.get(number)) is None:
            self._receive_for_link(type, payload)
        elif ITEM <= type <= ERROR:
            try:
                value = self._loads(payload)
            except Exception as error:
                unreadable = f"the answer of {channel.message.name}() cannot be read in this process: {error}"
                channel.cancel()
                type, value = ERROR, encode_error(SerializationError(unreadable), self._client)
            if type == ITEM:
                channel.answer.item(value)
                return
            self._forget(channel)
            channel.answer.finish(value, None) if type == RESULT else channel.answer.finish(None, self._error(value))
        elif type == frames.PULL:
            self._pulling.setdefault(number, []).append(scope := trio.CancelScope())
            trio.lowlevel.spawn_system_task(
                self._supply, channel, payload.decode(), scope, context=self._context.copy()
            )
        elif type == frames.REFUSED:
            self._forget(channel)
            self._hold(channel)

    def _error(self, sent: Encoded) -> Encoded:
        return encode_error(CommandFailedError(sent), self._client) if isinstance(sent, str) else sent

    def _receive_for_link(self, type: int, payload: bytes) -> None:
        if type == HELLO:
            self._client.outlines = self._loads(frames.after_greeting(payload))
            self._greeting.deadline, self._accepting, self._successor_due = math.inf, True, -math.inf
            self._first_try.cancel()
            for channel in self._take_waiting():
                self._transmit(channel)
        elif type == frames.LEAVING:
            self._accepting, self._problem = False, "the last one was shutting down"
            self._successor_due = trio.current_time() + float(payload)
        elif type == frames.GOODBYE:
            self._accepting, self._said_goodbye = False, True

    def _forget(self, channel: _Channel) -> None:
        channel.link = None
        del self._sent[channel.number]
        if self._pulling:
            for scope in self._pulling.pop(channel.number, ()):
                scope.cancel()
        if self._refusal is not None:
            self._fewer_calls.notify()

    async def _supply(self, channel: _Channel, question: str, scope: trio.CancelScope) -> None:
        """Answer one `PULL`."""
        with scope:
            try:
                value = await self._source(channel.message).pull(question)
                payload = frames.pack((question, encode(value, self._client, "a part of a request"), None))
            except BaseException as error:
                if isinstance(error, trio.Cancelled):
                    raise
                payload = frames.pack((question, None, encode_error(error, self._client)))
            self.send_frame(channel, SUPPLY, payload)
        with contextlib.suppress(KeyError):
            self._pulling[channel.number].remove(scope)

    # Its tasks

    async def _run(self) -> None:
        try:
            with self._scope:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(self._expire)
                    await self._keep_linked()
                    self._scope.cancel()
        finally:
            self._refusal = self._refusal or HostClosedError("the connection to the host has been closed")
            for channel in self._take_waiting():
                self._fail(channel, self._refusal)
            self._first_try.cancel()
            self._ended.set()
            self._fewer_calls.notify()

    async def _keep_linked(self) -> None:
        pause = FIRST_PAUSE_SECONDS
        while self._refusal is None or self._has_calls_to_finish():
            if self._take_over is not None and (router := await self._take_over()) is not None:
                self._client.router = router
                for channel in self._take_waiting():
                    channel.next_hop = router.send(channel.message, _NotInline(channel.answer))
                return
            if await self._run_link():
                pause = FIRST_PAUSE_SECONDS
            else:
                self._first_try.cancel()
                await trio.sleep(pause)
                pause = min(pause * 1.5, LONGEST_PAUSE_SECONDS)
            if self._take_over is None and not (self._waiting or self._refusal):
                await self._needed.wait()

    async def _run_link(self) -> bool:
        """Link to the host, for as long as that lasts. Say whether there was one."""
        self._greeting = trio.CancelScope(relative_deadline=GREETING_SECONDS)
        self._said_goodbye = False
        try:
            with self._greeting, self._dial() as pipe:
                self._problem = "it has not answered. It may be blocked, or have too many connections"
                self._link = link = Link(pipe, self._receive, guarded=False)
                self._first_try.relative_deadline = min(self._wait, FIRST_TRY_SECONDS)
                link.send(0, HELLO, frames.hello(self._role.value), None)
                try:
                    await link.run()
                finally:
                    self._lost(link)
        except UsageError as error:
            self._problem = str(error)
            for channel in self._take_waiting():
                self._fail(channel, error)
        except (OSError, ProtocolError) as error:
            self._problem = str(error)
        except Exception as error:
            self._problem = f"it has sent what cannot be read: {error!r}"
        return self._greeting.deadline == math.inf

    def _lost(self, link: Link) -> None:
        self._link, self._accepting = None, False
        if self._successor_due > (now := trio.current_time()):  # The hand-over's drain has taken less than it might.
            self._successor_due = now
            for channel in self._waiting.values():
                channel.deadline = min(channel.deadline, now + self._wait)
            self._deadlines_moved.notify()
        for channel in list(self._sent.values()):
            self._forget(channel)
            if self._said_goodbye or (channel.number, CALL) in link.unsent():
                self._hold(channel)
            else:
                cause = "this process disconnected" if self._refusal else "the link to its host was lost"
                self._fail(channel, ObjectResetError(f"{channel.message.id!r} had not answered when {cause}"))

    async def _expire(self) -> None:
        """Fail each message that has waited for too long. Deadlines come in the order in which they were set."""
        while True:
            first = next(iter(self._waiting.values()), None)
            if first is None or first.deadline > trio.current_time():
                await self._deadlines_moved.wait_until(math.inf if first is None else first.deadline)
                continue
            del self._waiting[first.number]
            reason = f"no host of {self._client.location} took the call within {self._wait:g} s: {self._problem}"
            self._fail(first, HostUnavailableError(reason.removesuffix(".") + ". The call has not started."))


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise pickle.UnpicklingError(f"{module}.{name} is not plain data")


def _load_plain(payload: bytes) -> object:
    return _PlainUnpickler(io.BytesIO(payload)).load()
