"""Reports each failed run to `on_error`."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias, cast

from actorhost.capabilities.tasks import errors
from actorhost.capabilities.tasks.snapshots import FailedRun
from actorhost.core.errors import ActorHostError, ErrorInfo, RecordedError, only_leaf
from actorhost.lifecycle.capability import Services, call_on_error
from actorhost.lifecycle.jobs import Job

OnError: TypeAlias = Callable[[Exception, FailedRun], object]

FAILURE_JOB = "failure"

_REBUILDABLE = {
    kind.__name__: kind
    for kind in (*errors.IMPOSED, errors.CompensationFailedError, errors.NonRetryableError, errors.StepTimeoutError)
}


class Failures:
    """Calls `on_error` from a job that commits with the failure, so the call is repeated only if the object dies in it.

    The exception itself is kept in memory. If the object has died since, one is rebuilt from what was stored.
    """

    def __init__(self, services: Services, on_error: OnError | None) -> None:
        self._services = services
        self._on_error = on_error
        self._originals: dict[str, Exception] = {}

    def schedule(self, run: FailedRun, error: Exception) -> None:
        if self._on_error is not None:
            # The job carries all of the snapshot, because the run may be gone by the time it is reported.
            details = {"run_id": run.run_id, "definition": run.definition, "error": run.error._to_json()}
            times = {"created_at": run.created_at, "settled_at": run.settled_at}
            job = self._services.jobs.push(FAILURE_JOB, timedelta(), run.metadata, details=details | times)
            self._originals[job.id] = error

    async def report(self, job: Job) -> None:
        info = ErrorInfo._from_json(job.details["error"])
        run = FailedRun(**{**job.details, "error": info}, metadata=job.payload())
        error = self._originals.pop(job.id, None) or rebuilt(info)
        await call_on_error(self._services, self._on_error, error, run)


def root_error(raised: Exception) -> tuple[Exception, ErrorInfo]:
    """The error that failed a run: that of the step, if a failed step's error went uncaught."""
    error = cast(Exception, only_leaf(raised))
    if not isinstance(error, errors.StepFailedError):
        return error, ErrorInfo._of(error)
    return error if error.__cause__ is None else cast(Exception, only_leaf(error.__cause__)), error.error


def rebuilt(info: ErrorInfo) -> ActorHostError:
    return _REBUILDABLE[info.name](info.message) if info.name in _REBUILDABLE else RecordedError(info)
