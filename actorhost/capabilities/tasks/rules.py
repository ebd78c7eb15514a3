"""What a run or a step does next, as pure functions of what is stored and of the time."""

from __future__ import annotations

from typing import TypeAlias

import attrs

from actorhost.capabilities.tasks.errors import MissingTaskDefinitionError, NonRetryableError, TaskSerializationError
from actorhost.capabilities.tasks.runs import Run
from actorhost.capabilities.tasks.snapshots import WaitReason
from actorhost.core.retry import Policy


@attrs.frozen
class Claim:
    interrupted: bool


@attrs.frozen
class Park:
    reason: WaitReason
    until: int | None


@attrs.frozen
class Complete:
    result: object


@attrs.frozen
class Fail:
    error: Exception


@attrs.frozen
class Cancel:
    reason: str | None


Settlement: TypeAlias = Complete | Fail | Cancel


def on_wake(run: Run, *, defined: bool) -> Claim | Fail:
    """What becomes of an unsettled run whose job has come due."""
    if not defined:
        reason = f"run {run.run_id!r} needs the task {run.definition!r}, which is not registered"
        return Fail(MissingTaskDefinitionError(reason))
    return Claim(interrupted=run.state == "running")


def retry_wait(error: Exception, failures: int, policy: Policy) -> int | None:
    """How long after its nth failure a step runs again; None if it has failed for good."""
    return None if _is_final(error) or failures >= policy.limit else policy.wait_after(failures)


def _is_final(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(map(_is_final, error.exceptions))
    return isinstance(error, NonRetryableError | TaskSerializationError) or type(error).__name__ == "NonRetryableError"
