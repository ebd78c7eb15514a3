"""Turns stored runs into snapshots."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from actorhost.capabilities.tasks.errors import TaskSerializationError
from actorhost.capabilities.tasks.journal import Entry
from actorhost.capabilities.tasks.runs import Run
from actorhost.capabilities.tasks.snapshots import (
    CancelledRun,
    CompletedRun,
    FailedRun,
    PendingRun,
    RunningRun,
    RunSnapshot,
    StepSnapshot,
    StepState,
    WaitingRun,
)
from actorhost.core.annotations import result_type
from actorhost.core.errors import ErrorInfo
from actorhost.core.times import to_datetime
from actorhost.core.values import Codec

INPUT = Codec("the task's input", "the annotation of the handler's first parameter", error=TaskSerializationError)
RESULT = Codec("the task's result", "the handler's return annotation", error=TaskSerializationError)
METADATA = Codec("the run's metadata", "nothing: metadata holds plain values only", error=TaskSerializationError)


def snapshot(run: Run, metadata: str, handler: Callable[..., object] | None) -> RunSnapshot[Any]:
    common: dict[str, Any] = {
        "run_id": run.run_id,
        "definition": run.definition,
        "created_at": to_datetime(run.created_at),
        "metadata": METADATA.decode(metadata),
    }
    if run.settled_at is not None and run.outcome is not None:
        common["settled_at"] = to_datetime(run.settled_at)
        if run.state == "completed":
            return CompletedRun(**common, result=_result(run.outcome, handler))
        if run.state == "failed":
            return FailedRun(**common, error=ErrorInfo.from_json(run.outcome))
        return CancelledRun(**common, reason=METADATA.decode(run.outcome))
    if run.state == "waiting" and run.wait_reason is not None:
        wake_at = None if run.wake_at is None else to_datetime(run.wake_at)
        return WaitingRun(**common, reason=run.wait_reason, wake_at=wake_at, status_message=run.status)
    if run.state == "running" and run.started_at is not None:
        return RunningRun(
            **common, attempt=run.attempt, started_at=to_datetime(run.started_at), status_message=run.status
        )
    return PendingRun(**common)


def step_snapshot(entry: Entry, run: Run) -> StepSnapshot:
    state: StepState = "waiting" if entry.state == "new" else entry.state  # It is new again after a retry().
    if entry.finished_at is None and run.settled_at is not None:
        state = "abandoned"
    return StepSnapshot(
        name=entry.name,
        kind=entry.kind,
        state=state,
        attempts=entry.attempts,
        started_at=to_datetime(entry.started_at),
        finished_at=None if entry.finished_at is None else to_datetime(entry.finished_at),
        wake_at=to_datetime(entry.until) if state == "waiting" and entry.until is not None else None,
        error=None if entry.error is None else ErrorInfo.from_json(entry.error),
    )


def _result(text: str, handler: Callable[..., object] | None) -> object:
    """An old result stays readable, as plain values, when its type or its definition is gone."""
    try:
        return RESULT.decode_for(text, lambda: Any if handler is None else result_type(handler))
    except TaskSerializationError:
        return RESULT.decode(text)
