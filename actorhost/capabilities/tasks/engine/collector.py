"""Finds a run's compensations again. Only their names are stored, so its handler is replayed to get the functions."""

from __future__ import annotations

from collections.abc import Sequence

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal
from actorhost.capabilities.tasks.attempt.owner import Undo
from actorhost.capabilities.tasks.errors import TaskReplayDivergedError
from actorhost.capabilities.tasks.rules.verdicts import Fail, Outcome
from actorhost.capabilities.tasks.tables.runs import Run
from actorhost.capabilities.tasks.tables.steps import StepRecord, StepState
from actorhost.core.errors import FencedError, is_storage_fault
from actorhost.lifecycle.capability import Services


class Collector:
    """The `RunOwner` of a frozen attempt, which it stops as soon as that has registered all that is left to be done."""

    def __init__(self, services: Services, run: Run, records: Sequence[StepRecord]) -> None:
        self.attempt = Attempt(services, self, run)
        self.attempt.frozen = True
        self.missing = {
            each.name for each in records if each.kind == "compensation" and each.state is not StepState.COMPLETED
        }
        self._found: list[Undo] = []
        self._error: Exception | None = None

    def registered(self, run: Run, name: str, undo: Undo, *, first_time: bool) -> None:
        if name in self.missing:
            self.missing.remove(name)
            self._found.append(undo)
            if not self.missing:
                self._stop()

    def conclude(self, run: Run, outcome: Outcome) -> None:
        self._error = outcome.error if isinstance(outcome, Fail) else None
        self._stop()

    def _stop(self) -> None:
        self.attempt.stop(FencedError(f"run {self.attempt.run.run_id!r} is being undone"))

    async def undo(self, attempt: Attempt, journal: Journal) -> None:
        """The handler of the attempt that follows. If one is missing, none is run, since their order matters."""
        if self._error is not None and is_storage_fault(self._error):
            raise self._error
        if self.missing:
            instead = "" if self._error is None else f" It raised {self._error!r}."
            raise TaskReplayDivergedError(
                f"the handler no longer registers the compensation {min(self.missing)!r}.{instead} "
                "Put it back, and call tasks.retry()."
            ) from self._error
        for undo in reversed(self._found):
            await undo(attempt, journal)

    # A frozen attempt finishes no step, and says nothing.

    def step_finished(self, run: Run) -> None:
        pass

    def set_status(self, run: Run, message: str) -> None:
        pass

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        pass
