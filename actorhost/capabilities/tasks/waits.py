"""The steps that wait: for a time, or for an event."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeVarTuple

import trio

from actorhost.capabilities.tasks.errors import EventTimeoutError, TaskSerializationError
from actorhost.capabilities.tasks.inbox import PAYLOAD
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.progress import Progress, result_of
from actorhost.capabilities.tasks.rules import Park
from actorhost.capabilities.tasks.snapshots import WaitReason
from actorhost.core.errors import ErrorInfo

Args = TypeVarTuple("Args")


async def sleep(progress: Progress, name: str, until: int) -> None:
    entry = await progress.reach(name, "sleep")
    if entry.finished_at is None:
        await _wait(progress, entry, until, _sleep_out)


async def receive(progress: Progress, name: str, type: str, until: int | None, hint: Any) -> Any:
    entry = await progress.reach(name, "event", type)
    if entry.finished_at is None:
        await _wait(progress, entry, until, _take_event, type, hint)
    return PAYLOAD.decode(result_of(entry), hint)


async def wait_until_due(progress: Progress, entry: Entry, reason: WaitReason) -> None:
    if entry.until is not None and entry.until > progress.services.now_us():
        await progress.attempt.wait(Park(reason, entry.until))


async def _wait(
    progress: Progress,
    entry: Entry,
    until: int | None,
    wait: Callable[[Progress, Entry, *Args], Awaitable[None]],
    *args: *Args,
) -> None:
    """Fix a wait's time when it is first reached, and journal how it ends."""
    first = entry.state == "new"
    if first:
        entry.until = until
    if entry.state != "waiting":
        progress.journal.save(entry, "waiting")
    try:
        if first and (entry.kind == "event" or (until or 0) <= progress.services.now_us()):
            await trio.lowlevel.checkpoint()  # Or a loop of waits that are over at once would hold up the host.
            if progress.attempt.over:
                await progress.attempt.unwind()
        await wait(progress, entry, *args)
    except BaseException as raised:
        progress.abandon(entry, raised)
        raise


async def _sleep_out(progress: Progress, entry: Entry) -> None:
    await wait_until_due(progress, entry, "sleep")
    progress.finish(entry, "null")


async def _take_event(progress: Progress, entry: Entry, type: str, hint: Any) -> None:
    inbox, attempt = progress.engine.inbox, progress.attempt
    while (letter := inbox.first(attempt.run.number, type, entry.until)) is None:
        if entry.until is not None and entry.until <= progress.services.now_us():
            progress.fail(entry, ErrorInfo(EventTimeoutError.__name__, f"no {type!r} event came in time"))
            return
        await attempt.wait(Park("event", entry.until, frozenset({type}), only_events=True))
        # In a race the event that was sent first wins, and the losers leave theirs in the inbox.
        await progress.take_turn(entry, type)
        await trio.lowlevel.checkpoint_if_cancelled()
    try:
        PAYLOAD.decode(letter.payload, hint)
    except TaskSerializationError as error:
        progress.fail(entry, ErrorInfo(error.__class__.__name__, f"{error}. It was {letter.payload[:1000]}"))
    else:
        progress.finish(entry, letter.payload)
    inbox.consume(letter)
