"""What an attempt needs from whoever started it."""

from typing import Protocol

from actorhost.capabilities.tasks.rules.verdicts import Outcome
from actorhost.capabilities.tasks.tables.runs import Run


class RunOwner(Protocol):
    """The owner of a run's row. An attempt writes steps and consumes events itself, but changes its run only here.

    Each method takes the run as it was when the attempt was claimed.
    """

    def conclude(self, run: Run, outcome: Outcome) -> None:
        """Store how the attempt ended, and stop it. If that cannot be stored, stop it all the same, and raise."""

    def step_finished(self, run: Run) -> None:
        """Note that a step has completed, or has failed for good."""

    def note_compensation(self, run: Run) -> None:
        """Note that the journal has got a compensation."""

    def set_status(self, run: Run, message: str) -> None:
        """Store the message that the run's snapshot shows."""

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        """Report something about the run to the host's listeners."""
