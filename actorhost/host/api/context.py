"""`self.ctx`: all that an object can do with its host."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextvars import ContextVar
from datetime import datetime
from typing import NoReturn, TypeVarTuple

import trio

from actorhost.core.calling import call
from actorhost.core.errors import InvalidInputError, ObjectResetError, TransactionError, contains
from actorhost.core.ids import ObjectId
from actorhost.core.times import Duration, duration_us, to_datetime
from actorhost.host.api.ending import Ending
from actorhost.host.api.extension import ObjectHost
from actorhost.host.calling.client import Client
from actorhost.host.calling.methods import Addressable
from actorhost.host.calling.stub import Namespace, O, id_of
from actorhost.host.messaging.arguments import store_call
from actorhost.host.messaging.messages import Messages
from actorhost.host.messaging.protocol import Purpose
from actorhost.host.sockets import Room, Rooms, WebSocket, auto_responded_at, tags_of
from actorhost.storage.contents import LABEL, Contents, decode_labels, encode_labels, stored_labels
from actorhost.storage.storage import Storage

Args = TypeVarTuple("Args")

BLOCK_SECONDS = 30

_current_block: ContextVar[object] = ContextVar("actorhost.block", default=None)


class _Aborted(BaseException):
    """Unwinds the code that called `abort`, past any `except Exception`."""


class Context:
    """Belongs to one activation. Once that has ended, it refuses everything."""

    def __init__(self, host: ObjectHost, storage: Storage, client: Client, rooms: Rooms) -> None:
        self.id: ObjectId = host.id
        self.storage = storage
        self._host = host
        self._client = client
        self._rooms = rooms
        self._block: object = self

    @functools.cached_property
    def _block_lock(self) -> trio.Lock:
        return trio.Lock()

    def now(self) -> datetime:
        """The time, in UTC. Under the simulator it is virtual."""
        return to_datetime(self._host.now())

    def namespace(self, cls: type[O]) -> Namespace[O]:
        self._host.file.check()
        return Namespace(self._client, cls, self._host)

    def get(self, cls: type[O], name_or_id: str | ObjectId) -> O:
        """A stub for another object, or for this one."""
        return self.namespace(cls).get(name_or_id)

    def id_of(self, stub: Addressable) -> ObjectId:
        return id_of(stub)

    def send(self, method: Callable[[*Args], Awaitable[object]], *args: *Args, after: Duration | None = None) -> str:
        """Have a stub's method called exactly once, without waiting for it. Gives the message's id.

        The message commits with the turn. Those from one object to another run in order, each after the last has ended.
        """
        call = store_call(method, args, self._client, "ctx.send")
        delay = 0 if after is None else duration_us(after, "after")
        return self._host.outbox.add(Purpose.SEND, call.to, call.method.name, call.arguments, after=delay)

    @property
    def messages(self) -> Messages:
        """What this object has sent, and has yet to have delivered."""
        self._host.file.check()
        return Messages(self._host.outbox)

    @property
    def labels(self) -> dict[str, str]:
        """A copy of what `set_labels` has stored."""
        self._host.file.check()
        return decode_labels(stored_labels(self._host.file.metadata))

    def set_labels(self, labels: Mapping[str, str]) -> None:
        """Replace the labels, by which `Namespace.list` finds the object. They commit with the turn."""
        self._host.check()
        file, new = self._host.file, encode_labels(labels)
        if new != (old := stored_labels(file.metadata)):
            for label in (*old, *new):
                file.set_metadata(LABEL + label, 1 if label in new else None)
            self._host.change_catalog(Contents(labels=new))

    def wait_until(self, fn: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        """Run `fn(*args)` in the background. It keeps the object awake, and does not survive its death."""
        if inspect.iscoroutine(fn):
            fn.close()
        if not callable(fn):
            raise InvalidInputError("wait_until takes a function and its arguments: wait_until(self.work, 1)")
        self._host.check()
        self._host.spawn(call, fn, *args)

    @contextlib.asynccontextmanager
    async def block_concurrency(self) -> AsyncIterator[None]:
        """Hold back new calls, alarms and jobs for the length of a block. Code that is already running goes on.

        One block runs at a time, and blocks nest. An exception that leaves the block, or 30 seconds in it, resets the
        object, because its memory may be half set up.
        """
        self._host.check()
        if _current_block.get() is self._block:
            yield
            return
        with self._host.holding_events():
            async with self._block_lock:
                self._block = object()
                token = _current_block.set(self._block)
                try:
                    with self._host.time_limit(BLOCK_SECONDS, "block_concurrency()"):
                        yield
                except BaseException as error:
                    if contains(error, Exception):
                        reset = ObjectResetError(f"{self.id!r} was reset: block_concurrency() raised {error!r}")
                        reset.__cause__ = error
                        self._host.end(Ending.ABORTED, reset)
                    raise
                finally:
                    self._block = self
                    _current_block.reset(token)

    def abort(self, reason: object = "aborted", *, retry_alarm: bool = True) -> NoReturn:
        """Reset the object at once. The turn's writes are dropped, and callers get `ObjectResetError`.

        If `alarm()` is running, that counts as one of its failures; with `retry_alarm=False`, as its last.
        """
        self._host.check()
        error = ObjectResetError(f"{self.id!r} was reset by abort(): {reason}")
        self._host.end(Ending.ABORTED if retry_alarm else Ending.ABORTED_FOR_GOOD, error)
        raise _Aborted

    def destroy(self) -> None:
        """Remove the object: its file, its alarm and its jobs. A later call finds an empty one.

        The code that asks may go on to return, and its caller gets that answer once the file is gone. All else, and
        any further await, is cancelled. Until the file is gone, a crash brings the object back as it last committed.
        """
        self._host.check()
        if self._host.transactions.active:
            raise TransactionError("destroy() cannot be undone, so it cannot be called inside a transaction")
        self._host.delete()

    # WebSockets

    def accept_web_socket(self, ws: WebSocket, tags: Iterable[str] = (), *, subprotocol: str | None = None) -> None:
        """In `web_socket_open`, take a socket. From then on the host holds it, whether or not the object is awake."""
        self._room().accept(ws, tags, subprotocol)

    def get_web_sockets(self, tag: str | None = None) -> list[WebSocket]:
        """The open sockets, or those with a tag, oldest first."""
        self._host.file.check()
        room = self._rooms.find(self.id)
        return [] if room is None else room.sockets(tag)

    def get_tags(self, ws: WebSocket) -> list[str]:
        return tags_of(ws)

    def set_web_socket_auto_response(self, request: str | None = None, response: str | None = None) -> None:
        """Have the host answer the text `request` with `response`, without waking the object. No arguments clear it."""
        self._room().set_auto_response(request, response)

    def get_web_socket_auto_response(self) -> tuple[str, str] | None:
        self._host.file.check()
        room = self._rooms.find(self.id)
        return None if room is None else room.auto_response

    def get_web_socket_auto_response_timestamp(self, ws: WebSocket) -> datetime | None:
        return auto_responded_at(ws)

    def _room(self) -> Room:
        self._host.check()
        return self._rooms.get_or_create(self.id)
