"""Lifecycle: any number of jobs, for any number of capabilities, on an object's one alarm."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, Self

import attrs

from actorhost.core.calling import call, call_plainly
from actorhost.core.checks import check_name
from actorhost.core.errors import ActorHostError, InvalidInputError, UsageError, is_storage_fault
from actorhost.core.failures import as_object_error
from actorhost.core.retry import outage_wait
from actorhost.core.times import instant_us
from actorhost.host.api.ending import Ending
from actorhost.host.api.extension import ExtensionHost
from actorhost.host.api.object import DurableObject
from actorhost.lifecycle.capability import Again, Capability, GiveUp, Hold, Outcome, RetryAt, Services, check_class
from actorhost.lifecycle.jobs import EndJob, Job, Jobs, JobState, JobTable, begun_job
from actorhost.storage.storage import Storage
from actorhost.storage.tables import Tables

NAME = "lifecycle"
JOBS_PER_TURN = 128
MAX_RUNNING_JOBS = 1_000
"""For one object. More that are due wait for one of these to end."""


@attrs.frozen
class _Outage:
    """The job has failed only because the disk of an object that it called did. That spends none of its retries."""

    error: Exception


class Lifecycle:
    """Owns the object's alarm, and keeps it at the earliest job. `Lifecycle.install(self).use(capability)`."""

    def __init__(self, driver: _Driver, storage: Storage) -> None:
        self._driver = driver
        self._storage = storage

    @classmethod
    def install(cls, owner: DurableObject[Any]) -> Self:
        """Call it in the object's `__init__`."""
        if not isinstance(owner, DurableObject) or not hasattr(owner, "ctx"):
            raise UsageError("install it on a DurableObject, after super().__init__(ctx, env)")
        return cls(_Driver(owner.ctx._host), owner.ctx.storage)

    def use(self, capability: Capability) -> Self:
        driver, host = self._driver, self._driver.host
        if not isinstance(capability, Capability):
            raise InvalidInputError(f"use() takes an instance of a Capability, not {capability!r}")
        name = check_name(getattr(capability, "name", None), f"{type(capability).__name__}.name")
        cls: Any = type(capability)
        check_class(cls)
        if driver.started:
            raise UsageError("use() belongs in the object's __init__, so that it happens each time the object wakes")
        if name in driver.capabilities or name == NAME:
            raise UsageError(f"this object already has a capability named {name!r}")
        if capability._services is not None:
            raise UsageError(f"this {type(capability).__name__} belongs to another instance. Create it in __init__.")
        as_new = capability._as_new.get(len(capability.migrations), ())
        tables = Tables(host.file, host.transactions, name, capability.migrations, as_new)
        capability._services = Services(name, host, self._storage, Jobs(driver.table, name, driver), tables)
        driver.capabilities[name] = capability
        if cls.on_request is not Capability.on_request:
            host.endpoints.request_handlers.append(capability.on_request)
        if host.witness is not None:
            host.witness.stop_hook_installed(cls.on_stop)
        call_plainly(capability.on_install)
        return self


class _Driver:
    """Begins due jobs and applies their outcomes.

    A job stays due while it runs, so after a death it begins again at once. Any change to a running job takes it out
    of the state `running`, which is how the change wins over the outcome.
    """

    def __init__(self, host: ExtensionHost) -> None:
        self.host = host
        self._slot = slot = host.take_alarm(NAME, self.stored_wake)
        self.table = JobTable(host, slot.changed)
        self.capabilities: dict[str, Capability] = {}
        self.started = False
        self._running: set[tuple[str, str]] = set()
        self._unstored = 0
        """How many more are running that have no row."""
        self._overtaken: set[tuple[str, str]] = set()
        """Those of them whose successors have come due."""
        self._posted = self._posted_gated = 0
        """Jobs that wait among the object's events. They are kept few, or a call would wait behind all that are due."""
        self._cut_off = set() if host.meter is None else self.table.running_keys()
        """For the metrics: jobs that an earlier activation began. They have stayed due since, and are not late."""
        self.table.make_ready(JobState.RUNNING)
        self.table.make_ready(JobState.NEXT)
        if slot.held_by_earlier_host:
            self.table.make_ready(JobState.HELD)
            slot.store(self.stored_wake())
            slot.changed()
        slot.attach(self)

    def stored_wake(self) -> int | None:
        return self.table.earliest()

    # As a wake source

    async def start(self) -> None:
        self.started = True
        for capability in self.capabilities.values():
            await call(capability.on_start)

    def next_wake(self) -> int | None:
        return None if self._is_full else self.table.earliest_waiting().ready

    @property
    def _is_full(self) -> bool:
        return self._posted >= JOBS_PER_TURN or len(self._running) + self._unstored >= MAX_RUNNING_JOBS

    def start_due_work(self) -> None:
        room = min(JOBS_PER_TURN, MAX_RUNNING_JOBS - len(self._running) - self._unstored)
        for owner, id, name in self.table.due(self.host.now(), room):
            if (key := (owner, id)) in self._running:
                self.table.set_state(*key, JobState.NEXT)
                self._overtaken.add(key)
            else:
                self.table.set_state(*key, JobState.RUNNING)
                capability = self.capabilities.get(owner)
                # One that need not wait at the gate still must not pass another that does.
                gated = bool(self._posted_gated) or not (capability and capability._syncs_in_jobs)
                self._post(key, name, gated=gated, has_waited=True)

    def _post(self, key: tuple[str, str], name: str, *, gated: bool, has_waited: bool) -> None:
        self._running.add(key)
        self._posted += 1
        self._posted_gated += gated
        lasts = key[0] in self.capabilities and name in self.capabilities[key[0]]._lasting_jobs
        self.host.post(functools.partial(self._run, key, gated, has_waited), gated=gated, instant=lasts)

    def save(self) -> None:
        self._slot.store(self.stored_wake(), held=self.table.earliest_waiting().held is not None)

    def wiped(self) -> None:
        for capability in self.capabilities.values():
            self._notify(capability, capability.on_wipe)

    def stop(self, ending: Ending) -> None:
        for capability in reversed(self.capabilities.values()):
            if ending is not Ending.CRASHED:
                self._notify(capability, functools.partial(capability.on_stop, clean=ending.clean))
            else:
                self._notify(capability, capability._on_simulated_crash)

    def _notify(self, capability: Capability, hook: Callable[[], None]) -> None:
        """Each capability has to hear, whatever the others raise."""
        try:
            call_plainly(hook)
        except BaseException as raised:
            error = as_object_error(raised)
            if not (isinstance(error, ActorHostError) and self.host.file.revoked):
                self.host.report("capability:failed", {"capability": capability.name}, error)

    # As a Starter

    def post_now(self, owner: str, id: str, name: str, now: int) -> bool:
        if may := not (self._posted_gated or (owner, id) in self._running) and self._is_next(now):
            self.table.add_running(owner, id, name, now)
            self._post((owner, id), name, gated=False, has_waited=False)
        return may

    def would_be_next(self, now: int) -> bool:
        return not self._posted and self._is_next(now)

    def _is_next(self, now: int) -> bool:
        ready = self.table.earliest_waiting().ready
        is_first = ready is None or ready > now
        return is_first and self._slot.may_begin and not (self._is_full or self.host.transactions.active)

    def begin_unstored(self, owner: str, id: str, name: str) -> EndJob:
        self._unstored += 1
        self.host.job_began()
        if self.host.listening:
            self._emit("job:started", begun_job(owner, id, name, self.host.now()))
        return functools.partial(self._end_unstored, owner, id, name)

    def _end_unstored(self, owner: str, id: str, name: str, error: Exception | None) -> None:
        async def store_and_fail() -> None:
            self._running.add((owner, id))
            await self._record_end_of_lasting(self.table.add_running(owner, id, name, self.host.now()), error)

        self._unstored -= 1
        if error is None:
            self._offer_room()
            self.host.job_ended()
        else:
            self.host.spawn(store_and_fail)

    def _offer_room(self) -> None:
        if len(self._running) + self._unstored == MAX_RUNNING_JOBS - 1:
            self._slot.changed()

    # One job

    async def _run(self, key: tuple[str, str], gated: bool, has_waited: bool) -> None:
        self._posted -= 1
        self._posted_gated -= gated
        if self._posted == JOBS_PER_TURN - 1:
            self._slot.changed()
        try:
            await self._run_if_unchanged(key, has_waited)
        except Exception as error:
            self._fail_object(key[1], error)

    def _fail_object(self, id: str, error: Exception) -> None:
        """Otherwise the job would count as running for as long as the object stayed in memory."""
        if not self.host.file.revoked:
            self.host.file.fail_for(error, f"the job {id!r} could not be read or recorded")

    async def _run_if_unchanged(self, key: tuple[str, str], has_waited: bool) -> None:
        if (job := self.table.get(*key)) is None or job.state is not JobState.RUNNING:
            self._end(key, None, None)
            return
        if self.host.meter is not None:
            if has_waited and key not in self._cut_off:
                self.host.meter.woke(job.owner, job._due)
            self._cut_off.discard(key)
        if (capability := self.capabilities.get(job.owner)) is None:
            self._end(key, job, Hold(UsageError(f"no capability named {job.owner!r} is installed")))
        elif job.name in capability._lasting_jobs:
            self._begin_lasting(capability, job)
        else:
            self._end(key, job, await self._outcome(capability, job))

    def _end(self, key: tuple[str, str], job: Job | None, outcome: Outcome | _Outage) -> None:
        self._running.remove(key)
        self._offer_room()
        if key in self._overtaken:
            self._overtaken.remove(key)
            if self.table.state_of(*key) is JobState.NEXT:
                self.table.set_state(*key, JobState.READY)
        elif job is not None and self.table.is_running(*key):
            self._apply(job, outcome)

    def _begin_lasting(self, capability: Capability, job: Job) -> None:
        self.host.job_began()
        if self.host.listening:
            self._emit("job:started", job)
        try:
            capability._begin_lasting_job(job, functools.partial(self._end_lasting, job))
        except Exception as error:
            self._end_lasting(job, error)

    def _end_lasting(self, job: Job, error: Exception | None) -> None:
        """It has nearly always been replaced or cancelled. If not, a task writes, since this code may be fenced."""
        key = job.owner, job.id
        if error is None and key not in self._overtaken and not self.table.may_be_running(key):
            self._running.remove(key)
            self._offer_room()
            self.host.job_ended()
        else:
            self.host.spawn(self._record_end_of_lasting, job, error)

    async def _record_end_of_lasting(self, job: Job, error: Exception | None) -> None:
        try:
            outcome = None if error is None else await self._outcome_of_error(self.capabilities[job.owner], job, error)
            self._end((job.owner, job.id), job, outcome)
        except Exception as failure:
            self._fail_object(job.id, failure)
        finally:
            self.host.job_ended()

    async def _outcome(self, capability: Capability, job: Job) -> Outcome | _Outage:
        if self.host.listening:
            self._emit("job:started", job)
        try:
            return self._checked(await capability.on_job(job))
        except BaseException as raised:
            error = as_object_error(raised)
        return await self._outcome_of_error(capability, job, error)

    async def _outcome_of_error(self, capability: Capability, job: Job, error: Exception) -> Outcome | _Outage:
        self.host.file.check()
        self._emit("job:failed", job, error)
        if is_storage_fault(error):
            return _Outage(error)
        try:
            return self._checked(await capability.on_job_error(job, error))
        except BaseException as raised:
            self._emit("job:failed", job, as_object_error(raised))
            return GiveUp(error)

    def _checked(self, outcome: Outcome) -> Outcome:
        if isinstance(outcome, Again | RetryAt):
            instant_us(outcome.at, self.host.now(), "a job's next time")
        elif not isinstance(outcome, Hold | GiveUp | None):
            raise InvalidInputError(f"on_job must return None, Again, RetryAt, Hold or GiveUp, not {outcome!r}")
        if isinstance(outcome, RetryAt | Hold | GiveUp) and not isinstance(outcome.error, Exception):
            raise InvalidInputError(f"the error in {outcome!r} must be an exception, such as RuntimeError(...)")
        return outcome

    def _apply(self, job: Job, outcome: Outcome | _Outage) -> None:
        table, now = self.table, self.host.now()
        match outcome:
            case None:
                table.delete(job.owner, job.id)
                self.host.progressed()
            case Again(at):
                table.restart(job.owner, job.id, instant_us(at, now))
            case RetryAt(at, error):
                table.note_error(job, JobState.READY, error, due=instant_us(at, now), failures=job.attempt)
            case _Outage(error):
                due = now + outage_wait(now - job._time)
                table.note_error(job, JobState.READY, error, due=due, failures=job.failures)
            case GiveUp(error):
                table.note_error(job, JobState.FAILED, error, due=job._due, failures=job.attempt)
            case Hold(error):
                table.note_error(job, JobState.HELD, error, due=job._due, failures=job.failures)
                self._emit("job:held", job, error)

    def _emit(self, type: str, job: Job, error: Exception | None = None) -> None:
        payload = {"capability": job.owner, "name": job.name, "id": job.id, "attempt": job.attempt}
        self.host.emit(type, payload, error, NAME)
