"""On whose behalf a message is sent, and so whose fence and output gate it has to pass."""

from __future__ import annotations

from contextvars import ContextVar
from typing import Protocol

from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Pending
from actorhost.storage.gate import Output


class Caller(Protocol):
    """An instance of an object, as the stubs and sockets that it uses see it."""

    @property
    def id(self) -> ObjectId: ...

    @property
    def incarnation(self) -> int:
        """Tells one start of its host from another."""

    @property
    def stopped(self) -> bool: ...

    @property
    def left_cleanly(self) -> bool:
        """Whether it has stopped with all its writes kept."""

    @property
    def reading(self) -> dict[Pending, None]:
        """The generators that it has begun to read, which are cancelled when it ends."""

    def check(self) -> None:
        """Raise if it has ended, or if the running code has lost its permission."""

    def send(self, output: Output) -> None:
        """Send something from its code: `check`, and then hold `output` until its writes so far are durable."""


current_caller: ContextVar[Caller | None] = ContextVar("actorhost.caller", default=None)
"""The instance whose code is running."""


def senders_for(owner: Caller | None) -> tuple[Caller, ...]:
    """The instances on whose behalf something of `owner`'s, such as a stub, is being used.

    The running code alone does not tell: a library may call an instance's method from a task of its own.
    """
    running = current_caller.get()
    if running is None or running is owner:
        return () if owner is None else (owner,)
    # Objects may share a stub, as through a cache, and an owner that has merely left memory has lost no write.
    return (running,) if owner is None or owner.left_cleanly else (owner, running)


def send_from(senders: tuple[Caller, ...], output: Output) -> None:
    """Have `output` called once all of `senders` have let it out, or as soon as one has dropped it."""
    if not senders:
        output(None)
        return
    waiting = len(senders)

    def passed(dropped: Exception | None) -> None:
        nonlocal waiting
        if waiting:
            waiting = 0 if dropped is not None else waiting - 1
            if not waiting:
                output(dropped)

    for sender in senders:
        sender.send(passed)
