"""How a child tells its parent that it has ended."""

from __future__ import annotations

import json
from typing import NamedTuple

from actorhost.capabilities.tasks.attempt.requests import REPORT, REPORT_TAG
from actorhost.capabilities.tasks.errors import TaskCancelledError
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.runs import METADATA, Run, RunState
from actorhost.core.times import SECOND
from actorhost.host.messaging.inbox import Arrival
from actorhost.host.messaging.protocol import ABSENT, PENDING, Outcome, Purpose, Status
from actorhost.lifecycle.capability import Services

START_HELD_FOR = SECOND


class _Start(NamedTuple):
    message: str
    run: Run
    held_until: int


class Reports:
    """A quick child's outcome is the answer to its start, which is held back for it. Any other sends a report.

    A start is answered with `PENDING` only once a report is promised: one that says that the child is gone is stored,
    to be delivered if its object is emptied or deleted.
    """

    def __init__(self, services: Services) -> None:
        self._host = host = services._host
        self._starts: dict[str, _Start] = {}
        """Those whose answers are held, by their runs' ids, oldest first."""
        self._has_timer = False
        host.when_draining(self._release_due)

    def hold_start(self, run: Run, arrival: Arrival) -> None:
        """The command that starts an unsettled child is about to give `PENDING`."""
        self.stop_holding(run)
        if self._host.draining or not arrival.may_wait or self.will_report(run.run_id):
            self._send(run, ABSENT, after=None)
        else:
            self._host.inbox.hold_answer(arrival.id)
            self._starts[run.run_id] = _Start(arrival.id, run, self._host.now() + START_HELD_FOR)
            if not self._has_timer:
                self._release_due()

    def promise(self, run: Run) -> None:
        """See to it that the parent of an unsettled child will hear."""
        if not self.will_report(run.run_id):
            self._send(run, ABSENT, after=None)

    def will_report(self, run_id: str) -> bool:
        return run_id in self._starts or self._host.outbox.table.has_tag(REPORT_TAG + run_id)

    def stop_holding(self, run: Run) -> None:
        """The child will not end soon."""
        if (start := self._starts.pop(run.run_id, None)) is not None:
            self._send(run, ABSENT, after=None)
            self._host.inbox.answer(start.message, PENDING)

    def report(self, run: Run) -> None:
        if (start := self._starts.get(run.run_id)) is None:
            self._send(run, outcome_of(run), after=0)
        else:
            self._host.inbox.answer(start.message, outcome_of(run))
            self._host.transactions.unless_undone(lambda: self._starts.pop(run.run_id, None))

    def end(self, *, wiped: bool) -> None:
        """The object has been emptied, or is leaving memory. In that case each start is delivered again."""
        starts, self._starts, self._has_timer = self._starts, {}, False
        self._host.set_timer(self._release_due, None)
        for start in starts.values() if wiped else ():
            self._host.inbox.answer(start.message, ABSENT)

    def _release_due(self) -> None:
        """The timer is not moved for each child that ends, so it may well find nothing to do."""
        host = self._host
        while (oldest := next(iter(self._starts.values()), None)) and (
            host.draining or oldest.held_until <= host.now()
        ):
            self.stop_holding(oldest.run)
        self._has_timer = oldest is not None
        host.set_timer(self._release_due, oldest.held_until if oldest else None)

    def _send(self, run: Run, outcome: Outcome, after: int | None) -> None:
        if run.parent is not None and (parent := Link.from_json(run.parent)).tag is not None:
            self._host.outbox.close(tag := REPORT_TAG + run.run_id)
            arguments = json.dumps({"tag": parent.tag, "status": outcome.status, "text": outcome.text})
            self._host.outbox.add(Purpose.NOTICE, parent.id, REPORT, arguments, tag=tag, after=after)


def outcome_of(run: Run) -> Outcome:
    assert run.outcome is not None
    if run.state is RunState.CANCELLED:
        why = f"the child {run.run_id!r} was cancelled: {METADATA.decode(run.outcome) or 'no reason given'}"
        return Outcome.of_error(TaskCancelledError(why), Status.WITHDRAWN)
    return Outcome(Status.RETURNED if run.state is RunState.COMPLETED else Status.RAISED, run.outcome)
