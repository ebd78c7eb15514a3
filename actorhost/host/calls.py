"""A call's way from a stub to a method, and back."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any

import trio

from actorhost.core.crossing import checkpoint, in_trio_task
from actorhost.core.errors import UsageError, contain
from actorhost.core.reply import Reply
from actorhost.core.tracing import span
from actorhost.core.trio_internals import is_cancelled, running_task
from actorhost.host.copying import IMMUTABLE, Copier
from actorhost.host.current import send_from, senders_for
from actorhost.host.ids import ObjectId, attributes_of
from actorhost.host.methods import Method, refuse

if TYPE_CHECKING:
    from actorhost.host.activation import Activation
    from actorhost.host.host import Host


class Call(Reply):
    """An event that runs a method. It stays in its activation's `calls` until it has an answer."""

    __slots__ = (
        "_args",
        "_copier",
        "_kwargs",
        "_parent_span",
        "_receiver",
        "depth",
        "id",
        "method",
        "returned",
        "task",
    )

    def __init__(self, id: ObjectId, method: Method, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        Reply.__init__(self)
        self._copier: Copier | None = None
        if method.copies and (kwargs or (args and not IMMUTABLE.issuperset(map(type, args)))):
            self._copier = Copier()
            args, kwargs = self._copier.value((args, kwargs), f"the arguments of {method.name}()")
        self.id = id
        self.method = method
        self.depth = 0
        """How many objects wait, one on the next, for this call."""
        self.returned = False
        self.task: trio.lowlevel.Task | None = None
        self._parent_span: object = None
        self._receiver: Activation | None = None
        self._args = args
        self._kwargs = kwargs

    @trio.lowlevel.enable_ki_protection
    def send(self, host: Host, owner: Activation | None = None, *, inline: bool = False) -> None:
        """Put the call in line. One that an object makes, or that goes through its stub, waits for its writes first."""
        if host.runtime.tracer is not None:
            self._parent_span = host.runtime.tracer.here()
        if not (senders := senders_for(owner)):
            host.runtime.submit(self, inline=inline)
            return
        self._receiver = senders[0]
        self.depth = senders[-1].depth + 1
        send_from(senders, lambda reason: host.runtime.submit(self) if reason is None else self.release(reason))

    @trio.lowlevel.disable_ki_protection
    async def run(self, activation: Activation) -> None:
        value, error = None, None
        self.task = running_task()
        try:
            if activation.runtime.tracer is None:
                value = await self._invoke(activation)
            else:
                with self._span(activation):
                    value = await self._invoke(activation)
            if type(value) not in IMMUTABLE:
                value = self._copy(value)
        except BaseException as raised:
            error = self._copy_error(contain(raised))
        finally:
            self.task = None
        if not self.done:
            self.value, self.error, self.returned = value, error, True
        self._answer(activation, error)

    @trio.lowlevel.enable_ki_protection
    def _answer(self, activation: Activation, error: Exception | None = None) -> None:
        """Between leaving the activation's calls and reaching its gate, nothing else would release this call."""
        if activation.answered(self):
            if error is not None and self.abandoned:
                self._report(activation, error)
            activation.file.gate.hold(self.release)

    def _span(self, activation: Activation) -> contextlib.AbstractContextManager[object]:
        name = f"{self.id.namespace}.{self.method.name}"
        return span(activation.runtime.tracer, name, attributes_of(activation.id), self._parent_span)

    def _report(self, activation: Activation, error: Exception) -> None:
        """Nobody is left to raise it in."""
        activation.emit("call:failed", {"method": self.method.name}, error)

    def _invoke(self, activation: Activation) -> Any:
        instance, method = activation.instance, self.method
        if method.function in activation.reserved:
            raise refuse(type(instance), method.name, activation.reserved[method.function])
        if activation.probing:
            activation.probe(f"call:{method.name}")
            activation.file.check()
        if self._copier is not None:
            self._copier.hand_to(activation)
        return method.function(instance, *self._args, **self._kwargs)

    def _copy(self, result: object) -> object:
        if not self.method.copies:
            return result
        copier = Copier()
        result = copier.value(result, f"what {self.method.name}() gave")
        copier.hand_to(self._receiver)
        return result

    def _copy_error(self, error: Exception) -> Exception:
        copier = Copier()
        error = copier.error(error)
        copier.hand_to(self._receiver)
        return error


def make_call(
    host: Host,
    id: ObjectId,
    method: Method,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    owner: Activation | None = None,
) -> Coroutine[Any, Any, Any]:
    """Make the call now, so that calls start in the order written even if their tasks do not.

    `owner` is the instance that the stub belongs to.
    """
    host.runtime.check_caller()
    call = Call(id, method, args, kwargs)
    task = running_task()
    if task is not None and is_cancelled(task):
        return _unless_cancelled(host, call, owner)
    call.send(host, owner, inline=method.instant and task is not None)
    return call.wait()


async def _unless_cancelled(host: Host, call: Call, owner: Activation | None) -> Any:
    await trio.lowlevel.checkpoint_if_cancelled()
    call.send(host, owner)
    return await call.wait()


class StreamCall(Call):
    """An event that runs an async generator, one item for each that its reader asks for."""

    __slots__ = ("_asked", "_detached", "_ending", "_item", "_raised", "_scope")

    def __init__(self, id: ObjectId, method: Method, args: tuple[object, ...], kwargs: dict[str, object]) -> None:
        super().__init__(id, method, args, kwargs)
        self._scope = trio.CancelScope()
        self._asked = trio.Event()
        self._item = Reply()
        self._detached = False
        self._raised: Exception | None = None
        self._ending: Exception | None = None

    def send(self, host: Host, owner: Activation | None = None, *, inline: bool = False) -> None:
        super().send(host, owner)
        if self._receiver is not None and self._ending is None:
            self._receiver.reading[self] = None

    def ask(self, senders: tuple[Activation, ...] = ()) -> Reply:
        """Ask for the next item. That tells the generator that its reader has the last, so it is output like a call."""
        self._item = item = Reply()
        send_from(senders, lambda reason: self._asked.set() if reason is None else item.release(reason))
        if self._ending is not None:
            item.release(self._ending)
        return item

    def cancel(self) -> None:
        if not self._detached:
            self._scope.cancel()

    def release(self, reason: Exception | None) -> None:
        self._ending = self._ending or reason or self._raised or StopAsyncIteration()
        self._item.release(self._ending)
        if self._receiver is not None:
            self._receiver.reading.pop(self, None)

    async def run(self, activation: Activation) -> None:
        self.task = trio.lowlevel.current_task()
        try:
            with self._scope, self._span(activation):
                await self._produce(activation)
        except BaseException as error:
            self._raised = self._copy_error(contain(error))
            if self._scope.cancel_called or self._detached:
                self._report(activation, self._raised)
        finally:
            self.task = None
        self.returned = True
        self._answer(activation)

    async def _produce(self, activation: Activation) -> None:
        async with contextlib.aclosing(self._invoke(activation)) as items:
            async for item in items:
                await self._offer(activation, item)

    async def _offer(self, activation: Activation, item: object, *, last: bool = False) -> None:
        """Send an item, and wait until the next is wanted. After the `last`, the reader's leaving stops nothing."""
        self._asked = trio.Event()
        self._item.value = self._copy(item)
        activation.send(self._item.release)
        self._detached = last
        if not last:
            await self._asked.wait()


class Stream:
    """The reader's end. Closing it, dropping it or cancelling a read ends the generator inside the object."""

    def __init__(self, host: Host, call: StreamCall, owner: Activation | None = None) -> None:
        self._host = host
        self._call = call
        self._owner = owner
        self._started = self._reading = self._closed = False
        self._first: Reply | None = None

    def begin(self, send: Callable[[], None]) -> None:
        """Ask for the first item, and have `send` put the call in line."""
        self._started, self._first = True, self._call.ask()
        send()

    @trio.lowlevel.enable_ki_protection
    def __del__(self) -> None:
        # This may run in any thread, and a Ctrl-C that landed here unprotected would be lost.
        if self._started and not self._closed:
            with contextlib.suppress(trio.RunFinishedError):
                self._host.runtime.token.run_sync_soon(self._call.cancel)

    def __aiter__(self) -> Stream:
        return self

    async def __anext__(self) -> Any:
        if self._reading:
            raise UsageError("two tasks are reading one stream. Call the method once for each.")
        if self._closed:
            raise StopAsyncIteration
        self._host.runtime.check_caller()
        if in_trio_task():
            await trio.lowlevel.checkpoint_if_cancelled()
        self._reading = True
        try:
            if not self._started:
                self.begin(lambda: self._call.send(self._host, self._owner))
            item, self._first = self._first or self._call.ask(senders_for(self._owner)), None
            return await item.wait()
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
        self._call.cancel()


def open_stream(
    host: Host,
    id: ObjectId,
    method: Method,
    args: tuple[object, ...],
    kwargs: dict[str, object],
    owner: Activation | None = None,
) -> Stream:
    return Stream(host, StreamCall(id, method, args, kwargs), owner)
