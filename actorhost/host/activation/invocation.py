"""The callee's side of a message: it runs the object's code, and answers through the output gate."""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Callable, Mapping
from typing import Any, Protocol

import trio
from trio.lowlevel import current_task

from actorhost.core.errors import ActorHostError, HostUnavailableError, ObjectResetError, UsageError, contains
from actorhost.core.failures import as_object_error
from actorhost.core.ids import attributes_of
from actorhost.core.tracing import span
from actorhost.host.activation.in_flight import InFlight
from actorhost.host.api.extension import ObjectHost
from actorhost.host.calling.encoding import IMMUTABLE, StubMaker, decode_arguments, encode
from actorhost.host.calling.exceptions import encode_error
from actorhost.host.calling.message import Answer, Encoded, Kind, Message
from actorhost.host.calling.methods import Method, Methods, refuse
from actorhost.host.messaging.messages import run_command


class Callee(ObjectHost, Protocol):
    in_flight: InFlight[Invocation]

    @property
    def takes_events(self) -> bool:
        """Whether a call that came now could begin."""


class Invocation:
    """One message, from its arrival until its answer has left. It is the `Pending` that its sender holds.

    There is a subclass for each other kind of message that runs an object's code.
    """

    callee: Callee
    """Set when an instance takes it."""
    task: trio.lowlevel.Task | None = None
    """The task in which the method is running, while it is."""
    resumable = False
    """Whether its sender can take it up again after a shutdown, which therefore does not wait for it."""
    returned = _abandoned = False
    _value: Encoded = None

    def __init__(self, message: Message, answer: Answer, methods: Mapping[str, Method], stubs: StubMaker) -> None:
        self.message = message
        self.method = method = methods[message.name]
        self.instant = method.instant
        self._answer: Answer | None = answer
        self._stubs = stubs
        self._error: Exception | None = None

    def ask_next(self) -> None:
        pass

    def cancel(self) -> None:
        self._abandoned = True

    @trio.lowlevel.disable_ki_protection
    async def run(self) -> None:
        self.task = current_task()
        try:
            if self.callee.tracer is None:
                value = await self._call()
            else:
                with self._span():
                    value = await self._call()
            self._value = value if type(value) in IMMUTABLE else self._encode(value)
            if self.callee.witness is not None and self.message.kind is Kind.CALL:
                self.callee.witness.call_returned(self.callee.id, self.method.name, value)
        except BaseException as raised:
            self._error = as_object_error(raised)
        finally:
            self.task = None
        self._finish()

    @trio.lowlevel.enable_ki_protection
    def _finish(self) -> None:
        """Once the callee no longer counts this as in flight, nothing but the gate would answer it."""
        self.returned, callee, error = True, self.callee, self._error
        if error is not None:
            self._value = encode_error(self._for_caller(error), self._stubs)
        if callee.in_flight.call_finished(self):
            if error is not None and self._abandoned:  # Nobody is left to raise it in.
                callee.emit("call:failed", {"method": self.message.name}, error)
            callee.file.when_durable(self.release)

    def _for_caller(self, error: Exception) -> Exception:
        """`HostUnavailableError` says that a call has not started, and this one has."""
        if not contains(error, HostUnavailableError):
            return error
        cut_off = ObjectResetError(f"{self.message.id!r} could not finish the call, since no host took one of its own")
        cut_off.__cause__ = error
        return cut_off

    def release(self, reason: Exception | None) -> None:
        """Answer now: with what the method gave, or with `reason` in its place. Only the first answer counts."""
        answer, self._answer = self._answer, None
        if answer is None:
            return
        if reason is not None:
            answer.finish(None, encode_error(reason, self._stubs))
        elif self._error is None:
            answer.finish(self._value, None)
        else:
            answer.finish(None, self._value)
        self._value = self._error = None

    def refuse(self, reason: Exception) -> None:
        """Answer that it has not begun, and never will here."""
        answer, self._answer = self._answer, None
        if answer is not None:
            answer.refused(encode_error(reason, self._stubs))

    def prepare_answer_without_object(self) -> bool:
        """Its object does not exist. Say whether `release` can now answer it, so that none need be started."""
        return False

    def _check_callable(self) -> None:
        callee, method = self.callee, self.method
        if method.function in callee.endpoints.reserved:
            raise refuse(type(callee.object), method.name, callee.endpoints.reserved[method.function])
        if callee.probing:
            callee.probe(f"call:{method.name}")
            callee.file.check()

    def _call(self) -> Any:
        callee, method = self.callee, self.method
        if callee.probing or method.function in callee.endpoints.reserved:
            self._check_callable()
        if type(arguments := self.message.arguments) is tuple and callee.witness is None:
            return method.function(callee.object, *arguments)
        args, kwargs = decode_arguments(arguments, self._stubs, callee)
        if callee.witness is not None:
            callee.witness.call_began(callee.id, method.name, args, kwargs)
        return method.function(callee.object, *args, **kwargs)

    def _encode(self, value: object) -> Encoded:
        return encode(value, self._stubs, f"what {self.message.name}() gave")

    def _span(self) -> contextlib.AbstractContextManager[object]:
        tracer, id = self.callee.tracer, self.callee.id
        parent = tracer and tracer.parent_from(self.message.trace)
        return span(tracer, f"{id.namespace}.{self.method.name}", attributes_of(id), parent)


class StreamInvocation(Invocation):
    """Runs an async generator, and has it make one item for each that its reader asks for."""

    _scope: trio.CancelScope | None = None
    _asked: trio.Event | None = None

    def ask_next(self) -> None:
        if self._asked is not None:
            self._asked.set()

    def cancel(self) -> None:
        super().cancel()
        if self._scope is not None:
            self._scope.cancel()

    async def run(self) -> None:
        await self._stream(self._generate)

    async def _generate(self) -> None:
        with self._until_cancelled(), self._span():
            async with contextlib.aclosing(self._call()) as items:
                async for item in items:
                    await self._offer(self._encode(item))

    async def _stream(self, produce: Callable[[], Awaitable[None]]) -> None:
        self.task = current_task()
        try:
            await produce()
        except BaseException as raised:
            self._error = as_object_error(raised)
        finally:
            self.task = None
        self._finish()

    def _until_cancelled(self) -> trio.CancelScope:
        self._scope = scope = trio.CancelScope()
        if self._abandoned:
            scope.cancel()
        return scope

    async def _offer(self, item: Encoded) -> None:
        """Send an item, and wait until the next is wanted."""
        self._asked = asked = trio.Event()
        self._send(item)
        await asked.wait()

    def _send(self, item: Encoded) -> None:
        def passed(dropped: Exception | None) -> None:
            if dropped is not None:
                self.release(dropped)
            elif self._answer is not None:
                self._answer.item(item)

        self.callee.send(passed)


class CommandInvocation(Invocation):
    """Runs a plain function that one of the object's extensions has registered, or the one that every object has."""

    def __init__(self, message: Message, answer: Answer, methods: Methods, stubs: StubMaker) -> None:
        method = Method("command", self._run_command, streams=False, instant=False)
        super().__init__(message, answer, {message.name: method}, stubs)

    def prepare_answer_without_object(self) -> bool:
        """A tombstone's messages can be retried and cancelled without bringing its object back."""
        if self.message.name != "messages" or len(self.callee.in_flight.calls) > 1:
            return False
        args, kwargs = decode_arguments(self.message.arguments, self._stubs, None)
        try:
            self._value = self._encode(run_command(self.callee.outbox, *args, **kwargs))
        except ActorHostError as error:
            self._error, self._value = error, encode_error(error, self._stubs)
        return True

    async def _run_command(self, instance: object, /, *args: Any, **kwargs: Any) -> object:
        name, commands = self.message.name, self.callee.endpoints.commands
        if name == "messages":
            return run_command(self.callee.outbox, *args, **kwargs)
        if name not in commands:
            raise UsageError(f"{type(instance).__name__} has no {name} installed")
        return commands[name](*args, **kwargs)


class SocketOpenInvocation(Invocation):
    def __init__(self, message: Message, answer: Answer, methods: Methods, stubs: StubMaker) -> None:
        super().__init__(message, answer, methods.hooks, stubs)


class SocketEventInvocation(SocketOpenInvocation):
    """Its answer says only whether the hook got to run to its end."""

    @trio.lowlevel.enable_ki_protection
    def _finish(self) -> None:
        error, self._value, self._error = self._error, None, None
        if error is not None:
            self.callee.emit("call:failed", {"method": self.message.name}, error)
        super()._finish()

    def _encode(self, value: object) -> Encoded:
        return None
