"""The tables of runs and of their inputs."""

from __future__ import annotations

import enum
import functools
import itertools
import json
import operator
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import astuple

from actorhost.capabilities.tasks.errors import RunNotFoundError, TaskSerializationError
from actorhost.capabilities.tasks.snapshots import RunStateName, WaitReason
from actorhost.capabilities.tasks.tables.events import EventType
from actorhost.core.values import Codec
from actorhost.storage.contents import SHOWN_STATE, Contents, RunRow
from actorhost.storage.tables import Tables

if TYPE_CHECKING:
    from actorhost.host.api.extension import Running

DDL = {
    1: [
        """CREATE TABLE _ah_runs (
            number INTEGER PRIMARY KEY, run_id TEXT NOT NULL, key TEXT, token TEXT NOT NULL, definition TEXT NOT NULL,
            retain INTEGER NOT NULL, created_at INTEGER NOT NULL, state TEXT NOT NULL, attempt INTEGER NOT NULL,
            started_at INTEGER, wait_reason TEXT, wake_at INTEGER, awaited TEXT, queued INTEGER NOT NULL, status TEXT,
            deadline INTEGER, interruption_policy TEXT, interruptions INTEGER NOT NULL, spared INTEGER NOT NULL,
            memory_errors INTEGER NOT NULL, settled_at INTEGER, resumption TEXT, outcome TEXT
        )""",
        "CREATE UNIQUE INDEX _ah_runs_by_id ON _ah_runs (run_id)",
        "CREATE UNIQUE INDEX _ah_runs_by_key ON _ah_runs (key) WHERE key IS NOT NULL",
        "CREATE INDEX _ah_runs_by_age ON _ah_runs (created_at, run_id)",
        "CREATE INDEX _ah_runs_by_end ON _ah_runs (settled_at)",
        "CREATE INDEX _ah_runs_in_line ON _ah_runs (number) WHERE queued",
        # A table of its own, so that a large input is not written again each time its run changes.
        "CREATE TABLE _ah_run_inputs (run INTEGER PRIMARY KEY, metadata TEXT NOT NULL, input TEXT NOT NULL)",
    ],
    2: [
        "CREATE INDEX _ah_runs_by_queue ON _ah_runs (queue) WHERE queue IS NOT NULL AND settled_at IS NULL",
    ],
}
ADDED_COLUMNS = {
    2: {
        "generation": 0,
        "queue": None,
        "behind": 0,
        "parent": None,
        "compensates": 0,
        "cause": None,
        "replay_after": 0,
        "changed_at": 0,
    }
}

INPUT = Codec("the task's input", "the annotation of the handler's first parameter", error=TaskSerializationError)
RESULT = Codec("the task's result", "the handler's return annotation", error=TaskSerializationError)
METADATA = Codec("the run's metadata", "nothing: metadata holds plain values only", error=TaskSerializationError)

NEVER = 2**62
SHARED_JOB = "children"
"""The id of the job that stands for the running children which have none of their own."""


class RunState(enum.StrEnum):
    PENDING = "pending"
    RUNNING = "running"
    WAITING = "waiting"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


SETTLED = (RunState.COMPLETED, RunState.FAILED, RunState.CANCELLED)
_STATES = {state.value: state for state in RunState}


class Run(msgspec.Struct, gc=False):
    """A run's row. Only `rules.runs` makes changed copies. It is no attrs class, since those are slow to copy."""

    number: int
    """The rowid. Once this run is removed, a later activation may give it to another."""
    run_id: str
    key: str | None
    token: str
    """Random, so that it tells this run from any other that has or had its id or number."""
    definition: str
    retain: bool
    created_at: int
    state: RunState = RunState.PENDING
    attempt: int = 0
    started_at: int | None = None
    wait_reason: WaitReason | None = None
    wake_at: int | None = None
    awaited: str | None = None
    """The types of event that would end its park, as JSON."""
    queued: bool = False
    """It waits for one of the `max_concurrent` slots, and no younger run may begin."""
    status: str | None = None
    deadline: int | None = None
    interruption_policy: str | None = None
    interruptions: int = 0
    """How many times in a row it has been cut off."""
    interruption_excused: bool = False
    """Its attempt was cut off by a clean stop or by a storage fault, which is not counted in `interruptions`."""
    memory_errors: int = 0
    """How many attempts in a row have raised `MemoryError`."""
    settled_at: int | None = None
    resumption: str | None = None
    """For a failed run, what `retry` is to do, as JSON."""
    outcome: str | None = None
    """The result, the error or the reason for cancelling, as JSON."""
    generation: int = 0
    """How many times it has continued as new."""
    queue: str | None = None
    behind: bool = False
    """Another run has its named queue."""
    parent: str | None = None
    """For a child, the `Link` to its parent, as JSON."""
    compensates: bool = False
    """Its journal has a compensation."""
    cause: str | None = None
    """Set once it is being undone: the state and the outcome with which it is then to settle, as JSON."""
    replay_after: int = 0
    """While it is parked, a reply that leaves it waiting for others does not have it replayed before this."""
    changed_at: int = 0
    """When its `shown_state` last changed. 0 if that was under version 1."""

    @classmethod
    def of_row(cls, row: Sequence[Any]) -> Run:
        run = cls(*row)
        run.state = _STATES.get(run.state) or RunState(run.state)  # Calling an enum is slow, so that only raises.
        return run

    @property
    def is_compensating(self) -> bool:
        return self.cause is not None and self.settled_at is None

    @property
    def shown_state(self) -> RunStateName:
        """A run that compensates goes through the stored states like any other."""
        return "compensating" if self.is_compensating else self.state._value_

    def awaits(self, event_type: EventType) -> bool:
        return self.awaited is not None and awaited_as(event_type) in json.loads(self.awaited)


def awaited_as(event_type: EventType) -> str:
    """A run may await thousands of replies, so one entry stands for all. No event of a user's has an empty type."""
    return "" if isinstance(event_type, bytes) else event_type


_COLUMN_OF = {name: name for name in Run.__struct_fields__} | {"interruption_excused": "spared"}
_COLUMNS = list(_COLUMN_OF.values())
_NOTHING = (0,) + (None,) * (len(_COLUMNS) - 1)
CACHED_RUNS = 1_000
_NONE_QUEUED = "none queued"

_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM _ah_runs"
_SELECT_WITHOUT_OUTCOME = _SELECT.replace("outcome", "NULL")


# A statement names only the columns that it changes. SQLite rewrites the indexes of every column that it sets, and
# sqlite3 is slow to bind None.


@functools.lru_cache(maxsize=256)
def _insert(which: tuple[bool, ...]) -> str:
    columns = list(itertools.compress(_COLUMNS, which))
    return f"INSERT INTO _ah_runs ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


@functools.lru_cache(maxsize=256)
def _update(which: tuple[bool, ...]) -> str:
    return f"UPDATE _ah_runs SET {' = ?, '.join(itertools.compress(_COLUMNS, which))} = ? WHERE number = ?"


class RunReader:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def reread(self, run: Run) -> Run:
        """The row as it is now, for a caller whose copy may be stale."""
        if (current := self.by_number(run.number)) is None:
            raise RunNotFoundError(f"run {run.run_id!r} has been removed")
        return current

    def by_number(self, number: int) -> Run | None:
        return self._tables._cached().get(number) or self._first("number", number)

    def by_id(self, run_id: str) -> Run | None:
        """Asking for all the columns is slow even if there is no row, and one that is there is often remembered."""
        rows = self._tables.read("SELECT number FROM _ah_runs WHERE run_id = ?", (run_id,))
        return self.by_number(rows[0][0]) if rows else None

    def by_key(self, key: str) -> Run | None:
        return self._first("key", key)

    def input(self, run: Run) -> str:
        return str(self._tables.read("SELECT input FROM _ah_run_inputs WHERE run = ?", (run.number,))[0][0])

    def metadata(self, run: Run) -> str:
        return str(self._tables.read("SELECT metadata FROM _ah_run_inputs WHERE run = ?", (run.number,))[0][0])

    def newest(
        self, definition: str | None, states: Sequence[str], after: tuple[int, str] | None, limit: int
    ) -> list[Run]:
        return self._all(
            f"{_SELECT} WHERE (created_at, run_id) < (?, ?) AND definition = coalesce(?, definition) "
            f"AND {SHOWN_STATE} IN ({_marks(states)}) ORDER BY created_at DESC, run_id DESC LIMIT ?",
            *(after or (NEVER, "")),
            definition,
            *states,
            limit,
        )

    def settled(self, states: Sequence[str] = SETTLED, before: int = NEVER, limit: int = -1) -> list[Run]:
        """Settled runs in the order in which they settled, without their outcomes, which may be large."""
        where = f"settled_at < ? AND state IN ({_marks(states)})"
        return self._all(f"{_SELECT_WITHOUT_OUTCOME} WHERE {where} ORDER BY settled_at LIMIT ?", before, *states, limit)

    def unsettled(self, limit: int = -1) -> list[Run]:
        return self._all(f"{_SELECT} WHERE settled_at IS NULL ORDER BY number LIMIT ?", limit)

    def running(self, limit: int = -1) -> list[Run]:
        return self._all(f"{_SELECT} WHERE settled_at IS NULL AND state = 'running' ORDER BY number LIMIT ?", limit)

    def first_queued(self) -> Run | None:
        if _NONE_QUEUED not in (cache := self._tables._cached()):
            if rows := self._tables.read("SELECT number FROM _ah_runs WHERE queued ORDER BY number LIMIT 1"):
                return self.by_number(rows[0][0])
            cache[_NONE_QUEUED] = True
        return None

    def count_in_line(self, most: int) -> list[tuple[str | None, int]]:
        """By definition, those that wait for a slot or in a named queue. None stands for the first of each queue."""
        query = """SELECT definition, count(*) FROM (SELECT definition FROM _ah_runs WHERE queued
            UNION ALL SELECT iif(behind AND NOT queued, definition, NULL) FROM _ah_runs INDEXED BY _ah_runs_by_queue
            WHERE queue IS NOT NULL AND settled_at IS NULL LIMIT ?) GROUP BY definition"""
        return self._tables.read(query, (most,))

    def oldest_in(self, queue: str) -> Run | None:
        """Of the unsettled runs of a named queue."""
        query = f"{_SELECT} WHERE queue = ? AND settled_at IS NULL ORDER BY number LIMIT 1"
        return next(iter(self._all(query, queue)), None)

    def _all(self, query: str, *parameters: object) -> list[Run]:
        return [Run.of_row(row) for row in self._tables.read(query, parameters)]

    def _first(self, column: str, value: object) -> Run | None:
        rows = self._tables.read(f"{_SELECT} WHERE {column} = ?", (value,))
        return Run.of_row(rows[0]) if rows else None


class Runs(RunReader):
    """It remembers the rows of the runs that are about to begin or are running, and whether none is queued."""

    def __init__(self, tables: Tables, host: Running) -> None:
        super().__init__(tables)
        self._host = host
        self._last_added = 0

    def add(self, run: Run, metadata: str, input: str) -> Run:
        """Store a new run, and give it its number. Not that of one just removed, whose job may still be running."""
        run.number, run.changed_at = self._last_added and self._last_added + 1, run.created_at
        which = tuple(map(operator.ne, values := astuple(run), _NOTHING))
        run.number = self._tables.write(_insert(which), [*itertools.compress(values, which)]).lastrowid or 0
        self._tables.write("INSERT INTO _ah_run_inputs VALUES (?, ?, ?)", (run.number, metadata, input))
        self._last_added = run.number
        self._catalog(run)
        return self._remember(run)

    def save(self, run: Run) -> Run:
        """Overwrite a run's row, and return `run`. It must derive from a row that was read since the last `await`."""
        before = self.reread(run)
        has_moved = run.state is not before.state or (run.cause is None) != (before.cause is None)
        run.changed_at = self._host.now() if has_moved else before.changed_at
        which = tuple(map(operator.ne, values := astuple(run), astuple(before)))
        if any(which):
            self._tables.write(_update(which), [*itertools.compress(values, which), run.number])
        if has_moved:
            self._catalog(run)
        return self._remember(run)

    def _catalog(self, run: Run) -> None:
        row = RunRow(run.run_id, run.key, run.definition, run.shown_state, run.created_at, run.changed_at)
        self._host.change_catalog(Contents({run.run_id: row}))

    def _remember(self, run: Run) -> Run:
        cache = self._tables._cached()
        cache.pop(run.number, None)
        if run.queued:
            cache.pop(_NONE_QUEUED, None)
        if run.settled_at is None and run.state is not RunState.WAITING and len(cache) < CACHED_RUNS:
            cache[run.number] = run
        return run

    def excuse_running(self) -> None:
        """Set `interruption_excused` on every run that is running."""
        query = "UPDATE _ah_runs SET spared = 1 WHERE settled_at IS NULL AND state = ?"
        self._tables.write(query, (RunState.RUNNING,))
        self._tables._cached().clear()

    def remove(self, run: Run) -> None:
        number = run.number
        self._tables.write("DELETE FROM _ah_runs WHERE number = ?", (number,))
        self._tables.write("DELETE FROM _ah_run_inputs WHERE run = ?", (number,))
        self._tables._cached().pop(number, None)
        self._host.change_catalog(Contents({run.run_id: None}))

    def set_input(self, run: Run, input: str) -> None:
        self._tables.write("UPDATE _ah_run_inputs SET input = ? WHERE run = ?", (input, run.number))


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
