"""What `sim.at_any_point` has been given."""

from __future__ import annotations

import contextvars
from collections.abc import Awaitable, Callable

import attrs
import trio

_running: contextvars.ContextVar[bool] = contextvars.ContextVar("actorhost.in_action", default=False)


@attrs.frozen
class Action:
    description: str
    run: Callable[[], Awaitable[object]]
    context: contextvars.Context = attrs.Factory(contextvars.copy_context)


class Actions:
    """Each runs once, in a task of its own: where the plan says, or else when the scenario first settles."""

    def __init__(self, note: Callable[[str], None]) -> None:
        self.waiting: dict[int, Action] = {}
        """By their numbers, which count from one."""
        self.descriptions: dict[int, str] = {}
        self.missed: int | None = None
        """One that was to begin, and was not there."""
        self._note = note
        self._running: list[trio.Event] = []
        self._errors: list[BaseException] = []

    def add(self, action: Action) -> None:
        number = len(self.descriptions) + 1
        self.waiting[number], self.descriptions[number] = action, action.description

    def begin(self, number: int, where: str = "") -> None:
        if (action := self.waiting.pop(number, None)) is not None:
            self._note(f"ACTION {number}, {action.description}{where}")
            self._running.append(ended := trio.Event())
            trio.lowlevel.spawn_system_task(self._run, action, ended, context=action.context)
        else:
            self.missed = number

    async def _run(self, action: Action, ended: trio.Event) -> None:
        _running.set(True)
        try:
            await action.run()
        except BaseException as error:  # It is the scenario's, and must not leave a system task.
            self._errors.append(error)
        finally:
            ended.set()

    async def finish_next(self) -> bool:
        """Wait for one that has begun, or else run one. Raise what any has raised, and say whether there was one."""
        if _running.get() or not (self._running or self.waiting):
            return False
        if not self._running:
            self.begin(next(iter(self.waiting)))
        await self._running.pop(0).wait()
        if self._errors:
            raise self._errors.pop(0)
        return True
