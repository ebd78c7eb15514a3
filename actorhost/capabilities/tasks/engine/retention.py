"""`retain_for`: the removal of settled runs as they grow old."""

from __future__ import annotations

from datetime import timedelta

from actorhost.capabilities.tasks.tables.runs import Run, Runs
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.retention import Expiry

RUNS_PER_TURN = 500


class Retention(Expiry):
    """The expiry of runs, which end when they settle."""

    def __init__(self, services: Services, runs: Runs, retain_for: timedelta | None) -> None:
        super().__init__(services, retain_for, lambda: next((run.settled_at for run in runs.settled(limit=1)), None))
        self._runs = runs

    def take_expired(self) -> list[Run]:
        """End the job, and give the next batch of expired runs. The caller removes them, and calls `schedule`."""
        cutoff = self.take_cutoff()
        return [] if cutoff is None else self._runs.settled(before=cutoff, limit=RUNS_PER_TURN)
