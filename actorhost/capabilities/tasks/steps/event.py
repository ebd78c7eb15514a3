"""`step.wait_for_event`."""

from typing import Any

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal, result_of
from actorhost.capabilities.tasks.errors import EventTimeoutError, TaskSerializationError
from actorhost.capabilities.tasks.rules.verdicts import Park
from actorhost.capabilities.tasks.tables.events import PAYLOAD
from actorhost.capabilities.tasks.tables.steps import StepRecord
from actorhost.core.bridge import either
from actorhost.core.errors import ErrorInfo


async def receive(attempt: Attempt, journal: Journal, name: str, type: str, until: int | None, hint: Any) -> Any:
    record = await journal.reach(name, "event", type)
    if record.finished_at is None:
        first = journal.begin_wait(record, until)
        try:
            if first:
                await attempt.checkpoint()  # Otherwise a loop over events that are already there would block the host.
            await _consume_event(attempt, journal, record, type, hint)
        except BaseException as raised:
            journal.abandon(record, raised)
            raise
        await journal.take_turn(record)
    return PAYLOAD.decode(result_of(record), hint)


async def _consume_event(attempt: Attempt, journal: Journal, record: StepRecord, type: str, hint: Any) -> None:
    """Wait for an event, and finish the step with it, or with an error if it is late or does not fit `hint`."""
    while (event := journal.event_for(record, type)) is None:
        if record.until is not None and record.until <= attempt.services._host.now():
            journal.fail(record, ErrorInfo(EventTimeoutError.__name__, f"no {type!r} event came in time"))
            return
        await attempt.wait(Park("event", record.until, frozenset({type}), only_events=True))
        # When branches race, the one whose event was sent first wins. The others are cancelled and consume nothing.
        await journal.wait_for_earlier_steps(record, type)
        await either.checkpoint_if_cancelled()
    try:
        PAYLOAD.decode(event.payload, hint)
    except TaskSerializationError as error:
        journal.fail(record, ErrorInfo(error.__class__.__name__, f"{error}. It was {event.payload[:1000]}"))
    else:
        journal.complete(record, event.payload)
    journal.consume(event)
