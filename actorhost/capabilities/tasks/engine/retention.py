"""`retain_for`: the removal of settled runs as they grow old."""

from __future__ import annotations

from datetime import datetime, timedelta

from actorhost.capabilities.tasks.tables.runs import Run, Runs
from actorhost.core.times import duration_us, to_datetime
from actorhost.lifecycle.capability import Services

EXPIRY_JOB = "expiry"
RUNS_PER_TURN = 500


class Retention:
    """Keeps one job due at the time when the oldest settled run expires."""

    def __init__(self, services: Services, runs: Runs, retain_for: timedelta | None) -> None:
        self._services = services
        self._runs = runs
        self._retain_for = retain_for

    def note_settled(self) -> None:
        if self._retain_for is not None and self._services.jobs.get(EXPIRY_JOB) is None:
            self.schedule()

    def schedule(self) -> None:
        """Have the job due when the oldest run expires, under the setting that the code has now."""
        jobs, due = self._services.jobs, self._due()
        if due is None:
            jobs.cancel(EXPIRY_JOB)
        elif (job := jobs.get(EXPIRY_JOB)) is None or job.time != due:
            jobs.push(EXPIRY_JOB, due, id=EXPIRY_JOB, standing=True)

    def take_expired(self) -> list[Run]:
        """End the job, and give the next batch of expired runs. The caller removes them, and calls `schedule`."""
        self._services.jobs.cancel(EXPIRY_JOB)
        if self._retain_for is None:
            return []
        cutoff = self._services._host.now() - duration_us(self._retain_for)
        return self._runs.settled(before=cutoff + 1, limit=RUNS_PER_TURN)

    def _due(self) -> datetime | None:
        if self._retain_for is None:
            return None
        return next((to_datetime(run.settled_at or 0) + self._retain_for for run in self._runs.settled(limit=1)), None)
