"""The job table. All its SQL is here."""

from __future__ import annotations

import enum
import operator
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeAlias

import attrs

from actorhost.core.checks import check_name, check_text
from actorhost.core.errors import CorruptFileError, ErrorInfo
from actorhost.core.retry import Policy, Retry
from actorhost.core.times import DAY, SECOND, Instant, instant_us, to_datetime
from actorhost.core.values import Codec
from actorhost.storage.tables import Tables

if TYPE_CHECKING:
    from actorhost.host.api.extension import Running

DEFAULT_RETRY = Policy(limit=8, delay=2 * SECOND, backoff="exponential", max_delay=DAY)
PAYLOAD = Codec("the payload", "the annotation of the callback's first parameter")

EndJob: TypeAlias = Callable[[Exception | None], None]
"""Ends a lasting job, as if `on_job` had returned None or had raised. Any code may call it, and it raises nothing."""

MIGRATIONS = [
    [
        """CREATE TABLE _ah_jobs (
            owner TEXT NOT NULL, id TEXT NOT NULL, name TEXT NOT NULL, state TEXT NOT NULL,
            time INTEGER NOT NULL, due INTEGER NOT NULL, standing INTEGER NOT NULL, failures INTEGER NOT NULL,
            retry TEXT, error TEXT, details TEXT, payload TEXT NOT NULL
        )""",
        "CREATE UNIQUE INDEX _ah_jobs_by_id ON _ah_jobs (owner, id)",
        "CREATE INDEX _ah_jobs_by_due ON _ah_jobs (state, due)",
    ]
]
LATEST_FINITE_JOB = "SELECT max(due) FROM _ah_jobs WHERE state IN ('ready', 'running', 'next') AND NOT standing"

_SELECT = "SELECT owner, id, name, state, time, due, standing, failures, retry, error, details, payload FROM _ah_jobs"
_ONE = "WHERE owner = ? AND id = ?"
_EARLIEST_WAITING = "SELECT " + ", ".join(
    f"(SELECT min(due) FROM _ah_jobs WHERE state = '{state}')" for state in ("ready", "next", "held")
)
_DETAILS = Codec("a job's details", "plain JSON")


class JobState(enum.StrEnum):
    READY = "ready"
    RUNNING = "running"
    NEXT = "next"
    """Due, and waiting for the job that it replaced to return."""
    HELD = "held"
    """Its code is gone. It is looked at again when a host starts."""
    FAILED = "failed"


@attrs.frozen
class Job:
    owner: str
    id: str
    name: str
    state: JobState = attrs.field(converter=JobState)
    _time: int
    _due: int
    standing: bool = attrs.field(converter=bool)
    failures: int
    _retry: str | None
    _error: str | None
    _details: str | None
    _payload: str

    @property
    def time(self) -> datetime:
        """When the job was meant to run. Retries do not move it."""
        return to_datetime(self._time)

    @property
    def due(self) -> datetime:
        return to_datetime(self._due)

    @property
    def attempt(self) -> int:
        return self.failures + 1

    @property
    def _policy(self) -> Policy:
        return DEFAULT_RETRY if self._retry is None else Policy.from_json(self._retry)

    @property
    def error(self) -> ErrorInfo | None:
        """The last failure, or why the job is held."""
        return None if self._error is None else ErrorInfo._from_json(self._error)

    @property
    def details(self) -> Mapping[str, Any]:
        return {} if self._details is None else _DETAILS.decode(self._details)

    def payload(self, type: Any = Any) -> Any:
        return PAYLOAD.decode(self._payload, type)


_columns = operator.attrgetter(*(field.name for field in attrs.fields(Job)))
_due = operator.attrgetter("_due")


def begun_job(owner: str, id: str, name: str, now: int) -> Job:
    """One of no payload that is running from `now`."""
    return Job(owner, id, name, JobState.RUNNING, now, now, False, 0, None, None, None, "null")


def read_jobs(tables: Tables, owner: str, *, others: bool = False, limit: int = -1) -> list[Job]:
    """One capability's, or all the others', in the order in which they are due."""
    query = f"{_SELECT} WHERE owner {'!=' if others else '='} ? ORDER BY due, rowid LIMIT ?"
    return [Job(*row) for row in tables.read(query, (owner, limit))]


def count_jobs(tables: Tables) -> dict[str, int]:
    return dict(tables.read("SELECT owner, count(*) FROM _ah_jobs GROUP BY owner"))


class Earliest(NamedTuple):
    """The earliest due time in each state in which a job waits."""

    ready: int | None
    next: int | None
    held: int | None


class JobTable:
    """It remembers the jobs that are running and when the others are due, since each commit asks."""

    def __init__(self, host: Running, changed: Callable[[], None]) -> None:
        """`changed` is called after each write."""
        self.host = host
        self._changed = changed
        self._tables = Tables(host.file, host.transactions, "lifecycle", MIGRATIONS)

    def get(self, owner: str, id: str) -> Job | None:
        if (job := self._running().get((owner, id))) is not None:
            return job
        rows = self._tables.read(f"{_SELECT} {_ONE}", (owner, id))
        return Job(*rows[0]) if rows else None

    def state_of(self, owner: str, id: str) -> JobState | None:
        if self.is_running(owner, id):
            return JobState.RUNNING
        rows = self._tables.read(f"SELECT state FROM _ah_jobs {_ONE}", (owner, id))
        return JobState(rows[0][0]) if rows else None

    def is_running(self, owner: str, id: str) -> bool:
        return (owner, id) in self._running()

    def may_be_running(self, key: tuple[str, str]) -> bool:
        """Going by what is remembered, so that nothing can be raised."""
        return self.host.file.revoked or key in self._tables._cached().get("running", (key,))

    def _running(self) -> dict[tuple[str, str], Job]:
        if "running" not in (cache := self._tables._cached()):
            jobs = [Job(*row) for row in self._tables.read(f"{_SELECT} WHERE state = 'running'")]
            cache["running"] = {(job.owner, job.id): job for job in jobs}
        running: dict[tuple[str, str], Job] = cache["running"]
        return running

    def running_keys(self) -> set[tuple[str, str]]:
        return set(self._running())

    def of_owner(self, owner: str) -> list[Job]:
        return read_jobs(self._tables, owner)

    def due(self, now: int, limit: int) -> list[tuple[str, str, str]]:
        """Their owners, ids and names."""
        query = """SELECT owner, id, name, rowid = (SELECT rowid FROM _ah_jobs WHERE owner = job.owner AND id = job.id)
            FROM _ah_jobs AS job WHERE state = 'ready' AND due <= ? ORDER BY due, rowid LIMIT ?"""
        rows = self._tables.read(query, (now, limit))
        if not all(found for *_, found in rows):  # It would stay due, and be begun again for ever.
            raise CorruptFileError(self.host.file.path, "a job that is due cannot be found by its id")
        return [row[:3] for row in rows]

    def earliest_waiting(self) -> Earliest:
        if "earliest" not in (cache := self._tables._cached()):
            cache["earliest"] = Earliest(*(self._tables.read(_EARLIEST_WAITING) or [(None,) * 3])[0])
        earliest: Earliest = cache["earliest"]
        return earliest

    def earliest(self) -> int | None:
        """Of all the jobs that are neither held nor failed."""
        ready, next, _ = self.earliest_waiting()
        running = min(map(_due, self._running().values()), default=None)
        return min([due for due in (ready, next, running) if due is not None], default=None)

    def put(self, job: Job) -> None:
        self._write(f"INSERT OR REPLACE INTO _ah_jobs VALUES (?{', ?' * 11})", *_columns(job), key=(job.owner, job.id))

    def add_running(self, owner: str, id: str, name: str, now: int) -> Job:
        """Store a job of no payload that has begun."""
        query = """INSERT OR REPLACE INTO _ah_jobs (owner, id, name, state, time, due, standing, failures, payload)
            VALUES (?, ?, ?, 'running', ?, ?, 0, 0, 'null')"""
        self._tables.write(query, (owner, id, name, now, now))
        job = self._running()[owner, id] = begun_job(owner, id, name, now)
        self._changed()
        return job

    def delete(self, owner: str, id: str) -> None:
        was_running = self.is_running(owner, id)
        self._write(f"DELETE FROM _ah_jobs {_ONE}", owner, id, key=(owner, id), moves_waiting=not was_running)

    def set_state(self, owner: str, id: str, state: JobState) -> None:
        self._write(f"UPDATE _ah_jobs SET state = ? {_ONE}", state, owner, id, key=(owner, id))
        if state is JobState.RUNNING and (job := self.get(owner, id)) is not None:
            self._running()[owner, id] = job

    def restart(self, owner: str, id: str, when: int) -> None:
        query = f"UPDATE _ah_jobs SET state = 'ready', time = ?, due = ?, failures = 0, error = NULL {_ONE}"
        self._write(query, when, when, owner, id, key=(owner, id))

    def note_error(self, job: Job, state: JobState, error: BaseException, *, due: int, failures: int) -> None:
        query, key = f"UPDATE _ah_jobs SET state = ?, due = ?, failures = ?, error = ? {_ONE}", (job.owner, job.id)
        self._write(query, state, due, failures, ErrorInfo._of(error)._to_json(), *key, key=key)

    def make_ready(self, state: JobState) -> None:
        if self._tables.read("SELECT 1 FROM _ah_jobs WHERE state = ? LIMIT 1", (state,)):
            self._tables.write("UPDATE _ah_jobs SET state = 'ready' WHERE state = ?", (state,))
            self._tables._cached().clear()
            self._changed()

    def _write(self, sql: str, *parameters: object, key: tuple[str, str], moves_waiting: bool = True) -> None:
        """Change one job, which then no longer counts as running."""
        self._tables.write(sql, parameters)
        self._running().pop(key, None)
        if moves_waiting:
            self._tables._cached().pop("earliest", None)
        self._changed()


class Starter(Protocol):
    """Begins new jobs in the turn that makes them, which saves a commit. They sync before any side effect."""

    def post_now(self, owner: str, id: str, name: str, now: int) -> bool:
        """Store a job, and put it among the object's events. False if it has to wait like any other."""

    def would_be_next(self, now: int) -> bool:
        """Whether a job could begin this instant, and would overtake none."""

    def begin_unstored(self, owner: str, id: str, name: str) -> EndJob:
        """Begin a lasting job that gets a row only if it fails. Its owner sees to it that a death does not lose it."""


class Jobs:
    """One capability's jobs. A change made while a job is running wins over the outcome of that run."""

    def __init__(self, table: JobTable, owner: str, starter: Starter) -> None:
        self._table = table
        self._owner = owner
        self._starter = starter

    def push(
        self,
        name: str,
        when: Instant,
        payload: object = None,
        *,
        id: str | None = None,
        type: Any = Any,
        retry: Retry | None = None,
        details: Mapping[str, object] | None = None,
        standing: bool = False,
    ) -> Job:
        """Have `on_job` called at `when`, in place of any job with the same id.

        The payload must come back the same when it is read as `type`. `details` is for the capability's own notes. A
        `standing` job recurs, or guards a wait for someone else, so `Sim.settle` does not wait for it.
        """
        host = self._table.host
        time = instant_us(when, host.now(), "a job's time")
        job = Job(
            self._owner,
            host.random.randbytes(12).hex() if id is None else check_name(id, "an id"),
            check_name(name, "a job's name"),
            JobState.READY,
            time,
            time,
            standing,
            0,
            None if retry is None else DEFAULT_RETRY.overridden_by(retry).to_json(),
            None,
            None if details is None else _DETAILS.encode(dict(details)),
            PAYLOAD.encode(payload, type),
        )
        self._table.put(job)
        return job

    def _push_now(self, name: str, id: str) -> None:
        """Push a job that is due, and that may begin before this turn is durable. It syncs before any side effect."""
        now = self._table.host.now()
        if not self._starter.post_now(self._owner, id, name, now):
            self.push(name, to_datetime(now), id=id)

    def _would_be_next(self, now: int) -> bool:
        return self._starter.would_be_next(now)

    def _begin_unstored(self, name: str, id: str) -> EndJob:
        return self._starter.begin_unstored(self._owner, id, name)

    def _keep_running(self, name: str) -> None:
        """Store a job as running, with no code of its own, until it is cancelled. Its name is also its id."""
        if not self._table.is_running(self._owner, name):
            self._table.add_running(self._owner, name, name, self._table.host.now())

    def get(self, id: str) -> Job | None:
        return self._table.get(self._owner, check_text(id, "an id"))

    def list(self) -> list[Job]:
        """In the order in which they are due."""
        return self._table.of_owner(self._owner)

    def cancel(self, id: str) -> bool:
        """Remove a job, and say whether it was there. One that is running is not stopped."""
        if found := self._has(id):
            self._table.delete(self._owner, id)
        return found

    def reschedule(self, id: str, when: Instant) -> bool:
        time = instant_us(when, self._table.host.now(), "a job's time")
        if found := self._has(id):
            self._table.restart(self._owner, id, time)
        return found

    def _has(self, id: str) -> bool:
        return self._table.state_of(self._owner, check_text(id, "an id")) is not None
