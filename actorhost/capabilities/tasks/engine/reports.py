"""How a child tells its parent that it has ended."""

from __future__ import annotations

import json

from actorhost.capabilities.tasks.attempt.requests import REPORT
from actorhost.capabilities.tasks.errors import TaskCancelledError
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.runs import METADATA, Run, RunState
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.protocol import Outcome, Purpose, Status

REPORT_TAG = "report/"


def promise_report(outbox: Outbox, run: Run) -> None:
    """Store a report that the child is gone. It is delivered only if its object is emptied or deleted."""
    _send(outbox, run, Outcome(Status.ABSENT), after=None)


def report(outbox: Outbox, run: Run) -> None:
    _send(outbox, run, outcome_of(run), after=0)


def will_report(outbox: Outbox, run_id: str) -> bool:
    return outbox.table.has_tag(REPORT_TAG + run_id)


def outcome_of(run: Run) -> Outcome:
    assert run.outcome is not None
    if run.state is RunState.CANCELLED:
        why = f"the child {run.run_id!r} was cancelled: {METADATA.decode(run.outcome) or 'no reason given'}"
        return Outcome.of_error(TaskCancelledError(why), Status.WITHDRAWN)
    return Outcome(Status.RETURNED if run.state is RunState.COMPLETED else Status.RAISED, run.outcome)


def _send(outbox: Outbox, run: Run, outcome: Outcome, after: int | None) -> None:
    if run.parent is not None and (parent := Link.from_json(run.parent)).tag is not None:
        outbox.close(tag := REPORT_TAG + run.run_id)
        arguments = json.dumps({"tag": parent.tag, "status": outcome.status, "text": outcome.text})
        outbox.add(Purpose.NOTICE, parent.id, REPORT, arguments, tag=tag, after=after)
