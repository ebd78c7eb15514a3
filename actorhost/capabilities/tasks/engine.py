"""Carries out what the rules decide: it claims, parks and settles runs."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable
from typing import Any, cast

import trio

from actorhost.capabilities.tasks import rules
from actorhost.capabilities.tasks.attempt import Attempt
from actorhost.capabilities.tasks.errors import (
    RunNotFoundError,
    RunNotRetryableError,
    TaskCancelledError,
)
from actorhost.capabilities.tasks.expiry import Expiry
from actorhost.capabilities.tasks.failures import Failures, original
from actorhost.capabilities.tasks.inbox import Inbox
from actorhost.capabilities.tasks.journal import Journal, read_entries, remove_entries, write_entry
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.progress import Progress
from actorhost.capabilities.tasks.resumption import Resumption, reopened, resumption
from actorhost.capabilities.tasks.rules import Cancel, Claim, Complete, Fail, Park, Settlement
from actorhost.capabilities.tasks.runs import Run, Runs
from actorhost.capabilities.tasks.snapshots import FailedRun, RunSnapshot, SettledRun
from actorhost.capabilities.tasks.step import Step
from actorhost.capabilities.tasks.views import INPUT, METADATA, RESULT, snapshot
from actorhost.capabilities.tasks.waiters import Waiters
from actorhost.capabilities.tasks.wakes import Wakes
from actorhost.core.annotations import input_type, result_type
from actorhost.core.calling import call
from actorhost.core.errors import FencedError
from actorhost.core.times import to_datetime
from actorhost.core.tracing import span
from actorhost.host.ids import attributes_of
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.registry import Registry

_NOT_WAITING: dict[str, object] = {"wait_reason": None, "wake_at": None, "awaited": None, "queued": False}


class Engine:
    """Every change to a run is made in one turn with the change to its job."""

    def __init__(self, services: Services, definitions: Registry, options: TaskOptions, failures: Failures) -> None:
        self.services = services
        self.options = options
        self.step_seconds = options.step_timeout.total_seconds()
        self.runs = Runs(services.tables)
        self.inbox = Inbox(services.tables)
        self.expiry = Expiry(services, self.runs, options.retain_for)
        self._handlers = definitions.functions
        self._failures = failures
        self._attempts: dict[str, Attempt] = {}
        self._wakes = Wakes(services, self.runs)
        self._waiters = Waiters()

    def view(self, run: Run, metadata: str | None = None) -> RunSnapshot[Any]:
        return snapshot(run, metadata or self.runs.metadata(run), self._handlers.get(run.definition))

    def emit(self, type: str, run: Run, exception: Exception | None = None, **more: object) -> None:
        self.services.emit(type, {"run_id": run.run_id, "definition": run.definition, **more}, exception)

    # Making runs due

    def start(self) -> None:
        if self.services.follows_storage_fault:
            self.runs.spare_running()
        if self.options.max_concurrent != 1:
            self._wakes.release_kept_places()
        self._wakes.restore()
        self.expiry.arrange()

    def accept(self, run: Run, metadata: str, input: str) -> Run:
        run = self.runs.add(run, metadata, input)
        self._wakes.arrange(run)
        self.emit("task:accepted", run)
        return run

    def deliver(self, run: Run, type: str, id: str | None, payload: str) -> None:
        now = self.services.now_us()
        self.inbox.add(run.number, type, id, now, payload)
        self.emit("task:event", run, event_type=type, id=id)
        if run.awaited is not None and type in json.loads(run.awaited):
            self._wakes.arrange(self.runs.update(run.number, wake_at=now, awaited=None))
            if run.queued:
                self._wakes.call_next()
        elif attempt := self._attempts.get(run.token):
            self.services.unless_undone(lambda: attempt.branches.hear(type))

    def resume(self, run: Run, deadline: int | None) -> Run:
        if run.state != "failed" or run.resumption is None:
            raise RunNotRetryableError(f"run {run.run_id!r} is {run.state}, and only a failed run can be retried")
        plan = Resumption.from_json(run.resumption)
        if plan.refusal is not None:
            raise RunNotRetryableError(f"run {run.run_id!r} cannot be retried: {plan.refusal}. Start a new run.")
        names = set(plan.steps)
        for entry in read_entries(self.services.tables, run.number, results=False):
            if entry.name in names:
                write_entry(self.services.tables, run.number, reopened(entry))
        if deadline is None and not rules.overdue(run, self.services.now_us()):
            deadline = run.deadline
        cleared = dict.fromkeys(("settled_at", "outcome", "resumption"))
        # The reason lets the handler see a step that was running when the run failed.
        run = self.runs.update(
            run.number,
            state="pending",
            wait_reason="interrupted",
            deadline=deadline,
            interruptions=0,
            memory_errors=0,
            **cleared,
        )
        self._wakes.arrange(run)
        self.emit("task:retried", run)
        return run

    # Attempts

    async def wake(self, number: int) -> None:
        run = self.runs.by_number(number)
        if run is None or run.settled_at is not None:
            return
        verdict = rules.on_wake(run, self.services.now_us(), defined=run.definition in self._handlers)
        if run.state == "running":
            lost = Journal(self.services.tables, number).interrupted()
            self.emit("task:attempt:interrupted", run, attempt=run.attempt, step=lost.name if lost else None)
        if not isinstance(verdict, Claim):
            self._carry_out(run, verdict)
        elif rules.must_queue(run, self.runs.first_queued(), room=self._has_room):
            self._queue(run, verdict)
        else:
            await self._attempt(run, verdict)

    @property
    def _has_room(self) -> bool:
        return self.options.max_concurrent is None or len(self._attempts) < self.options.max_concurrent

    def _queue(self, run: Run, claim: Claim) -> None:
        """From here on only a free place or its deadline moves the run. An event would undo the call to that place."""
        if run.state == "running":
            cut_off = {"wait_reason": "interrupted", "interruptions": claim.interruptions}
            self.runs.update(run.number, state="waiting", wake_at=self.services.now_us(), **cut_off)
        self._wakes.arrange(self.runs.update(run.number, queued=True, awaited=None))

    async def _attempt(self, run: Run, claim: Claim) -> None:
        services, handler = self.services, self._handlers[run.definition]
        journal = Journal(services.tables, run.number)
        interrupted = journal.interrupted() if run.state == "running" or run.wait_reason == "interrupted" else None
        was_queued = run.queued
        run = self.runs.update(
            run.number,
            state="running",
            attempt=run.attempt + 1,
            started_at=run.started_at or services.now_us(),
            interruptions=claim.interruptions,
            spared=False,
            **_NOT_WAITING,
        )
        self.emit("task:attempt:started", run, attempt=run.attempt)
        attempt = self._attempts[run.token] = Attempt(services, run, journal, self._conclude)
        if was_queued and self._has_room:
            self._wakes.call_next()
        await services.storage.sync()
        step = Step(Progress(self, attempt), interrupted)
        await attempt.supervise(functools.partial(self._call, handler, run, step), self.options.max_concurrent)

    async def _call(self, handler: Callable[..., object], run: Run, step: Step) -> object:
        attributes = {**attributes_of(self.services.id), "run_id": run.run_id, "attempt": run.attempt}
        with span(self.services.tracer, f"task {run.definition}", attributes):
            return await call(handler, INPUT.decode(self.runs.input(run), input_type(handler)), step)

    def step_finished(self, attempt: Attempt) -> None:
        self.services.progressed()
        if attempt.run.memory_errors:
            attempt.run = self.runs.update(attempt.run.number, memory_errors=0)

    def _conclude(self, attempt: Attempt, outcome: Complete | Fail | Park) -> None:
        try:
            self._carry_out(attempt.run, rules.on_outcome(attempt.run, self.services.now_us(), outcome))
        except Exception as error:
            # This may be the handler's task, which could swallow the error. The job's task raises it instead.
            attempt.unconcluded = error
            self._stop_attempt(attempt.run, FencedError(f"run {attempt.run.run_id!r} could not be recorded"))

    def give_up(self, number: int, error: Exception) -> None:
        """Fail a run that the engine could not begin, park or settle, so that its waiters and its queue go on."""
        if (run := self.runs.by_number(number)) is not None:
            self.settle(run, Fail(error), resumable=False)

    def _carry_out(self, run: Run, verdict: Settlement | Park) -> None:
        if isinstance(verdict, Park):
            self._park(run, verdict)
        else:
            self.settle(run, verdict)

    def _park(self, run: Run, park: Park) -> None:
        run = self.runs.update(
            run.number,
            state="waiting",
            wait_reason=park.reason,
            wake_at=park.until,
            awaited=json.dumps(sorted(park.events)) if park.events else None,
            queued=rules.keeps_place(park, self.options.max_concurrent),
            interruptions=park.interruptions,
            memory_errors=park.memory_errors,
        )
        self._wakes.arrange(run, standing=park.only_events)
        self._wakes.call_next()
        self.emit(
            "task:waiting", run, reason=park.reason, wake_at=None if park.until is None else to_datetime(park.until)
        )
        self._stop_attempt(run, FencedError(f"run {run.run_id!r} has parked ({park.reason}), and will be replayed"))

    # Ending

    def settle(self, run: Run, settlement: Settlement, *, resumable: bool = True) -> None:
        """The one way in which a run ends. Its attempt, if it has one, is over from here on."""
        services = self.services
        if isinstance(settlement, Complete):
            try:
                outcome = RESULT.encode_for(settlement.result, lambda: result_type(self._handlers[run.definition]))
            except Exception as error:  # Rebuilding a value runs the user's code, which may raise anything.
                settlement = Fail(error)
        reason: Exception
        plan = None
        match settlement:
            case Complete():
                state, reason, more = "completed", FencedError(f"run {run.run_id!r} has completed"), {}
            case Cancel(why):
                state, reason, more = "cancelled", TaskCancelledError(why or "cancelled"), {"reason": why}
                outcome = METADATA.encode(why)
            case Fail(raised):
                reason, info = original(raised)
                state, outcome, more = "failed", info.to_json(), {"error": info.name}
                plan = Resumption(refusal="what is stored of it could not be read or written").to_json()
                if resumable:
                    attempt = self._attempts.get(run.token)
                    entries = read_entries(services.tables, run.number, results=False)
                    plan = resumption(raised, entries, attempt.reacted_to if attempt else ()).to_json()
        now = services.now_us()
        run = self.runs.update(
            run.number, state=state, outcome=outcome, resumption=plan, settled_at=now, **_NOT_WAITING
        )
        metadata = self.runs.metadata(run)
        self._wakes.clear(run)
        self._wakes.call_next()
        self.emit(f"task:{state}", run, reason if state == "failed" else None, **more)
        if state == "failed":
            self._failures.announce(cast(FailedRun, self.view(run, metadata)), reason)
        if run.retain:
            self.expiry.note_settled()
        else:
            self._remove(run)
        services.progressed()
        services.unless_undone(lambda: self._settled(run, metadata, reason))

    def _settled(self, run: Run, metadata: str, reason: Exception) -> None:
        self._stop_attempt(run, reason)
        self._waiters.tell(run, metadata)

    def _stop_attempt(self, run: Run, reason: Exception) -> None:
        if attempt := self._attempts.pop(run.token, None):
            attempt.stop(reason)

    def delete(self, run: Run) -> None:
        self._remove(run)
        self.emit("task:deleted", run)

    def _remove(self, run: Run) -> None:
        self.runs.remove(run.number)
        self.inbox.remove_all(run.number)
        remove_entries(self.services.tables, run.number)

    async def wait(self, run: Run) -> SettledRun[Any]:
        if run.settled_at is not None:
            settled = self.view(run)
            await trio.lowlevel.checkpoint()
            return cast(SettledRun[Any], settled)
        if (last := await self._waiters.wait(run)) is None:
            await self.services.storage.sync()  # Raises if the object has died.
            raise RunNotFoundError(f"run {run.run_id!r} was removed by delete_all()")
        return cast(SettledRun[Any], self.view(*last))

    def spare_attempts(self) -> None:
        """A clean stop spends none of a run's `interruptions`."""
        for attempt in self._attempts.values():
            if attempt.run.interruption_policy is not None:
                self.runs.update(attempt.run.number, spared=True)

    def stop(self, reason: Exception) -> None:
        """End every attempt and every wait, without writing anything."""
        attempts, self._attempts = self._attempts, {}
        for attempt in attempts.values():
            attempt.stop(reason)
        self._waiters.dismiss()
