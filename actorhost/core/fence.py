"""Fences keep code that has outlived its activation, attempt or step from having any effect."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar


class Fence:
    """A permission to write and to make calls. Tasks and threads inherit it, and it ends when its parent does."""

    __slots__ = ("_parent", "_refusal")

    def __init__(self, parent: Fence | None) -> None:
        self._parent = parent
        self._refusal: Callable[[], Exception] | None = None

    def revoke(self, refusal: Callable[[], Exception]) -> None:
        """From now on, `check` raises what `refusal` makes."""
        self._refusal = self._refusal or refusal

    def check(self) -> None:
        if self._parent is not None:
            self._parent.check()
        if self._refusal is not None:
            raise self._refusal()


current_fence: ContextVar[Fence | None] = ContextVar("actorhost.fence", default=None)


def check_fence() -> None:
    """Raise if the running code has lost its permission."""
    if (fence := current_fence.get()) is not None:
        fence.check()
