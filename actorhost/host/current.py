"""Which object's code is running."""

from __future__ import annotations

from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from actorhost.core.errors import UsageError

if TYPE_CHECKING:
    from actorhost.host.activation import Activation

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
