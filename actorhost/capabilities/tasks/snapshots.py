"""What a run looks like from outside: one class for each state."""

from __future__ import annotations

from datetime import datetime
from typing import Any, Generic, Literal, TypeAlias

import attrs
from typing_extensions import TypeVar

from actorhost.core.errors import ErrorInfo
from actorhost.storage.contents import RunStateName as RunStateName

R = TypeVar("R", covariant=True, default=Any)

SettledStateName: TypeAlias = Literal["completed", "failed", "cancelled"]
WaitReason: TypeAlias = Literal["sleep", "retry", "event", "call", "child", "interrupted", "definition"]
StepKind: TypeAlias = Literal["do", "transaction", "sleep", "event", "call", "run", "compensation", "patch"]
StepStateName: TypeAlias = Literal["registered", "running", "waiting", "abandoned", "completed", "failed"]


@attrs.frozen
class Receipt(Generic[R]):
    run_id: str
    definition: str
    accepted: bool
    """False if the call joined a run that was already there."""
    state: RunStateName
    created_at: datetime


@attrs.frozen
class InterruptedStep:
    name: str
    attempt: int


@attrs.frozen(kw_only=True)
class StepSnapshot:
    name: str
    kind: StepKind
    state: StepStateName
    """An abandoned step was cancelled, by the handler or by the end of its run.

    A compensation is only registered, unless its run is undone.
    """
    attempts: int
    started_at: datetime
    finished_at: datetime | None
    wake_at: datetime | None
    """While it waits: when its sleep ends, its retry is due or its timeout passes."""
    error: ErrorInfo | None
    """Its last error, even if it has succeeded since."""


@attrs.frozen(kw_only=True)
class _Snapshot:
    run_id: str
    definition: str
    created_at: datetime
    metadata: Any


@attrs.frozen(kw_only=True)
class PendingRun(_Snapshot):
    state: Literal["pending"] = "pending"


@attrs.frozen(kw_only=True)
class RunningRun(_Snapshot):
    state: Literal["running"] = "running"
    attempt: int
    started_at: datetime
    status_message: str | None


@attrs.frozen(kw_only=True)
class WaitingRun(_Snapshot):
    state: Literal["waiting"] = "waiting"
    reason: WaitReason
    wake_at: datetime | None
    status_message: str | None


@attrs.frozen(kw_only=True)
class CompensatingRun(_Snapshot):
    state: Literal["compensating"] = "compensating"
    error: ErrorInfo | None
    """What has failed it. None if it was cancelled."""
    reason: str | None
    """What it was cancelled with."""


@attrs.frozen(kw_only=True)
class CompletedRun(_Snapshot, Generic[R]):
    state: Literal["completed"] = "completed"
    result: R
    settled_at: datetime


@attrs.frozen(kw_only=True)
class FailedRun(_Snapshot):
    state: Literal["failed"] = "failed"
    error: ErrorInfo
    settled_at: datetime


@attrs.frozen(kw_only=True)
class CancelledRun(_Snapshot):
    state: Literal["cancelled"] = "cancelled"
    reason: str | None
    settled_at: datetime


SettledRun: TypeAlias = CompletedRun[R] | FailedRun | CancelledRun
RunSnapshot: TypeAlias = (
    PendingRun | RunningRun | WaitingRun | CompensatingRun | CompletedRun[R] | FailedRun | CancelledRun
)
