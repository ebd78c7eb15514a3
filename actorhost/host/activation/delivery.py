"""The receiver's side of a delivery: it runs a batch of durable messages, one after another."""

from __future__ import annotations

from typing import Any, cast

import trio

from actorhost.core import json_text
from actorhost.core.errors import UnknownMethodError, UsageError, is_transient
from actorhost.core.failures import as_object_error
from actorhost.core.times import SECOND
from actorhost.host.activation.invocation import Invocation
from actorhost.host.calling.encoding import StubMaker
from actorhost.host.calling.message import Answer, Encoded, Message
from actorhost.host.calling.methods import Method, Methods
from actorhost.host.messaging.arguments import load_arguments, store_result
from actorhost.host.messaging.inbox import Arrival, HeldAnswer, Inbox
from actorhost.host.messaging.protocol import Outcome, Purpose, Request, Status, holds_up_the_rest

BATCH_TIME = SECOND
"""No more of a batch is begun after this, so that an eviction does not have to cut it off."""
_RUN_NO_METHOD = (Purpose.COMMAND, Purpose.NOTICE, Purpose.ACKNOWLEDGEMENT)


class DeliveryInvocation(Invocation):
    _inbox: Inbox | None = None
    _held: HeldAnswer | None = None
    """The outcome of the last message that it has run, if that is yet to come."""

    def __init__(self, message: Message, answer: Answer, methods: Methods, stubs: StubMaker) -> None:
        super().__init__(message, answer, {message.name: _DELIVER}, stubs)
        self._requests = cast("tuple[Request, ...]", message.arguments)
        self._methods = methods
        self.instant = all(map(self._is_instant, self._requests))

    def _is_instant(self, request: Request) -> bool:
        if request.purpose in _RUN_NO_METHOD:
            return True
        return (method := self._methods.get(request.method)) is not None and method.instant

    def prepare_answer_without_object(self) -> bool:
        outcomes = []
        for request in self._requests:
            if (outcome := self.callee.inbox.answer_without_object(request)) is None:
                return False
            outcomes.append(outcome)
            if holds_up_the_rest(request.purpose, outcome):
                break
        self._value = outcomes
        return True

    async def _call(self) -> list[Outcome]:
        callee, outcomes = self.callee, []
        enough = callee.now() + BATCH_TIME
        self._inbox = callee.inbox
        self._inbox.unanswered.add(self)
        for request in self._requests:
            if isinstance(outcome := await self._inbox.receive(request, self._run), HeldAnswer):
                self._held = outcome
                break
            outcomes.append(outcome)
            if holds_up_the_rest(request.purpose, outcome) or not callee.takes_events or callee.now() > enough:
                break
        return outcomes

    @trio.lowlevel.enable_ki_protection
    def _finish(self) -> None:
        held, self._held = self._held, None
        if held is None:
            super()._finish()
        else:
            self.callee.keep_awake()
            held.when_given(self._finish_with)

    def _finish_with(self, outcome: Outcome) -> None:
        self._value = (*cast("tuple[Outcome, ...]", self._value or ()), outcome)
        super()._finish()
        self.callee.file.gate.hold(lambda _: self.callee.let_sleep())  # Not now, in the midst of the giver's turn.

    def release(self, reason: Exception | None) -> None:
        if self._inbox is not None:
            self._inbox.unanswered.discard(self)
        super().release(reason)

    async def _run(self, request: Request, is_repeat: bool) -> Outcome:
        try:
            if request.purpose in (Purpose.COMMAND, Purpose.NOTICE):
                return self._run_command(request, is_repeat)
            return Outcome(Status.WITHDRAWN) if request.withdrawn else await self._run_method(request)
        except BaseException as raised:
            error = as_object_error(raised)
        # The method may have come with newer code, to which this object has yet to move.
        is_early = isinstance(error, UnknownMethodError) and self.callee.other_code_is_running()
        was_cut_off = is_transient(error) and not self.method.instant  # By a call of its own, which takes an await.
        return Outcome.of_error(error, Status.INTERRUPTED if is_early or was_cut_off else Status.RAISED)

    async def _run_method(self, request: Request) -> Outcome:
        self.method = method = self._methods[request.method]
        args, kwargs = load_arguments(method, request.arguments)
        with self._span():
            self._check_callable()
            if self.callee.witness is not None:
                self.callee.witness.call_began(self.callee.id, method.name, args, kwargs)
            result = await method.function(self.callee.object, *args, **kwargs)
        return Outcome(Status.RETURNED, store_result(method, result) if request.purpose is Purpose.CALL else "null")

    def _run_command(self, request: Request, is_repeat: bool) -> Outcome:
        callee = self.callee
        if (command := callee.endpoints.commands.get(request.method)) is None:
            raise UsageError(f"{type(callee.object).__name__} has no {request.method.partition(':')[0]} installed")
        arrival = Arrival(request.id, request.withdrawn, request.may_wait, is_repeat)
        return cast(Outcome, command(arrival, **json_text.loads(request.arguments)))

    def _encode(self, value: Any) -> Encoded:
        return tuple(value)


_DELIVER = Method("delivery", DeliveryInvocation._call, streams=False, instant=False)
