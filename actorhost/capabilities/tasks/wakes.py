"""Keeps each unsettled run's job in line with its row. A run has at most one job, whose id is the run's number."""

from __future__ import annotations

from actorhost.capabilities.tasks.rules import is_backing_off, next_wake
from actorhost.capabilities.tasks.runs import Run, Runs
from actorhost.core.times import to_datetime
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import JobState

RUN_JOB = "run"
RUNS_CHECKED_AT_EVERY_START = 100


class Wakes:
    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._runs = runs

    def restore(self) -> None:
        """See that every unsettled run can wake. An object with many of them is checked once under each host."""
        runs = self._runs.unsettled(RUNS_CHECKED_AT_EVERY_START + 1)
        if len(runs) > RUNS_CHECKED_AT_EVERY_START:
            runs = self._runs.unsettled() if self._services.once_per_host() else []
        for run in runs:
            job = self._services.jobs.get(str(run.number))
            if job is None or job.state is JobState.FAILED:
                self.arrange(run)
        self.call_next()

    def release_kept_places(self) -> None:
        """For when the cap is no longer one."""
        while (first := self._runs.first_queued()) and is_backing_off(first, self._services.now_us()):
            self._runs.update(first.number, queued=False)

    def arrange(self, run: Run, *, standing: bool = False) -> None:
        when = next_wake(run, self._services.now_us())
        if when is None:
            self.clear(run)
        else:
            self._push(run, when, standing)

    def clear(self, run: Run) -> None:
        self._services.jobs.cancel(str(run.number))

    def call_next(self) -> None:
        """Make the first queued run due. If it finds no room it queues again; if it begins, it calls the next."""
        now = self._services.now_us()
        if (first := self._runs.first_queued()) and not is_backing_off(first, now):
            self._push(first, now, standing=False)

    def _push(self, run: Run, when: int, standing: bool) -> None:
        self._services.jobs.push(RUN_JOB, to_datetime(when), id=str(run.number), standing=standing)
