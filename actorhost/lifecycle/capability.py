"""A capability is a part of an object that has jobs and tables of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Container, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, ClassVar, TypeAlias

import attrs

from actorhost.core.calling import call
from actorhost.core.errors import InvalidInputError, UsageError
from actorhost.core.failures import as_object_error
from actorhost.core.times import Instant, to_datetime
from actorhost.host.api.extension import ExtensionHost
from actorhost.lifecycle.jobs import EndJob, Job, Jobs
from actorhost.storage.migrations import Migrations
from actorhost.storage.storage import Storage
from actorhost.storage.tables import Tables

if TYPE_CHECKING:
    from starlette.requests import Request
    from starlette.responses import Response


@attrs.frozen
class Again:
    """Run the job afresh at another time."""

    at: Instant


@attrs.frozen
class RetryAt:
    """Count a failure, and run the job again."""

    at: Instant
    error: Exception


@attrs.frozen
class Hold:
    """The job cannot run with this code. Keep it, report it, and look at it again when a host starts."""

    error: Exception


@attrs.frozen
class GiveUp:
    """Keep the job, with its error, until it is cancelled."""

    error: Exception


Outcome: TypeAlias = Again | RetryAt | Hold | GiveUp | None
"""What becomes of a job. None means that it is done."""


class Services:
    """All that a capability gets of its object and its host.

    The library's own capabilities also use `_host`, for what is not public.
    """

    def __init__(self, name: str, host: ExtensionHost, storage: Storage, jobs: Jobs, tables: Tables) -> None:
        self.id = host.id
        self.storage = storage
        self.jobs = jobs
        self.tables = tables
        self.random = host.random
        self.spawn = host.spawn
        self._name = name
        self._host = host

    def now(self) -> datetime:
        return to_datetime(self._host.now())

    def emit(self, type: str, payload: Mapping[str, object], error: BaseException | None = None) -> None:
        """Send an event, once the writes so far are durable. If they are undone, so is the event."""
        self._host.emit(type, payload, error, self._name)


async def call_on_error(
    services: Services, handler: Callable[..., object] | None, error: Exception, subject: object
) -> None:
    """Tell a user's `on_error` of a failure. What it raises in turn is only reported."""
    if handler is not None:
        await services.storage.sync()
        try:
            await call(handler, error, subject)
        except BaseException as raised:
            services.emit("on_error:failed", {}, as_object_error(raised))


class Capability:
    """Subclass it, give it a `name`, and pass an instance to `Lifecycle.use` in the object's `__init__`."""

    name: ClassVar[str]
    """Its jobs and its schema version are stored under this."""
    migrations: ClassVar[Migrations] = ()
    """For each version of its tables, the statements that lead to it. They run at `services.tables`' first write."""

    _as_new: ClassVar[Mapping[int, Sequence[str]]] = {}
    """For a version of its tables, statements that make it at once, if that is quicker than all the migrations."""
    _syncs_in_jobs: ClassVar[bool] = False
    """Whether its jobs sync before any side effect, and so may begin before the turn that starts them is durable."""
    _lasting_jobs: ClassVar[Container[str]] = ()
    """The names of the jobs that go to `_begin_lasting_job`, and not to `on_job`."""
    _services: Services | None = None

    @property
    def services(self) -> Services:
        if self._services is None:
            raise UsageError(
                f"{type(self).__name__} is not installed. Call Lifecycle.install(self).use(...) in __init__."
            )
        return self._services

    def on_install(self) -> None:
        """Runs within `use`, as soon as `services` is there."""

    async def on_start(self) -> None:
        """Runs once each time the object wakes, before the object's own `on_start`."""

    async def on_job(self, job: Job) -> Outcome:
        """Runs a job that is due, at least once."""
        return Hold(UsageError(f"{type(self).__name__} has no on_job"))

    async def on_job_error(self, job: Job, error: Exception) -> Outcome:
        """Decides what becomes of a job whose `on_job` raised. By default, the job's retry policy does."""
        if job.attempt >= job._policy.limit:
            return GiveUp(error)
        return RetryAt(timedelta(microseconds=job._policy.wait_after(job.attempt, error)), error)

    async def on_request(self, request: Request) -> Response | None:
        """May answer a request, before later capabilities and the object's own `on_request` see it."""
        return None

    def _begin_lasting_job(self, job: Job, end: EndJob) -> None:
        """Begin a job that needs no task of its own, and that runs until `end` is called."""
        raise NotImplementedError

    def _on_simulated_crash(self) -> None:
        """A crash calls no hook. But the tasks of a simulated one have to be able to end, once the scenario has."""

    def on_wipe(self) -> None:
        """Runs when `delete_all` has removed its jobs and tables."""

    def on_stop(self, *, clean: bool) -> None:
        """Runs as the object leaves memory, unless the process dies. Only a `clean` stop keeps the open turn."""


@functools.lru_cache(maxsize=256)
def check_class(cls: type[Capability]) -> None:
    """Refuse now what would go wrong later, when nobody is there to see it."""
    for hook in ("on_install", "on_start", "on_job", "on_job_error", "on_request", "on_wipe", "on_stop"):
        awaited = inspect.iscoroutinefunction(getattr(Capability, hook))
        if inspect.iscoroutinefunction(inspect.unwrap(getattr(cls, hook), stop=inspect.iscoroutinefunction)) != awaited:
            raise InvalidInputError(f"{cls.__name__}.{hook} must be {'an `async def`' if awaited else 'a plain `def`'}")
    if not _is_list(cls.migrations) or not all(map(_is_list, cls.migrations)):
        raise InvalidInputError(
            f'{cls.__name__}.migrations must hold a list of statements for each version: [["CREATE TABLE ..."]]'
        )


def _is_list(value: object) -> bool:
    return isinstance(value, Sequence) and not isinstance(value, str)
