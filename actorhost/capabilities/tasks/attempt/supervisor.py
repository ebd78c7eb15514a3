"""The task that watches over an attempt."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TypeAlias

from actorhost.core.wakeup import Wakeup

Watch: TypeAlias = Callable[[Wakeup], Awaitable[None]]


class Supervisor:
    """Runs `watch` in a task whenever it is notified and has none. Many attempts end without having needed it."""

    __slots__ = ("_spawn", "_wakeup", "_watch")

    def __init__(self, spawn: Callable[..., None], watch: Watch) -> None:
        self._spawn = spawn
        self._watch: Watch | None = watch
        self._wakeup: Wakeup | None = None

    def notify(self) -> None:
        if self._wakeup is not None:
            self._wakeup.notify()
        elif self._watch is not None:
            self._wakeup = Wakeup()
            self._spawn(self._run, self._watch, self._wakeup)

    def notify_by(self, deadline: float) -> None:
        """See that it looks no later than a time on trio's clock."""
        self.notify() if self._wakeup is None else self._wakeup.notify_by(deadline)

    def dismiss(self) -> None:
        """Let its task look once more, if there is one, and start no other."""
        self._watch = None
        self.notify()

    async def _run(self, watch: Watch, wakeup: Wakeup) -> None:
        try:
            await watch(wakeup)
        finally:
            self._wakeup = None
