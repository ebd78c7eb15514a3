"""Keeps the calls that come while a simulated host is down."""

from __future__ import annotations

import attrs
import trio

from actorhost.host.calling.message import Answer, Message, Pending
from actorhost.host.node import Node, Phase


class Down:
    """The router of a host that is down or stopping. Callers wait for the next one, as those of `connect` do."""

    def __init__(self, last: Node) -> None:
        self.is_over = trio.Event()
        self._last = last
        self._waiting: list[_Waiting] = []

    def send(self, message: Message, answer: Answer) -> Pending | None:
        if message.nested and self._last.phase is not Phase.STOPPED:
            return self._last.send(message, answer)
        self._waiting.append(waiting := _Waiting(message, answer))
        return waiting

    def pass_on(self, node: Node) -> None:
        self.is_over.set()
        while self._waiting:
            self._waiting.pop(0).send_to(node)


@attrs.define
class _Waiting:
    _message: Message
    _answer: Answer
    _pending: Pending | None = None
    _is_cancelled: bool = False

    def send_to(self, node: Node) -> None:
        self._pending = node.send(self._message, self._answer)
        if self._is_cancelled:
            self.cancel()

    def ask_next(self) -> None:
        if self._pending is not None:
            self._pending.ask_next()

    def cancel(self) -> None:
        self._is_cancelled = True
        if self._pending is not None:
            self._pending.cancel()
