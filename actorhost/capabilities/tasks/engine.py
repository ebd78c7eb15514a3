"""Carries out what the rules decide: it claims, parks and settles runs."""

from __future__ import annotations

import functools
from collections.abc import Callable
from datetime import timedelta
from typing import Any, cast

import attrs
import trio

from actorhost.capabilities.tasks import rules
from actorhost.capabilities.tasks.attempt import Attempt
from actorhost.capabilities.tasks.errors import (
    RunNotFoundError,
    StepFailedError,
    TaskCancelledError,
)
from actorhost.capabilities.tasks.failures import Failures
from actorhost.capabilities.tasks.journal import Journal, remove_entries
from actorhost.capabilities.tasks.options import TaskOptions
from actorhost.capabilities.tasks.rules import Cancel, Claim, Complete, Fail, Park, Settlement
from actorhost.capabilities.tasks.runs import Run, Runs
from actorhost.capabilities.tasks.snapshots import FailedRun, RunSnapshot, SettledRun
from actorhost.capabilities.tasks.step import Step
from actorhost.capabilities.tasks.views import INPUT, METADATA, RESULT, snapshot
from actorhost.core.annotations import input_type, result_type
from actorhost.core.errors import ErrorInfo, FencedError, only_leaf
from actorhost.core.times import to_datetime
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.registry import Registry, call

RUN_JOB = "run"


@attrs.define
class _Waiters:
    """Those who wait for one run. They get its last row, because the run itself may not be retained."""

    done: trio.Event = attrs.field(factory=trio.Event)
    last: tuple[Run, str] | None = None


class Engine:
    """An unsettled run has one job, whose id is the run's number, and every change to both is in one turn."""

    def __init__(self, services: Services, definitions: Registry, options: TaskOptions, failures: Failures) -> None:
        self.services = services
        self.options = options
        self.step_seconds = options.step_timeout.total_seconds()
        self.runs = Runs(services.tables)
        self._handlers = definitions.functions
        self._failures = failures
        self._attempts: dict[str, Attempt] = {}
        self._waiters: dict[str, _Waiters] = {}

    def view(self, run: Run, metadata: str | None = None) -> RunSnapshot[Any]:
        return snapshot(run, metadata or self.runs.metadata(run), self._handlers.get(run.definition))

    def emit(self, type: str, run: Run, exception: Exception | None = None, **more: object) -> None:
        self.services.emit(type, {"run_id": run.run_id, "definition": run.definition, **more}, exception)

    def accept(self, run: Run, metadata: str, input: str) -> Run:
        run = self.runs.add(run, metadata, input)
        self.services.jobs.push(RUN_JOB, timedelta(), id=str(run.number))
        self.emit("task:accepted", run)
        return run

    async def wake(self, number: int) -> None:
        run = self.runs.by_number(number)
        if run is None or run.settled_at is not None:
            return
        verdict = rules.on_wake(run, defined=run.definition in self._handlers)
        if isinstance(verdict, Claim):
            await self._attempt(run, verdict)
        else:
            self.settle(run, verdict)

    async def _attempt(self, run: Run, claim: Claim) -> None:
        services, handler = self.services, self._handlers[run.definition]
        journal = Journal(services.tables, run.number)
        interrupted = journal.interrupted() if claim.interrupted else None
        if claim.interrupted:
            self.emit("task:attempt:interrupted", run, attempt=run.attempt, step=interrupted and interrupted.name)
        run = self.runs.update(
            run.number,
            state="running",
            attempt=run.attempt + 1,
            started_at=run.started_at or services.now_us(),
            wait_reason=None,
            wake_at=None,
        )
        self.emit("task:attempt:started", run, attempt=run.attempt)
        attempt = self._attempts[run.token] = Attempt(services, run, journal, self._conclude)
        await services.storage.sync()
        await attempt.supervise(functools.partial(self._call, handler, run, Step(self, attempt, interrupted)))

    async def _call(self, handler: Callable[..., object], run: Run, step: Step) -> object:
        return await call(handler, INPUT.decode(self.runs.input(run), input_type(handler)), step)

    def _conclude(self, attempt: Attempt, outcome: Complete | Fail | Park) -> None:
        if isinstance(outcome, Park):
            self._park(attempt.run, outcome)
        else:
            self.settle(attempt.run, outcome)

    def _park(self, run: Run, park: Park) -> None:
        self.runs.update(run.number, state="waiting", wait_reason=park.reason, wake_at=park.until)
        wake_at = to_datetime(park.until or 0)
        self.services.jobs.push(RUN_JOB, wake_at, id=str(run.number))
        self.emit("task:waiting", run, reason=park.reason, wake_at=wake_at)
        self._stop_attempt(run, FencedError(f"run {run.run_id!r} has parked ({park.reason}), and will be replayed"))

    def settle(self, run: Run, settlement: Settlement) -> None:
        """The one way in which a run ends. Its attempt, if it has one, is over from here on."""
        services = self.services
        if isinstance(settlement, Complete):
            try:
                outcome = RESULT.encode_for(settlement.result, lambda: result_type(self._handlers[run.definition]))
            except Exception as error:  # Rebuilding a value runs the user's code, which may raise anything.
                settlement = Fail(error)
        reason: Exception
        match settlement:
            case Complete():
                state, reason, more = "completed", FencedError(f"run {run.run_id!r} has completed"), {}
            case Cancel(why):
                state, reason, more = "cancelled", TaskCancelledError(why or "cancelled"), {"reason": why}
                outcome = METADATA.encode(why)
            case Fail(raised):
                reason, info = _original(raised)
                state, outcome, more = "failed", info.to_json(), {"error": info.name}
        run = self.runs.update(run.number, state=state, outcome=outcome, settled_at=services.now_us(), wake_at=None)
        metadata = self.runs.metadata(run)
        services.jobs.cancel(str(run.number))
        self.emit(f"task:{state}", run, reason if state == "failed" else None, **more)
        if state == "failed":
            self._failures.announce(cast(FailedRun, self.view(run, metadata)), reason)
        if not run.retain:
            self.remove(run)
        services.progressed()
        services.unless_undone(lambda: self._settled(run, metadata, reason))

    def _settled(self, run: Run, metadata: str, reason: Exception) -> None:
        self._stop_attempt(run, reason)
        if waiters := self._waiters.pop(run.token, None):
            waiters.last = run, metadata
            waiters.done.set()

    def _stop_attempt(self, run: Run, reason: Exception) -> None:
        if attempt := self._attempts.pop(run.token, None):
            attempt.stop(reason)

    def remove(self, run: Run) -> None:
        self.runs.remove(run.number)
        remove_entries(self.services.tables, run.number)

    async def wait(self, run: Run) -> SettledRun[Any]:
        if run.settled_at is not None:
            settled = self.view(run)
            await trio.lowlevel.checkpoint()
            return cast(SettledRun[Any], settled)
        waiters = self._waiters.setdefault(run.token, _Waiters())
        await waiters.done.wait()
        if waiters.last is None:
            await self.services.storage.sync()  # Raises if the object has died.
            raise RunNotFoundError(f"run {run.run_id!r} was removed by delete_all()")
        return cast(SettledRun[Any], self.view(*waiters.last))

    def stop(self, reason: Exception) -> None:
        """End every attempt and every wait, without writing anything."""
        attempts, self._attempts = self._attempts, {}
        for attempt in attempts.values():
            attempt.stop(reason)
        waiters, self._waiters = self._waiters, {}
        for waiting in waiters.values():
            waiting.done.set()


def _original(raised: Exception) -> tuple[Exception, ErrorInfo]:
    """The error that failed a run: that of the step, if a failed step's error went uncaught."""
    error = cast(Exception, only_leaf(raised))
    if not isinstance(error, StepFailedError):
        return error, ErrorInfo.of(error)
    return error if error.__cause__ is None else cast(Exception, only_leaf(error.__cause__)), error.error
