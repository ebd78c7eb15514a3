"""Which object's code is running, and so whose gate and fence its output has to pass."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from actorhost.core.errors import UsageError

if TYPE_CHECKING:
    from actorhost.host.activation import Activation
    from actorhost.storage.gate import Output

current_activation: ContextVar[Activation | None] = ContextVar("actorhost.activation", default=None)


def current_object() -> Any:
    """The object whose code is running."""
    activation = current_activation.get()
    if activation is None:
        raise UsageError("current_object() was called outside any object's code")
    if activation.instance is None:
        activation.file.check()
        raise UsageError("current_object() was called before the object's __init__ had returned")
    return activation.instance


def senders_for(owner: Activation | None) -> tuple[Activation, ...]:
    """The instances on whose behalf something of `owner`'s, such as a stub, is being used.

    The running code alone does not tell: a library may call an instance's method from a task of its own.
    """
    running = current_activation.get()
    if running is None or running is owner:
        return () if owner is None else (owner,)
    # Objects may share a stub, as through a cache, and an owner that has merely left memory has lost no write.
    return (running,) if owner is None or (owner.ended and owner.ended.clean) else (owner, running)


def send_from(senders: tuple[Activation, ...], output: Output) -> None:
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
