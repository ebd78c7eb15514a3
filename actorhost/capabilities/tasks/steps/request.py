"""The steps that send another object a message and wait for its reply: `step.call`, and through `child`, `step.run`."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable

import attrs

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal, result_of
from actorhost.capabilities.tasks.attempt.requests import reply_type, tag_of, withdraw_request
from actorhost.capabilities.tasks.errors import StepTimeoutError
from actorhost.capabilities.tasks.rules.verdicts import Park
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.capabilities.tasks.steps.do import emit_step
from actorhost.capabilities.tasks.tables.events import PendingEvent
from actorhost.capabilities.tasks.tables.links import Link
from actorhost.capabilities.tasks.tables.steps import StepRecord, StepState
from actorhost.core.bridge import either
from actorhost.core.errors import ErrorInfo
from actorhost.core.retry import Policy
from actorhost.host.messaging.arguments import StoredCall
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.protocol import Outcome, Purpose, Status


@attrs.define
class Request:
    """What a step asks of another object."""

    target: Link
    send: Callable[[Outbox, str, bool], object]
    """Stores its messages under a tag. It is also told whether the step has sent them before."""
    timeout_at: int | None = None
    policy: Policy | None = None
    """How an error is retried. With one, a record's `until` is its next try; without, it is its timeout."""


def call_request(call: StoredCall, purpose: Purpose, timeout_at: int | None, policy: Policy | None) -> Request:
    def send(outbox: Outbox, tag: str, again: bool) -> None:
        outbox.add(purpose, call.to, call.method.name, call.arguments, tag=tag)

    return Request(Link(call.to, call.method.name), send, timeout_at, policy)


async def ask(attempt: Attempt, journal: Journal, name: str, kind: StepKind, request: Request) -> str:
    """Send a request once, and give the stored value that is its reply."""
    record = await journal.reach(name, kind, reply_type(name) if isinstance(name, str) else None)
    if record.finished_at is not None:
        return result_of(record)
    try:
        if record.state is StepState.NEW and not record.attempts:
            await _send(attempt, journal, record, request, request.timeout_at)
            await _wait(attempt, journal, record, request)
        else:
            journal.begin_wait(record, request.timeout_at)
        while record.finished_at is None:
            await _go_on(attempt, journal, record, request)
    except BaseException as raised:
        journal.abandon(record, raised)
        raise
    await journal.take_turn(record)
    return result_of(record)


async def _go_on(attempt: Attempt, journal: Journal, record: StepRecord, request: Request) -> None:
    host, is_retried = attempt.services._host, request.policy is not None
    if attempt.frozen:
        await attempt.stall()
    if (reply := journal.event_for(record, reply_type(record.name))) is not None:
        await _probe(attempt, record, "after")
        journal.consume(reply)
        _take(attempt, journal, record, request, outcome_in(reply))
    elif not is_retried and record.until is not None and record.until <= host.now():
        withdraw_request(host.outbox, attempt.run, record.name)
        late = f"{request.target.id!r} has not answered in time, and may or may not have run the method"
        journal.fail(record, ErrorInfo(StepTimeoutError.__name__, late), counts=True)
    elif host.outbox.table.has_tag(tag_of(attempt.run, record.name)):
        await _wait(attempt, journal, record, request)
    else:
        if is_retried:
            await attempt.wait_until(record.until, "retry")
        await _send(attempt, journal, record, request, None if is_retried else record.until)


async def _send(attempt: Attempt, journal: Journal, record: StepRecord, request: Request, until: int | None) -> None:
    await _probe(attempt, record, "before")
    request.send(attempt.services._host.outbox, tag_of(attempt.run, record.name), record.attempts > 0)
    journal.request(record, request.target.to_json(), until)
    if attempt.services._host.listening:
        emit_step(attempt, "task:step:started", record)


async def _wait(attempt: Attempt, journal: Journal, record: StepRecord, request: Request) -> None:
    type = reply_type(record.name)
    park = Park("child" if record.kind == "run" else "call", record.until, frozenset({type}), True, record.started_at)
    await attempt.wait(park, functools.partial(_take, attempt, journal, record, request))
    if record.finished_at is not None:
        await _probe(attempt, record, "after")
    else:
        # When branches race, the one whose reply came first wins.
        await journal.wait_for_earlier_steps(record, type)
        await either.checkpoint_if_cancelled()


def _take(attempt: Attempt, journal: Journal, record: StepRecord, request: Request, outcome: Outcome) -> None:
    """A request that was withdrawn, and is wanted after all because its run has been retried, is sent again."""
    if outcome.status is Status.RETURNED:
        journal.complete(record, outcome.text)
        if attempt.services._host.listening:
            emit_step(attempt, "task:step:completed", record)
    elif outcome.status is Status.RAISED:
        wait = None if request.policy is None else outcome.retry_wait(record.failures + 1, request.policy)
        if wait is None:
            journal.fail(record, ErrorInfo._from_json(outcome.text), counts=True)
        else:
            record.note_error(outcome.text, counts=True)
            journal.wait(record, attempt.services._host.now() + wait)


def outcome_in(reply: PendingEvent) -> Outcome:
    status, text, wait = json.loads(reply.payload)
    return Outcome(Status(status), text, wait)


async def _probe(attempt: Attempt, record: StepRecord, side: str) -> None:
    if attempt.services._host.probing:
        attempt.services._host.probe(f"step:{record.name}:{side}")
        if attempt.over:
            await attempt.unwind()
