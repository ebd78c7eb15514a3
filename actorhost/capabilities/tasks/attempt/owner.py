"""What an attempt needs from whoever started it."""

from collections.abc import Awaitable, Callable
from typing import Any, Protocol, TypeAlias

from actorhost.capabilities.tasks.rules.verdicts import Outcome
from actorhost.capabilities.tasks.tables.runs import Run

Undo: TypeAlias = Callable[[Any, Any], Awaitable[object]]
"""Runs a compensation as a step of the `Attempt` and the `Journal` that it is given."""


class RunOwner(Protocol):
    """The owner of a run's row. An attempt writes steps and consumes events itself, but changes its run only here.

    Each method takes the run as it was when the attempt was claimed.
    """

    def conclude(self, run: Run, outcome: Outcome) -> None:
        """Store how the attempt ended, and stop it. If that cannot be stored, stop it all the same, and raise."""

    def step_finished(self, run: Run) -> None:
        """Note that a step has completed, or has failed for good."""

    def registered(self, run: Run, name: str, undo: Undo, *, first_time: bool) -> None:
        """Note that the handler has registered a compensation that is in its journal."""

    def set_status(self, run: Run, message: str) -> None:
        """Store the message that the run's snapshot shows."""

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        """Report something about the run to the host's listeners."""
