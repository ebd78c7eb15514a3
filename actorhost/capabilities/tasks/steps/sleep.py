"""`step.sleep` and `step.sleep_until`."""

from actorhost.capabilities.tasks.attempt.attempt import Attempt
from actorhost.capabilities.tasks.attempt.journal import Journal


async def sleep_until(attempt: Attempt, journal: Journal, name: str, until: int) -> None:
    record = await journal.reach(name, "sleep")
    if record.finished_at is not None:
        return
    first = journal.begin_wait(record, until)
    try:
        if first and until <= attempt.services._host.now():
            await attempt.checkpoint()  # Otherwise a loop of sleeps that are over at once would block the host.
        await attempt.wait_until(record.until, "sleep")
        journal.complete(record, "null")
    except BaseException as raised:
        journal.abandon(record, raised)
        raise
    await journal.take_turn(record)
