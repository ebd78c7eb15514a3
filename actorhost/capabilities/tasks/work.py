"""The steps that call a function: claimed before each try, and retried as their policy says."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import trio

from actorhost.capabilities.tasks.callbacks import Callback
from actorhost.capabilities.tasks.errors import StepInterruptedError, StepTimeoutError
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.progress import Progress, result_of
from actorhost.capabilities.tasks.rules import Park, retry_wait
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.capabilities.tasks.waits import wait_until_due
from actorhost.core.errors import ErrorInfo, ObjectResetError, holds, is_storage_fault
from actorhost.core.retry import outage_wait
from actorhost.core.tracing import span


async def perform(
    progress: Progress, name: str, kind: StepKind, callback: Callback, key_for: Callable[[str], str]
) -> Any:
    entry = await progress.reach(name, kind)
    entry.at_most_once = callback.at_most_once
    error = None
    if callback.at_most_once and entry.attempts and entry.state in ("running", "abandoned"):
        progress.fail(entry, _interruption("was cut off"))
    try:
        if entry.state in ("waiting", "abandoned"):
            await wait_until_due(progress, entry, "retry")
        while entry.finished_at is None:
            error = await _try(progress, entry, callback, key_for)
            if entry.state == "waiting":
                await progress.attempt.wait(Park("retry", entry.until))
    except BaseException as raised:
        progress.abandon(entry, raised)
        raise
    return callback.decode(result_of(entry, error))


async def _try(progress: Progress, entry: Entry, callback: Callback, key_for: Callable[[str], str]) -> Exception | None:
    """Make one attempt at a step, journal how it went, and give the error that was journaled, if any."""
    attempt, services = progress.attempt, progress.services
    entry.attempts += 1
    progress.journal.save(entry, "running")
    if listening := services.listening:
        if entry.error is not None:
            _emit(progress, "task:step:retry", entry)
        _emit(progress, "task:step:started", entry)
    try:
        await services.storage.sync()
    except trio.Cancelled:
        entry.attempts -= 1  # The callback has not begun, so it has had no effect.
        raise
    if services.probing and not attempt.over:
        services.probe(f"step:{entry.name}:before")
    if attempt.over:
        await attempt.unwind()
    if (tracer := services.tracer) is None:
        result, error = await callback.call(attempt, entry, key_for)
    else:
        with span(tracer, f"step {entry.name}", {"run_id": attempt.run.run_id, "attempt": entry.attempts}):
            result, error = await callback.call(attempt, entry, key_for)
            tracer.note_error(error)
    if services.probing and not attempt.over:
        services.probe(f"step:{entry.name}:after")
    if error is not None and holds(error, MemoryError) and not attempt.over:
        attempt.fail(error)
    if attempt.over:
        await attempt.unwind()
    if error is None:
        progress.finish(entry, result)
        if listening:
            _emit(progress, "task:step:completed", entry)
        return None
    if callback.at_most_once and (holds(error, StepTimeoutError) or holds(error, ObjectResetError)):
        entry.failures += 1
        progress.fail(entry, _interruption("timed out" if holds(error, StepTimeoutError) else "lost its callee"))
        return None
    info, now = ErrorInfo.of(error), services.now_us()
    wait: int | None = outage_wait(now - entry.started_at)
    if not is_storage_fault(error):
        entry.failures += 1
        wait = retry_wait(error, entry.failures, callback.policy)
    if wait is None:
        progress.fail(entry, info)
    else:
        entry.error, entry.until = info.to_json(), now + wait
        progress.journal.save(entry, "waiting")
    return error


def _emit(progress: Progress, type: str, entry: Entry) -> None:
    progress.engine.emit(type, progress.attempt.run, step=entry.name, attempt=entry.attempts)


def _interruption(how: str) -> ErrorInfo:
    return ErrorInfo(StepInterruptedError.__name__, f"it {how}, and may or may not have had its effect")
