"""How runs end, and what follows: their waiters, `on_error`, their parents and their removal."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from datetime import timedelta
from typing import Any, cast

from actorhost.capabilities.tasks.attempt.requests import withdraw_requests
from actorhost.capabilities.tasks.engine.endings import Ending, ending_after_compensation, ending_of
from actorhost.capabilities.tasks.engine.failures import FAILURE_JOB, Failures, OnError
from actorhost.capabilities.tasks.engine.live import LiveAttempts
from actorhost.capabilities.tasks.engine.queue import RunQueue
from actorhost.capabilities.tasks.engine.reports import Reports
from actorhost.capabilities.tasks.engine.retention import Retention
from actorhost.capabilities.tasks.engine.views import emit_run, run_snapshot
from actorhost.capabilities.tasks.engine.waiters import Waiters
from actorhost.capabilities.tasks.errors import RunNotFoundError
from actorhost.capabilities.tasks.rules import runs as rules
from actorhost.capabilities.tasks.rules.retry import (
    COMPENSATED,
    Resumption,
    plan_compensation,
    plan_resumption,
)
from actorhost.capabilities.tasks.rules.verdicts import Fail, Settlement
from actorhost.capabilities.tasks.snapshots import FailedRun, RunSnapshot, SettledRun
from actorhost.capabilities.tasks.tables.events import Events
from actorhost.capabilities.tasks.tables.runs import Run, Runs, RunState
from actorhost.capabilities.tasks.tables.steps import Steps
from actorhost.core.bridge import either
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import Job

_UNREADABLE = Resumption(refusal="what is stored of it could not be read or written")


class Settler:
    """A run that has compensations does not settle when it fails or is cancelled: it gets a `cause`.

    Once its callbacks, calls and children have ended, the engine attempts it again, with its compensations for a
    handler, and it comes here a second time.
    """

    def __init__(
        self,
        services: Services,
        handlers: Mapping[str, Callable[..., object]],
        attempts: LiveAttempts,
        queue: RunQueue,
        reports: Reports,
        retain_for: timedelta | None,
        on_error: OnError | None,
    ) -> None:
        self._services = services
        self._handlers = handlers
        self._attempts = attempts
        self._queue = queue
        self._reports = reports
        self._runs = Runs(services.tables, services._host)
        self._steps, self._events = Steps(services.tables), Events(services.tables)
        self._retention = Retention(services, self._runs, retain_for)
        self._failures = Failures(services, on_error)
        self._waiters = Waiters()
        self._causes: dict[str, Ending] = {}
        """Of the runs that have begun to compensate, since these hold the exceptions themselves."""

    def start(self) -> None:
        self._retention.schedule()

    async def run_job(self, job: Job) -> None:
        if job.name == FAILURE_JOB:
            await self._failures.report(job)
        else:
            self.delete(self._retention.take_expired())

    def dismiss_waiters(self) -> None:
        self._waiters.dismiss()

    # Settling

    def settle(self, run: Run, settlement: Settlement, *, resumable: bool = True) -> None:
        """End a run and any attempt of it, or begin to undo it. Every run ends here."""
        withdraw_requests(self._services._host.outbox, run)
        if run.cause is None:
            ending = ending_of(run, settlement, self._handlers.get(run.definition))
        else:
            ending = ending_after_compensation(run, settlement, self._causes.pop(run.token, None))
        if rules.must_compensate(run, ending.state, ending.reason):
            self._begin_compensating(run, ending)
        else:
            self._store_ending(run, ending, self._plan(run, settlement, ending) if resumable else _UNREADABLE)

    def _begin_compensating(self, run: Run, ending: Ending) -> None:
        host, attempt = self._services._host, self._attempts.get(run.token)
        run = self._runs.save(rules.begin_compensating(run, ending.state, ending.outcome, host.now()))
        self._causes[run.token] = ending
        emit_run(self._services, "task:compensating", run, **ending.fields)
        if attempt is not None:
            host.transactions.unless_undone(lambda: attempt.halt(ending.reason))
        else:
            self._queue.schedule(run)
            self._queue.offer_slot()

    def _plan(self, run: Run, settlement: Settlement, ending: Ending) -> Resumption | None:
        """What `retry` is to do."""
        if ending.raised is None and run.cause is None:
            return None
        records = self._steps.read(run.number, results=False)
        if run.cause is not None:
            return plan_compensation(records) if isinstance(settlement, Fail) else COMPENSATED
        assert ending.raised is not None
        attempt = self._attempts.get(run.token)
        return plan_resumption(ending.raised, records, attempt.reactions if attempt else ())

    def _store_ending(self, run: Run, ending: Ending, plan: Resumption | None) -> None:
        host, had_queue, failed = self._services._host, not run.behind, ending.state is RunState.FAILED
        resumption = None if plan is None else plan.to_json()
        run = self._runs.save(rules.settle(run, ending.state, ending.outcome, resumption, host.now()))
        metadata = self._runs.metadata(run) if failed or run in self._waiters else None  # Only a snapshot needs it.
        self._queue.unschedule(run)
        self._queue.offer_slot()
        if run.queue is not None and had_queue:
            self._queue.pass_on(run.queue)
        emit_run(self._services, f"task:{ending.state}", run, ending.reason if failed else None, **ending.fields)
        if failed:
            self._failures.schedule(cast(FailedRun, self.snapshot(run, metadata)), ending.reason)
        self._reports.report(run)
        is_half_undone = run.cause is not None and plan is not None and plan.refusal is None
        if run.retain or is_half_undone:
            self._retention.note_ended()
        else:
            self._remove(run)
        host.progressed()
        host.transactions.unless_undone(lambda: self._after_settling(run, metadata, ending.reason))

    def _after_settling(self, run: Run, metadata: str | None, reason: Exception) -> None:
        self._attempts.stop(run, reason)
        if metadata is not None:
            self._waiters.notify(run, metadata)

    def _remove(self, run: Run) -> None:
        self._runs.remove(run)
        self._events.remove_all(run.number)
        self._steps.remove_all(run.number)

    # Once it has settled

    def snapshot(self, run: Run, metadata: str | None = None) -> RunSnapshot[Any]:
        return run_snapshot(run, metadata or self._runs.metadata(run), self._handlers.get(run.definition))

    async def wait(self, run: Run) -> SettledRun[Any]:
        if run.settled_at is not None:
            settled = self.snapshot(run)
            await either.checkpoint()
            return cast(SettledRun[Any], settled)
        if (last := await self._waiters.wait(run)) is None:
            await self._services.storage.sync()  # Raises if the object has died.
            raise RunNotFoundError(f"run {run.run_id!r} was removed by delete_all()")
        return cast(SettledRun[Any], self.snapshot(*last))

    def delete(self, runs: list[Run]) -> None:
        for run in runs:
            self._remove(run)
            emit_run(self._services, "task:deleted", run)
        self._retention.schedule()
