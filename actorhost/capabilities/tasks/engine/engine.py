"""Carries out what the rules decide: it claims, parks and settles runs."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, cast

import trio

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal
from actorhost.capabilities.tasks.engine.failures import FAILURE_JOB, Failures, OnError, root_error
from actorhost.capabilities.tasks.engine.queue import RunQueue
from actorhost.capabilities.tasks.engine.retention import EXPIRY_JOB, Retention
from actorhost.capabilities.tasks.engine.views import run_snapshot
from actorhost.capabilities.tasks.engine.waiters import Waiters
from actorhost.capabilities.tasks.errors import RunNotFoundError, RunNotRetryableError, TaskCancelledError
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.rules import runs as rules
from actorhost.capabilities.tasks.rules.retry import Resumption, plan_resumption, reopen_step
from actorhost.capabilities.tasks.rules.steps import interrupted_step
from actorhost.capabilities.tasks.rules.verdicts import Cancel, Claim, Complete, Fail, Outcome, Park, Settlement
from actorhost.capabilities.tasks.snapshots import FailedRun, RunSnapshot, SettledRun
from actorhost.capabilities.tasks.steps.step import Step
from actorhost.capabilities.tasks.tables.events import Events
from actorhost.capabilities.tasks.tables.runs import INPUT, METADATA, RESULT, Run, Runs, RunState
from actorhost.capabilities.tasks.tables.steps import Steps
from actorhost.core.annotations import input_type, result_type
from actorhost.core.calling import call
from actorhost.core.errors import FencedError
from actorhost.core.ids import attributes_of
from actorhost.core.times import to_datetime
from actorhost.core.tracing import span
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import Job


class Engine:
    """Moves the runs of one object from state to state. It is the `RunOwner` of their attempts.

    Every change has the same shape: read the run's row, get its next row from `rules`, save that, and reschedule
    the run's job. All of it happens in one turn, so a row and its job commit together and no crash can strand a run.
    When the job comes due, the run is claimed, and the job lasts as long as the attempt. A job that finds its run
    still `RUNNING` therefore knows that the last attempt was cut off.

    The rows are the truth. Only the live attempts and the callers of `wait` are kept in memory.
    """

    def __init__(
        self,
        services: Services,
        handlers: Mapping[str, Callable[..., object]],
        options: TaskOptions,
        on_error: OnError | None,
    ) -> None:
        self.runs = Runs(services.tables)
        self.steps = Steps(services.tables)
        self.events = Events(services.tables)
        self._services = services
        self._handlers = handlers
        self._options = options
        self._attempts: dict[str, Attempt] = {}
        """The live attempts, by their runs' tokens."""
        self._queue = RunQueue(services, self.runs)
        self._retention = Retention(services, self.runs, options.retain_for)
        self._failures = Failures(services, on_error)
        self._waiters = Waiters()
        services._host.when_draining(self._park_waiting_attempts)

    # The object's lifecycle

    def start(self) -> None:
        if self._services._host.follows_storage_fault:
            self.runs.excuse_running()
        if self._options.max_concurrent != 1:
            self._queue.dequeue_backing_off()
        self._queue.restore()
        self._retention.schedule()

    def _park_waiting_attempts(self) -> None:
        for attempt in self._attempts.values():
            attempt.branches.reconsider_park()

    async def run_job(self, job: Job) -> None:
        if job.name == FAILURE_JOB:
            await self._failures.report(job)
        elif job.name == EXPIRY_JOB:
            self.delete(self._retention.take_expired())
        else:
            await self._advance(int(job.id))

    def give_up(self, number: int, error: Exception) -> None:
        """Fail a run that could not be begun, parked or settled, so that its waiters and the queue go on."""
        if (run := self.runs.by_number(number)) is not None:
            self.settle(run, Fail(error), resumable=False)

    def excuse_attempts(self) -> None:
        """Before a clean stop, store that it is to spend none of a live run's `interruptions`."""
        for attempt in self._attempts.values():
            if attempt.run.interruption_policy is not None:
                self.runs.save(rules.excuse_interruption(self.runs.reread(attempt.run)))

    def stop(self, reason: Exception) -> None:
        """End every attempt and every wait, without writing anything."""
        attempts, self._attempts = self._attempts, {}
        for attempt in attempts.values():
            attempt.stop(reason)
        self._waiters.dismiss()

    # What users ask for

    def accept(self, run: Run, metadata: str, input: str) -> Run:
        run = self.runs.add(run, metadata, input)
        self._queue.schedule(run)
        self.emit("task:accepted", run)
        return run

    def deliver(self, run: Run, type: str, id: str | None, payload: str) -> None:
        """Store an event, and resume the run or the branches that wait for its type."""
        now = self._services._host.now()
        self.events.add(run.number, type, id, now, payload)
        self.emit("task:event", run, event_type=type, id=id)
        if run.awaits(type):
            self._queue.schedule(self.runs.save(rules.unpark(run, now)))
            if run.queued:
                self._queue.offer_slot()
        elif attempt := self._attempts.get(run.token):
            self._services._host.transactions.unless_undone(lambda: attempt.branches.notify_event(type))

    def retry(self, run: Run, deadline: int | None) -> Run:
        if run.state is not RunState.FAILED or run.resumption is None:
            raise RunNotRetryableError(f"run {run.run_id!r} is {run.state}, and only a failed run can be retried")
        plan = Resumption.from_json(run.resumption)
        if plan.refusal is not None:
            raise RunNotRetryableError(f"run {run.run_id!r} cannot be retried: {plan.refusal}. Start a new run.")
        names = set(plan.steps)
        for record in self.steps.read(run.number, results=False):
            if record.name in names:
                self.steps.save(run.number, reopen_step(record))
        run = self.runs.save(rules.reopen(run, deadline, self._services._host.now()))
        self._queue.schedule(run)
        self.emit("task:retried", run)
        return run

    def snapshot(self, run: Run, metadata: str | None = None) -> RunSnapshot[Any]:
        return run_snapshot(run, metadata or self.runs.metadata(run), self._handlers.get(run.definition))

    async def wait(self, run: Run) -> SettledRun[Any]:
        if run.settled_at is not None:
            settled = self.snapshot(run)
            await trio.lowlevel.checkpoint()
            return cast(SettledRun[Any], settled)
        if (last := await self._waiters.wait(run)) is None:
            await self._services.storage.sync()  # Raises if the object has died.
            raise RunNotFoundError(f"run {run.run_id!r} was removed by delete_all()")
        return cast(SettledRun[Any], self.snapshot(*last))

    def delete(self, runs: list[Run]) -> None:
        for run in runs:
            self._remove(run)
            self.emit("task:deleted", run)
        self._retention.schedule()

    # Beginning attempts

    async def _advance(self, number: int) -> None:
        """A run's job has come due: attempt the run, queue it, park it or fail it."""
        run, now = self.runs.by_number(number), self._services._host.now()
        if run is None or run.settled_at is not None:
            return
        defined = run.definition in self._handlers
        elsewhere = not defined and self._services._host.other_code_is_running()
        verdict = rules.on_due(run, now, defined=defined, may_be_defined_elsewhere=elsewhere)
        if run.state is RunState.RUNNING:
            lost = interrupted_step(self.steps.read(number, results=False))
            self.emit("task:attempt:interrupted", run, attempt=run.attempt, step=lost.name if lost else None)
        if not isinstance(verdict, Claim):
            self._carry_out(run, verdict)
        elif rules.must_queue(run, self.runs.first_queued(), slot_free=self._slot_free):
            self._queue.schedule(self.runs.save(rules.queue(run, verdict, now)))
        else:
            await self._attempt(run, verdict)

    @property
    def _slot_free(self) -> bool:
        return self._options.max_concurrent is None or len(self._attempts) < self._options.max_concurrent

    async def _attempt(self, due: Run, verdict: Claim) -> None:
        records = self.steps.read(due.number)
        run = self.runs.save(rules.claim(due, verdict, self._services._host.now()))
        self.emit("task:attempt:started", run, attempt=run.attempt)
        attempt = self._attempts[run.token] = Attempt(self._services, self, run)
        if due.queued and self._slot_free:
            self._queue.offer_slot()
        await self._services.storage.sync()
        journal = Journal(attempt, self.steps, self.events, records)
        step = Step(attempt, journal, self._options, interrupted_step(records) if rules.was_interrupted(due) else None)
        await attempt.supervise(functools.partial(self._call_handler, run, step), lambda: self._shortest_park(journal))

    async def _call_handler(self, run: Run, step: Step) -> object:
        handler = self._handlers[run.definition]
        attributes = {**attributes_of(self._services.id), "run_id": run.run_id, "attempt": run.attempt}
        with span(self._services._host.tracer, f"task {run.definition}", attributes):
            return await call(handler, INPUT.decode(self.runs.input(run), input_type(handler)), step)

    def _shortest_park(self, journal: Journal) -> int:
        """Zero in a shutdown; and while another run needs the slot, which a series of waits in memory could starve."""
        hurry = self._services._host.draining or (not self._slot_free and self.runs.first_queued())
        return 0 if hurry else rules.shortest_park(journal.size)

    # As a RunOwner

    def conclude(self, run: Run, outcome: Outcome) -> None:
        try:
            run = self.runs.reread(run)
            self._carry_out(run, rules.on_outcome(run, self._services._host.now(), outcome))
        except Exception:
            self._stop_attempt(run, FencedError(f"run {run.run_id!r} could not be recorded"))
            raise

    def step_finished(self, run: Run) -> None:
        self._services._host.progressed()
        if run.memory_errors and (run := self.runs.reread(run)).memory_errors:
            self.runs.save(rules.reset_memory_errors(run))

    def set_status(self, run: Run, message: str) -> None:
        self.runs.save(rules.set_status(self.runs.reread(run), message))

    def emit(self, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
        self._services.emit(type, {"run_id": run.run_id, "definition": run.definition, **fields}, exception)

    # Parking and settling

    def _carry_out(self, run: Run, verdict: Outcome) -> None:
        if isinstance(verdict, Park):
            self._park(run, verdict)
        else:
            self.settle(run, verdict)

    def _park(self, run: Run, park: Park) -> None:
        run = self.runs.save(rules.park(run, park, self._options.max_concurrent))
        self._queue.schedule(run, standing=park.only_events)
        self._queue.offer_slot()
        wake_at = None if park.until is None else to_datetime(park.until)
        self.emit("task:waiting", run, reason=park.reason, wake_at=wake_at)
        self._stop_attempt(run, FencedError(f"run {run.run_id!r} has parked ({park.reason}), and will be replayed"))

    def settle(self, run: Run, settlement: Settlement, *, resumable: bool = True) -> None:
        """End a run, and its attempt if it has one. Every run ends here."""
        if isinstance(settlement, Complete):
            try:
                outcome = RESULT.encode_for(settlement.result, lambda: result_type(self._handlers[run.definition]))
            except Exception as error:  # Rebuilding a value runs the user's code, which may raise anything.
                settlement = Fail(error)
        reason: Exception
        plan = None
        match settlement:
            case Complete():
                state, reason, fields = RunState.COMPLETED, FencedError(f"run {run.run_id!r} has completed"), {}
            case Cancel(why):
                state, reason, fields = RunState.CANCELLED, TaskCancelledError(why or "cancelled"), {"reason": why}
                outcome = METADATA.encode(why)
            case Fail(raised):
                reason, info = root_error(raised)
                state, outcome, fields = RunState.FAILED, info._to_json(), {"error": info.name}
                plan = (self._plan_resumption(run, raised) if resumable else _UNREADABLE).to_json()
        run = self.runs.save(rules.settle(run, state, outcome, plan, self._services._host.now()))
        metadata = self.runs.metadata(run)
        self._queue.unschedule(run)
        self._queue.offer_slot()
        self.emit(f"task:{state}", run, reason if state is RunState.FAILED else None, **fields)
        if state is RunState.FAILED:
            self._failures.schedule(cast(FailedRun, self.snapshot(run, metadata)), reason)
        if run.retain:
            self._retention.note_settled()
        else:
            self._remove(run)
        self._services._host.progressed()
        self._services._host.transactions.unless_undone(lambda: self._after_settling(run, metadata, reason))

    def _plan_resumption(self, run: Run, error: Exception) -> Resumption:
        attempt = self._attempts.get(run.token)
        return plan_resumption(error, self.steps.read(run.number, results=False), attempt.reactions if attempt else ())

    def _after_settling(self, run: Run, metadata: str, reason: Exception) -> None:
        self._stop_attempt(run, reason)
        self._waiters.notify(run, metadata)

    def _stop_attempt(self, run: Run, reason: Exception) -> None:
        if attempt := self._attempts.pop(run.token, None):
            attempt.stop(reason)

    def _remove(self, run: Run) -> None:
        self.runs.remove(run.number)
        self.events.remove_all(run.number)
        self.steps.remove_all(run.number)


_UNREADABLE = Resumption(refusal="what is stored of it could not be read or written")
