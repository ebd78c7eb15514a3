"""The Tasks capability: what users call."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, ClassVar, Generic, TypeAlias, TypedDict, Unpack, get_args, overload

from typing_extensions import TypeVar

from actorhost.capabilities.tasks.attempt.requests import REPORT, START, WATCH
from actorhost.capabilities.tasks.engine.engine import Engine
from actorhost.capabilities.tasks.engine.failures import OnError
from actorhost.capabilities.tasks.engine.family import Family
from actorhost.capabilities.tasks.engine.queue import RUN_JOB
from actorhost.capabilities.tasks.engine.views import step_snapshot
from actorhost.capabilities.tasks.errors import RunNotFoundError, RunSettledError
from actorhost.capabilities.tasks.options import TaskOptions, default_policy
from actorhost.capabilities.tasks.rules.verdicts import Cancel
from actorhost.capabilities.tasks.snapshots import (
    Receipt,
    RunSnapshot,
    RunStateName,
    SettledRun,
    SettledStateName,
    StepSnapshot,
)
from actorhost.capabilities.tasks.steps.step import Step
from actorhost.capabilities.tasks.tables.events import PAYLOAD
from actorhost.capabilities.tasks.tables.runs import INPUT, METADATA, NEVER, Run, RunReader
from actorhost.capabilities.tasks.tables.schema import AS_NEW, MIGRATIONS
from actorhost.core.annotations import input_type
from actorhost.core.checks import check_choice, check_count, check_message, check_name, check_text, suggest
from actorhost.core.errors import FencedError, InvalidInputError, ObjectResetError
from actorhost.core.retry import Retry
from actorhost.core.times import Instant, instant_us, to_datetime
from actorhost.host.messaging.inbox import Arrival
from actorhost.host.metrics.instruments import Level
from actorhost.lifecycle.capability import Capability, Outcome
from actorhost.lifecycle.jobs import EndJob, Job
from actorhost.lifecycle.registry import Registry, check_function

I = TypeVar("I", default=Any)  # noqa: E741
R = TypeVar("R", default=Any)

Handler: TypeAlias = Callable[[I, Step], Awaitable[R]]

IS_HANDLER = "it is a task's handler. Start it with tasks.run()."


class RunOptions(TypedDict, total=False):
    run_id: str | None
    """An id of your own. A second call with it joins the first run."""
    idempotency_key: str | None
    """A second call with it joins the first run."""
    metadata: object
    retain: bool
    """If false, the run is removed as it settles, and its id and key are free again."""
    interruptions: Retry | None
    """How often in a row the run may be cut off, and how long it waits after each time. Otherwise: always, at once."""
    deadline: Instant | None
    """When the run fails, if it has not settled."""
    queue: str | None
    """The runs of one queue go one at a time, in order. Each has the queue until it settles."""


class Tasks(Capability):
    """Durable runs of the handlers in `definitions`, each an `async def handler(input, step)`.

    `on_error(error, run)` is called once for each run that fails, and again only if the object dies before it returns.
    """

    name = "tasks"
    migrations = MIGRATIONS
    _as_new: ClassVar = {len(MIGRATIONS): AS_NEW}
    _syncs_in_jobs = True
    _lasting_jobs = (RUN_JOB,)

    def __init__(
        self,
        definitions: Mapping[str, Handler[Any, Any]],
        options: TaskOptions | None = None,
        *,
        on_error: OnError | None = None,
    ) -> None:
        if not isinstance(options, TaskOptions | None):
            raise InvalidInputError(f"options are written TaskOptions(retries=..., step_timeout=...), not {options!r}")
        self._definitions = Registry(definitions, "task", ("input", "step"))
        self._options = options or _DEFAULT_OPTIONS
        self._on_error = on_error and check_function(on_error, "on_error", ("error", "run"))

    @functools.cached_property
    def _engine(self) -> Engine:
        return Engine(self.services, self._definitions, self._options, self._on_error)

    @functools.cached_property
    def _family(self) -> Family:
        return Family(self.services, self._engine, self._definitions)

    @overload
    def run(self, definition: Handler[None, R], **options: Unpack[RunOptions]) -> Receipt[R]: ...
    @overload
    def run(self, definition: Handler[I, R], input: I, **options: Unpack[RunOptions]) -> Receipt[R]: ...
    @overload
    def run(self, definition: str, input: object = None, **options: Unpack[RunOptions]) -> Receipt[Any]: ...
    def run(
        self, definition: str | Handler[Any, Any], input: Any = None, **options: Unpack[RunOptions]
    ) -> Receipt[Any]:
        """Accept a run, in the current turn, and return without waiting for it."""
        if unknown := options.keys() - RunOptions.__optional_keys__:
            name = min(unknown)
            raise InvalidInputError(f"run() has no option {name!r}. {suggest(name, RunOptions.__optional_keys__)}")
        return self._accept(self._definitions.name_of(definition), input, **options)

    def _accept(
        self,
        name: str,
        input: object,
        *,
        run_id: str | None = None,
        idempotency_key: str | None = None,
        metadata: object = None,
        retain: bool = True,
        interruptions: Retry | None = None,
        deadline: Instant | None = None,
        queue: str | None = None,
    ) -> Receipt[Any]:
        services = self.services
        if queue is not None:
            check_name(queue, "the name of a queue")
        if run_id is not None:
            check_name(run_id, "a run_id")
        if idempotency_key is not None:
            check_name(idempotency_key, "an idempotency_key", longest=2048)
        texts = METADATA.encode(metadata), INPUT.encode(input, input_type(self._definitions.functions[name]))
        policy = None if interruptions is None else default_policy(self._options).overridden_by(interruptions).to_json()
        bound = self._deadline(deadline)
        run = known = self._join(name, run_id, idempotency_key)
        if run is None:
            token = self._engine.new_token()
            fields = run_id or f"task_{token}", idempotency_key, token, name, bool(retain), services._host.now()
            run = self._engine.accept(Run(0, *fields, deadline=bound, interruption_policy=policy, queue=queue), *texts)
        return _receipt(run, accepted=known is None)

    def _join(self, name: str, run_id: str | None, key: str | None) -> Run | None:
        runs = self._engine.runs
        run = None if run_id is None else runs.by_id(run_id)
        if run is not None and key not in (None, run.key):
            raise InvalidInputError(f"run {run_id!r} exists, and its idempotency key is {run.key!r}, not {key!r}")
        if run is None and key is not None:
            run = runs.by_key(key)
        if run is not None and run.definition != name:
            raise InvalidInputError(
                f"that id or key belongs to {run.run_id!r}, a run of {run.definition!r}, not {name!r}"
            )
        return run

    @overload
    def get(self, run_id: Receipt[R]) -> RunSnapshot[R] | None: ...
    @overload
    def get(self, run_id: str) -> RunSnapshot[Any] | None: ...
    def get(self, run_id: str | Receipt[Any]) -> RunSnapshot[Any] | None:
        run = self._find(run_id)
        return self._engine.settler.snapshot(run) if run else None

    def get_by_idempotency_key(self, key: str) -> RunSnapshot[Any] | None:
        run = self._engine.runs.by_key(check_text(key, "an idempotency key"))
        return self._engine.settler.snapshot(run) if run else None

    def list(
        self,
        *,
        definition: str | Handler[Any, Any] | None = None,
        status: RunStateName | Iterable[RunStateName] | None = None,
        limit: int = 100,
        after: RunSnapshot[Any] | None = None,
    ) -> builtins.list[RunSnapshot[Any]]:
        """The newest runs first. For the next page, pass the last snapshot as `after`."""
        if definition is not None and not isinstance(definition, str):
            definition = self._definitions.name_of(definition)
        if after is not None and not hasattr(after, "created_at"):
            raise InvalidInputError(f"after takes the last snapshot of the page before, not {after!r}")
        cursor = None if after is None else (instant_us(after.created_at, 0), after.run_id)
        states = _states(status, get_args(RunStateName))
        runs = self._engine.runs.newest(definition, states, cursor, check_count(limit, "limit"))
        return [self._engine.settler.snapshot(run) for run in runs]

    def steps(self, run_id: str | Receipt[Any]) -> builtins.list[StepSnapshot]:
        """A run's steps, in the order in which they were first reached."""
        run = self._require(run_id)
        return [step_snapshot(record, run) for record in self._engine.steps.read(run.number, results=False)]

    def send_event(
        self, run_id: str | Receipt[Any], type: str, payload: object = None, *, id: str | None = None
    ) -> bool:
        """Give a run an event, which is kept until one `wait_for_event` of that type takes it.

        False if the run has had an event with this `id` already. An unknown run raises `RunNotFoundError`, and a
        settled one `RunSettledError`.
        """
        check_name(type, "an event's type")
        text = PAYLOAD.encode_untyped(payload)
        run = self._require(run_id)
        if id is not None and self._engine.events.has_seen(run.number, check_name(id, "an event's id")):
            return False
        if run.settled_at is not None or run.is_compensating:
            raise RunSettledError(f"run {run.run_id!r} is {run.shown_state}, so the {type!r} event was not delivered")
        self._engine.deliver(run, type, id, text)
        return True

    @overload
    def retry(self, run_id: Receipt[R], *, deadline: Instant | None = None) -> Receipt[R]: ...
    @overload
    def retry(self, run_id: str, *, deadline: Instant | None = None) -> Receipt[Any]: ...
    def retry(self, run_id: str | Receipt[Any], *, deadline: Instant | None = None) -> Receipt[Any]:
        """Resume a failed run. The step that failed it gets its attempts afresh, and the others replay.

        A deadline that has passed is dropped, unless a new one is given. `RunNotRetryableError` is raised if the run
        has not failed, if it went on to other steps after the failure, or if its compensations have undone it.
        """
        run = self._engine.retry(self._require(run_id), self._deadline(deadline))
        return _receipt(run, accepted=True)

    @overload
    async def wait(self, run_id: Receipt[R]) -> SettledRun[R]: ...
    @overload
    async def wait(self, run_id: str) -> SettledRun[Any]: ...
    async def wait(self, run_id: str | Receipt[Any]) -> SettledRun[Any]:
        """Wait until a run has settled, and give its snapshot. The object stays in memory meanwhile."""
        return await self._engine.settler.wait(self._require(run_id))

    def cancel(self, run_id: str | Receipt[Any], reason: str | None = None) -> bool:
        """Stop a run, and settle it as cancelled: at once, or after its compensations if it has any.

        False if it is unknown, has settled already, or is compensating.
        """
        if reason is not None:
            reason = check_message(reason, "a reason")
        run = self._find(run_id)
        if run is None or run.settled_at is not None or run.is_compensating:
            return False
        self._engine.settler.settle(run, Cancel(reason))
        return True

    def delete(
        self,
        *,
        status: SettledStateName | Iterable[SettledStateName] | None = None,
        settled_before: Instant | None = None,
        limit: int | None = None,
    ) -> int:
        """Remove the settled runs that match, with their journals, and say how many. The oldest go first."""
        before = (
            NEVER if settled_before is None else instant_us(settled_before, self.services._host.now(), "settled_before")
        )
        count = -1 if limit is None else check_count(limit, "limit")
        runs = self._engine.runs.settled(_states(status, get_args(SettledStateName)), before, count)
        self._engine.settler.delete(runs)
        return len(runs)

    @overload
    def handle(self, definition: Handler[I, R]) -> TaskHandle[I, R]: ...
    @overload
    def handle(self, definition: str) -> TaskHandle[Any, Any]: ...
    def handle(self, definition: str | Handler[Any, Any]) -> TaskHandle[Any, Any]:
        """A view that sees the runs of one definition only."""
        return TaskHandle(self, self._definitions.name_of(definition))

    def _deadline(self, when: Instant | None) -> int | None:
        if when is None:
            return None
        # Twice, so that a timedelta too is refused, before anything is stored, if it reaches back past 1970.
        return instant_us(to_datetime(instant_us(when, self.services._host.now(), "a deadline")), 0, "a deadline")

    def _find(self, run_id: str | Receipt[Any]) -> Run | None:
        return self._engine.runs.by_id(run_id.run_id if isinstance(run_id, Receipt) else check_text(run_id, "a run id"))

    def _require(self, run_id: str | Receipt[Any]) -> Run:
        run = self._find(run_id)
        if run is None:
            shown = run_id.run_id if isinstance(run_id, Receipt) else run_id
            raise RunNotFoundError(
                f"this object has no run {shown[:300]!r}. It may have been deleted, or not retained."
            )
        return run

    # As a capability

    def on_install(self) -> None:
        for handler in self._definitions.functions.values():
            self.services._host.endpoints.reserve(handler, IS_HANDLER)
        endpoints = self.services._host.endpoints
        endpoints.commands["tasks"] = self._run_command
        for name in (START, WATCH, REPORT):
            endpoints.commands[name] = functools.partial(self._run_family_command, name)
        endpoints.on_outcome = lambda row, outcome: self._family.on_outcome(row, outcome)
        if (meter := self.services._host.meter) is not None:
            meter.watch(Level.RUNS, RunReader(self.services.tables).count_in_line)

    def _run_family_command(self, name: str, arrival: Arrival, **args: Any) -> object:
        return self._family.commands[name](arrival, **args)

    def _run_command(self, action: str, run_id: str, *, created_at: int | None = None, **args: Any) -> object:
        """Carry out an operator's command. With `created_at`, it is only for the run that was created then."""
        action = check_choice(action, ("cancel", "retry", "send_event"), "the action")
        if created_at is not None and self._require(run_id).created_at != created_at:
            raise RunNotFoundError(f"run {run_id!r} has gone, and another run has its id")
        if action == "retry":
            return self.retry(run_id).state
        if action == "send_event":
            return self.send_event(run_id, **args)
        if not self.cancel(run_id, **args):
            raise RunSettledError(f"run {run_id!r} is {self._require(run_id).shown_state} already")
        return "cancelled" if (run := self._find(run_id)) is None else run.shown_state

    async def on_start(self) -> None:
        if self.services.tables.exist:
            self._engine.start()

    async def on_job(self, job: Job) -> None:
        await self._engine.settler.run_job(job)

    def _begin_lasting_job(self, job: Job, end: EndJob) -> None:
        self._engine.advance(int(job.id), end)

    async def on_job_error(self, job: Job, error: Exception) -> Outcome:
        if job.name != RUN_JOB:
            return await super().on_job_error(job, error)
        self._engine.give_up(int(job.id), error)
        return None

    def on_wipe(self) -> None:
        self._engine.reports.end(wiped=True)
        self._engine.stop(FencedError("the run was removed by delete_all()"))

    def _on_simulated_crash(self) -> None:
        self.on_stop(clean=False)

    def on_stop(self, *, clean: bool) -> None:
        try:
            if clean:
                self._engine.prepare_clean_stop()
        finally:
            self._engine.reports.end(wiped=False)
            self._engine.stop(ObjectResetError("the object has left memory, and the run will be replayed"))


class TaskHandle(Generic[I, R]):
    def __init__(self, tasks: Tasks, definition: str) -> None:
        self._tasks = tasks
        self.definition = definition

    @overload
    def run(self: TaskHandle[None, R], **options: Unpack[RunOptions]) -> Receipt[R]: ...
    @overload
    def run(self, input: I, **options: Unpack[RunOptions]) -> Receipt[R]: ...
    def run(self, input: Any = None, **options: Unpack[RunOptions]) -> Receipt[R]:
        return self._tasks.run(self.definition, input, **options)

    def get(self, run_id: str | Receipt[R]) -> RunSnapshot[R] | None:
        return self._own(self._tasks.get(run_id))

    def get_by_idempotency_key(self, key: str) -> RunSnapshot[R] | None:
        return self._own(self._tasks.get_by_idempotency_key(key))

    def cancel(self, run_id: str | Receipt[R], reason: str | None = None) -> bool:
        return self.get(run_id) is not None and self._tasks.cancel(run_id, reason)

    def _own(self, run: RunSnapshot[R] | None) -> RunSnapshot[R] | None:
        return run if run is not None and run.definition == self.definition else None


_DEFAULT_OPTIONS = TaskOptions()


def _receipt(run: Run, *, accepted: bool) -> Receipt[Any]:
    return Receipt(run.run_id, run.definition, accepted, run.shown_state, to_datetime(run.created_at))


def _states(given: str | Iterable[str] | None, allowed: tuple[str, ...]) -> builtins.list[str]:
    if given is None:
        return [*allowed]
    several = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    return [check_choice(state, allowed, "status") for state in several]
