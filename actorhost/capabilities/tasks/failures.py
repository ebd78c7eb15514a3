"""Tells `on_error` of each failed run. That is a job, so it is done again only if the object dies meanwhile."""

from __future__ import annotations

from collections.abc import Callable
from datetime import timedelta
from typing import TypeAlias, cast

from actorhost.capabilities.tasks import errors
from actorhost.capabilities.tasks.snapshots import FailedRun
from actorhost.core.errors import ActorHostError, ErrorInfo, only_leaf
from actorhost.lifecycle.capability import Services
from actorhost.lifecycle.jobs import Job

OnError: TypeAlias = Callable[[Exception, FailedRun], object]

FAILURE_JOB = "failure"

_OURS = {kind.__name__: kind for kind in (*errors.IMPOSED, errors.NonRetryableError, errors.StepTimeoutError)}


class Failures:
    def __init__(self, services: Services, on_error: OnError | None) -> None:
        self._services = services
        self._on_error = on_error
        self._originals: dict[str, Exception] = {}

    def announce(self, run: FailedRun, error: Exception) -> None:
        if self._on_error is not None:
            # The job carries all of the snapshot, because the run may be gone by the time it is told of.
            details = {"run_id": run.run_id, "definition": run.definition, "error": run.error.to_json()}
            times = {"created_at": run.created_at, "settled_at": run.settled_at}
            job = self._services.jobs.push(FAILURE_JOB, timedelta(), run.metadata, details=details | times)
            self._originals[job.id] = error

    async def tell(self, job: Job) -> None:
        info = ErrorInfo.from_json(job.details["error"])
        run = FailedRun(**{**job.details, "error": info}, metadata=job.payload())
        error = self._originals.pop(job.id, None) or _rebuilt(info)
        await self._services.call_on_error(self._on_error, error, run)


def original(raised: Exception) -> tuple[Exception, ErrorInfo]:
    """The error that failed a run: that of the step, if a failed step's error went uncaught."""
    error = cast(Exception, only_leaf(raised))
    if not isinstance(error, errors.StepFailedError):
        return error, ErrorInfo.of(error)
    return error if error.__cause__ is None else cast(Exception, only_leaf(error.__cause__)), error.error


def _rebuilt(info: ErrorInfo) -> ActorHostError:
    return _OURS[info.name](info.message) if info.name in _OURS else errors.RecordedError(info)
