"""Turns stored runs into snapshots and events."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

from actorhost.capabilities.tasks.errors import TaskSerializationError
from actorhost.capabilities.tasks.rules.runs import cause_of
from actorhost.capabilities.tasks.snapshots import (
    CancelledRun,
    CompensatingRun,
    CompletedRun,
    FailedRun,
    PendingRun,
    RunningRun,
    RunSnapshot,
    StepSnapshot,
    StepStateName,
    WaitingRun,
)
from actorhost.capabilities.tasks.tables.runs import METADATA, RESULT, Run, RunState
from actorhost.capabilities.tasks.tables.steps import StepRecord, StepState
from actorhost.core.annotations import result_type
from actorhost.core.errors import ErrorInfo
from actorhost.core.times import to_datetime

if TYPE_CHECKING:
    from actorhost.lifecycle.capability import Services


def emit_run(services: Services, type: str, run: Run, exception: Exception | None = None, **fields: object) -> None:
    if exception is not None or services._host.wants(type):
        services.emit(type, {"run_id": run.run_id, "definition": run.definition, **fields}, exception)


def run_snapshot(run: Run, metadata: str, handler: Callable[..., object] | None) -> RunSnapshot[Any]:
    common: dict[str, Any] = {
        "run_id": run.run_id,
        "definition": run.definition,
        "created_at": to_datetime(run.created_at),
        "metadata": METADATA.decode(metadata),
    }
    if run.settled_at is not None and run.outcome is not None:
        common["settled_at"] = to_datetime(run.settled_at)
        if run.state is RunState.COMPLETED:
            return CompletedRun(**common, result=_result(run.outcome, handler))
        if run.state is RunState.FAILED:
            return FailedRun(**common, error=ErrorInfo._from_json(run.outcome))
        return CancelledRun(**common, reason=METADATA.decode(run.outcome))
    if run.is_compensating:
        state, outcome = cause_of(run)
        if state is RunState.FAILED:
            return CompensatingRun(**common, error=ErrorInfo._from_json(outcome), reason=None)
        return CompensatingRun(**common, error=None, reason=METADATA.decode(outcome))
    if run.state is RunState.WAITING and run.wait_reason is not None:
        wake_at = None if run.wake_at is None else to_datetime(run.wake_at)
        return WaitingRun(**common, reason=run.wait_reason, wake_at=wake_at, status_message=run.status)
    if run.state is RunState.RUNNING and run.started_at is not None:
        return RunningRun(
            **common, attempt=run.attempt, started_at=to_datetime(run.started_at), status_message=run.status
        )
    return PendingRun(**common)


def step_snapshot(record: StepRecord, run: Run) -> StepSnapshot:
    state = _step_state(record, run)
    return StepSnapshot(
        name=record.name,
        kind=record.kind,
        state=state,
        attempts=record.attempts,
        started_at=to_datetime(record.started_at),
        finished_at=None if record.finished_at is None else to_datetime(record.finished_at),
        wake_at=to_datetime(record.until) if state == "waiting" and record.until is not None else None,
        error=None if record.error is None else ErrorInfo._from_json(record.error),
    )


def _step_state(record: StepRecord, run: Run) -> StepStateName:
    is_compensation = record.kind == "compensation"
    if is_compensation and record.state is StepState.NEW:
        return "registered"
    if record.finished_at is None and (run.settled_at is not None or (run.cause and not is_compensation)):
        return "abandoned"
    was_reopened = record.state is StepState.NEW
    return "waiting" if was_reopened else cast(StepStateName, record.state.value)


def _result(text: str, handler: Callable[..., object] | None) -> object:
    """Decode a run's result: as plain values if it no longer fits its type, or if its definition is gone."""
    try:
        return RESULT.decode_for(text, lambda: Any if handler is None else result_type(handler))
    except TaskSerializationError:
        return RESULT.decode(text)
