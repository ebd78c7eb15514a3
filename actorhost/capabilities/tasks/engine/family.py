"""Both ends of the messages between runs: a child's start and its cancellation, and the reply to a child or a call."""

from __future__ import annotations

import json
from collections.abc import Callable

from actorhost.capabilities.tasks.attempt.requests import REPORT, REPORT_TAG, START, WATCH, WATCH_INTERVAL, Tag
from actorhost.capabilities.tasks.engine.engine import Engine
from actorhost.capabilities.tasks.engine.reports import outcome_of
from actorhost.capabilities.tasks.errors import RunNotFoundError
from actorhost.capabilities.tasks.rules.retry import Resumption
from actorhost.capabilities.tasks.rules.verdicts import Cancel
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.runs import Run, RunState
from actorhost.core.errors import InvalidInputError
from actorhost.host.messaging.inbox import Arrival
from actorhost.host.messaging.protocol import ABSENT, DONE, PENDING, Outcome, Purpose, Status
from actorhost.host.messaging.table import Row
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.registry import Registry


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
        arrival: Arrival,
        run_id: str,
        definition: str | None,
        function: str,
        input: str,
        parent: str,
        retain: bool,
        again: bool,
    ) -> Outcome:
        if arrival.is_repeat:
            return self._watch(arrival, run_id)
        if arrival.withdrawn:
            return Outcome(Status.WITHDRAWN)
        run = self._engine.runs.by_id(run_id)
        if again and run is not None and run.state in (RunState.FAILED, RunState.CANCELLED):
            run = self._resume(run)
        if run is None:
            name = definition or self._name_of(function)
            token, now = self._engine.new_token(), self._services._host.now()
            run = self._engine.accept_child(Run(0, run_id, None, token, name, retain, now, parent=parent), input)
        if Link.from_json(parent).tag is None:
            return DONE
        if run.settled_at is not None:
            return outcome_of(run)
        self._engine.reports.hold_start(run, arrival)
        return PENDING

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

    def _watch(self, arrival: Arrival, run_id: str) -> Outcome:
        run = self._engine.runs.by_id(run_id)
        if run is not None and run.settled_at is None:
            self._engine.reports.promise(run)
            if arrival.withdrawn and not run.is_compensating:
                self._engine.settler.settle(run, Cancel("its parent no longer waits for it"))
        elif not self._engine.reports.will_report(run_id):
            return ABSENT if run is None else outcome_of(run)
        return PENDING

    # On the object of the parent or the caller

    def _report(self, arrival: Arrival, tag: str, status: str, text: str) -> Outcome:
        if rows := self._outbox.close(tag):
            self._reply(tag, Outcome(Status(status), text), rows[0])
        return DONE

    def on_outcome(self, row: Row, outcome: Outcome) -> None:
        assert row.tag is not None
        if row.tag.startswith(REPORT_TAG):
            return
        if outcome.status is not Status.PENDING:
            self._reply(row.tag, outcome, row)
        elif self._run_of(Tag.parse(row.tag)) is not None:  # This keeps the request open, and can cancel the child.
            arguments = json.dumps({"run_id": json.loads(row.arguments)["run_id"]})
            self._outbox.add(
                Purpose.NOTICE, row.to, WATCH, arguments, tag=row.tag, after=WATCH_INTERVAL, withdrawn=row.withdrawn
            )

    def _reply(self, text: str, outcome: Outcome, closed: Row) -> None:
        """Give a step its reply. To a step that had not withdrawn its request, a child that is no more is an error."""
        if outcome.status is Status.ABSENT and not closed.withdrawn:
            gone = RunNotFoundError(f"the child on {closed.to!r} is gone: that was deleted, emptied or restored")
            outcome = Outcome.of_error(gone)
        elif outcome.status is Status.WITHDRAWN and not closed.withdrawn:
            outcome = Outcome(Status.RAISED, outcome.text)
        if not self._engine.hand_over_reply(tag := Tag.parse(text), outcome) and (run := self._run_of(tag)):
            step = tag.step if tag.generation == run.generation else None
            self._engine.deliver_reply(run, step, json.dumps(outcome), is_error=outcome.status is not Status.RETURNED)

    def _run_of(self, tag: Tag) -> Run | None:
        run = self._engine.runs.by_number(tag.number)
        return run if run is not None and run.token == tag.token else None
