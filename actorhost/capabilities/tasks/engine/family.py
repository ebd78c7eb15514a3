"""Both ends of the messages between runs: a child's start and its cancellation, and the reply to a child or a call."""

from __future__ import annotations

import json
from collections.abc import Callable

from actorhost.capabilities.tasks.attempt.requests import REPORT, START, WATCH, WATCH_INTERVAL, Tag
from actorhost.capabilities.tasks.engine.engine import Engine
from actorhost.capabilities.tasks.engine.reports import REPORT_TAG, outcome_of, promise_report, will_report
from actorhost.capabilities.tasks.errors import RunNotFoundError
from actorhost.capabilities.tasks.rules.retry import Resumption
from actorhost.capabilities.tasks.rules.verdicts import Cancel
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.runs import Run, RunState
from actorhost.core.errors import InvalidInputError
from actorhost.host.messaging.protocol import Outcome, Status
from actorhost.host.messaging.table import Row
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.registry import Registry

_PENDING = Outcome(Status.PENDING)


class Family:
    def __init__(self, services: Services, engine: Engine, definitions: Registry) -> None:
        self._services = services
        self._outbox = services._host.outbox
        self._engine = engine
        self._definitions = definitions
        self.commands: dict[str, Callable[..., Outcome]] = {
            START: self._start,
            WATCH: self._watch,
            REPORT: self._report,
        }

    # On the child's object

    def _start(
        self,
        run_id: str,
        definition: str | None,
        function: str,
        input: str,
        parent: str,
        retain: bool,
        again: bool,
        withdrawn: bool,
    ) -> Outcome:
        if withdrawn:
            return Outcome(Status.WITHDRAWN)
        run = self._engine.runs.by_id(run_id)
        if again and run is not None and run.state in (RunState.FAILED, RunState.CANCELLED):
            run = self._resume(run)
        if run is None:
            name = definition or self._name_of(function)
            token, now = self._services.random.randbytes(12).hex(), self._services._host.now()
            run = self._engine.accept(Run(0, run_id, None, token, name, retain, now, parent=parent), "null", input)
        if Link.from_json(parent).tag is None:
            return Outcome(Status.RETURNED)
        if run.settled_at is not None:
            return outcome_of(run)
        promise_report(self._outbox, run)
        return _PENDING

    def _resume(self, run: Run) -> Run | None:
        """Its parent has been retried. It goes on from where it stopped; or, if it has been undone, makes way."""
        plan = Resumption() if run.resumption is None else Resumption.from_json(run.resumption)
        if run.cause is not None and plan.refusal is not None:
            self._engine.settler.delete([run])
            return None
        return run if plan.refusal is not None else self._engine.reopen(run, plan, None)

    def _name_of(self, function: str) -> str:
        functions = self._definitions.functions.values()
        if found := [each for each in functions if getattr(each, "__name__", None) == function]:
            return self._definitions.name_of(found[0])
        raise InvalidInputError(f"{self._services.id!r} has not registered {function}() as a task")

    def _watch(self, run_id: str, withdrawn: bool) -> Outcome:
        run = self._engine.runs.by_id(run_id)
        if run is not None and run.settled_at is None:
            if withdrawn and not run.is_compensating:
                self._engine.settler.settle(run, Cancel("its parent no longer waits for it"))
        elif not will_report(self._outbox, run_id):
            return Outcome(Status.ABSENT) if run is None else outcome_of(run)
        return Outcome(Status.STOPPING) if withdrawn else _PENDING

    # On the object of the parent or the caller

    def _report(self, tag: str, status: str, text: str, withdrawn: bool) -> Outcome:
        if rows := self._outbox.close(tag):
            self._reply(tag, Outcome(Status(status), text), rows)
        return Outcome(Status.RETURNED)

    def on_outcome(self, row: Row, outcome: Outcome) -> None:
        assert row.tag is not None
        if row.tag.startswith(REPORT_TAG):
            return
        if outcome.status not in (Status.PENDING, Status.STOPPING):
            self._reply(row.tag, outcome, [row, *self._outbox.close(row.tag)] if row.lane else [row])
        elif row.method == WATCH and self._run_of(Tag.parse(row.tag)) is not None:
            # It may have been withdrawn only after the child had answered it.
            after = 0 if row.withdrawn and outcome.status is Status.PENDING else WATCH_INTERVAL
            self._outbox.add(
                row.purpose, row.to, WATCH, row.arguments, tag=row.tag, after=after, withdrawn=row.withdrawn
            )

    def _reply(self, text: str, outcome: Outcome, closed: list[Row]) -> None:
        """Give a step its reply. To a step that had not withdrawn its request, a child that is no more is an error."""
        if (run := self._run_of(tag := Tag.parse(text))) is None:
            return
        if outcome.status in (Status.WITHDRAWN, Status.ABSENT) and not any(row.withdrawn for row in closed):
            gone = RunNotFoundError(f"the child on {closed[0].to!r} is gone: that was deleted, emptied or restored")
            outcome = (
                Outcome.of_error(gone) if outcome.status is Status.ABSENT else Outcome(Status.RAISED, outcome.text)
            )
        step = tag.step if tag.generation == run.generation else None
        self._engine.deliver_reply(run, step, json.dumps(outcome), is_error=outcome.status is not Status.RETURNED)

    def _run_of(self, tag: Tag) -> Run | None:
        run = self._engine.runs.by_number(tag.number)
        return run if run is not None and run.token == tag.token else None
