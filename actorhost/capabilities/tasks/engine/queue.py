"""Schedules the job of each unsettled run."""

from __future__ import annotations

from actorhost.capabilities.tasks.engine.shared_job import SharedJob
from actorhost.capabilities.tasks.rules.runs import dequeue, is_backing_off, next_wake, reach_front
from actorhost.capabilities.tasks.tables.runs import Run, Runs
from actorhost.core.times import to_datetime
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import EndJob, JobState

RUN_JOB = "run"
RUNS_CHECKED_AT_EVERY_START = 100


class RunQueue:
    """Keeps each unsettled run's job in line with its row. A run has at most one job, whose id is the run's number.

    A run that waits for one of the `max_concurrent` slots has no job, except for its deadline. Whenever a slot may
    have come free, `offer_slot` makes the oldest of them due. Nor has one that is `behind` in a named queue.
    A child that begins at once has the `SharedJob`, until it is first scheduled.
    """

    def __init__(self, services: Services, runs: Runs) -> None:
        self._services = services
        self._runs = runs
        self.shared_job = SharedJob(services)

    def restore(self) -> None:
        """Schedule every unsettled run that has lost its job. An object with many is checked once under each host."""
        for run in self._runs.running() if self.shared_job.take_over() else ():
            if self._services.jobs.get(str(run.number)) is None:  # It keeps its place ahead of what has come due since.
                self._push(run, min(run.created_at, self._services._host.now()), standing=False)
        runs = self._runs.unsettled(RUNS_CHECKED_AT_EVERY_START + 1)
        if len(runs) > RUNS_CHECKED_AT_EVERY_START:
            runs = self._runs.unsettled() if self._services._host.once_per_host("tasks") else []
        for run in runs:
            job = self._services.jobs.get(str(run.number))
            if job is None or job.state is JobState.FAILED:
                self.schedule(run)
        self.offer_slot()

    def dequeue_backing_off(self) -> None:
        """Stop runs that back off from holding up the queue, as they did while `max_concurrent` was one."""
        while (first := self._runs.first_queued()) and is_backing_off(first, self._services._host.now()):
            self._runs.save(dequeue(first))

    def begin(self, run: Run) -> None:
        """Schedule a run that has just been accepted."""
        if run.behind:
            self.schedule(run)
        else:
            self._services.jobs._push_now(RUN_JOB, str(run.number))

    def begin_sharing(self, run: Run) -> EndJob:
        """Like `begin`, for a child that has been accepted as claimed."""
        self.shared_job.add(run.number)
        return self._services.jobs._begin_unstored(RUN_JOB, str(run.number))

    def schedule(self, run: Run, *, standing: bool = False) -> None:
        when = next_wake(run, self._services._host.now())
        if when is None:
            self.unschedule(run)
        else:
            self._push(run, when, standing)

    def unschedule(self, run: Run) -> None:
        if not self.shared_job.discard(run.number):
            self._services.jobs.cancel(str(run.number))

    def offer_slot(self) -> None:
        """Make the first queued run due. If it finds no slot it queues again; if it leaves one free, it offers that."""
        now = self._services._host.now()
        if (first := self._runs.first_queued()) and not is_backing_off(first, now):
            self._push(first, now, standing=False)

    def is_taken(self, queue: str | None) -> bool:
        return queue is not None and self._runs.oldest_in(queue) is not None

    def pass_on(self, queue: str) -> None:
        """The run that had a named queue has settled."""
        if (oldest := self._runs.oldest_in(queue)) is not None:
            self.schedule(self._runs.save(reach_front(oldest)))

    def _push(self, run: Run, when: int, standing: bool) -> None:
        self._services.jobs.push(RUN_JOB, to_datetime(when), id=str(run.number), standing=standing)
        self.shared_job.discard(run.number)
