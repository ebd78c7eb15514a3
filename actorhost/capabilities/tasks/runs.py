"""The tables of runs and their inputs. All their SQL is here."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import get_args

import attrs

from actorhost.capabilities.tasks.snapshots import RunState, SettledState, WaitReason
from actorhost.storage.tables import Tables

NEVER = 2**62
SETTLED = get_args(SettledState)


@attrs.define
class Run:
    """A row as it was read. It is never changed, and not frozen only because that is slow to build."""

    number: int
    run_id: str
    key: str | None
    token: str
    """Random, so that it tells this run from any other that has or had its id."""
    definition: str
    retain: bool
    created_at: int
    state: RunState = "pending"
    attempt: int = 0
    started_at: int | None = None
    wait_reason: WaitReason | None = None
    wake_at: int | None = None
    awaited: str | None = None
    """The types of event that would end its park, as JSON."""
    queued: bool = False
    """It is in line for one of the `max_concurrent` places, and no younger run may begin."""
    status: str | None = None
    deadline: int | None = None
    interruption_policy: str | None = None
    interruptions: int = 0
    """In a row."""
    spared: bool = False
    """Its attempt was cut off by a clean stop or by the disk, which does not count against it."""
    memory_errors: int = 0
    settled_at: int | None = None
    resumption: str | None = None
    """For a failed run, what `retry` is to do, as JSON."""
    outcome: str | None = None
    """The result, the error or the reason for cancelling, as JSON."""


_COLUMNS = [field.name for field in attrs.fields(Run)]
_stored = operator.attrgetter(*_COLUMNS[1:])
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM _ah_runs"
_SELECT_BARE = f"SELECT {', '.join(_COLUMNS[:-1])} FROM _ah_runs"
_INSERT = f"INSERT INTO _ah_runs ({', '.join(_COLUMNS[1:])}) VALUES (?{', ?' * (len(_COLUMNS) - 2)})"


class Runs:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, run: Run, metadata: str, input: str) -> Run:
        """Store a run, and give it its number."""
        values = _stored(run)
        number = self._tables.write(_INSERT, values).lastrowid or 0
        self._tables.write("INSERT INTO _ah_run_inputs VALUES (?, ?, ?)", (number, metadata, input))
        return Run(number, *values)

    def update(self, number: int, **changes: object) -> Run:
        return Run(*self._tables.write(_update_of(*changes), (*changes.values(), number)).fetchall()[0])

    def remove(self, number: int) -> None:
        self._tables.write("DELETE FROM _ah_runs WHERE number = ?", (number,))
        self._tables.write("DELETE FROM _ah_run_inputs WHERE run = ?", (number,))

    def by_number(self, number: int) -> Run | None:
        return self._first("number", number)

    def by_id(self, run_id: str) -> Run | None:
        return self._first("run_id", run_id)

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
            f"AND state IN ({_marks(states)}) ORDER BY created_at DESC, run_id DESC LIMIT ?",
            *(after or (NEVER, "")),
            definition,
            *states,
            limit,
        )

    def settled(self, states: Sequence[str] = SETTLED, before: int = NEVER, limit: int = -1) -> list[Run]:
        """In the order in which they settled, and without their outcomes, which may be large."""
        query = f"{_SELECT_BARE} WHERE settled_at < ? AND state IN ({_marks(states)}) ORDER BY settled_at LIMIT ?"
        return self._all(query, before, *states, limit)

    def unsettled(self, limit: int = -1) -> list[Run]:
        return self._all(f"{_SELECT} WHERE settled_at IS NULL ORDER BY number LIMIT ?", limit)

    def spare_running(self) -> None:
        self._tables.write("UPDATE _ah_runs SET spared = 1 WHERE settled_at IS NULL AND state = 'running'")

    def first_queued(self) -> Run | None:
        rows = self._tables.read("SELECT number FROM _ah_runs WHERE queued ORDER BY number LIMIT 1")
        return self.by_number(rows[0][0]) if rows else None

    def _all(self, query: str, *parameters: object) -> list[Run]:
        return [Run(*row) for row in self._tables.read(query, parameters)]

    def _first(self, column: str, value: object) -> Run | None:
        return next(iter(self._all(f"{_SELECT} WHERE {column} = ?", value)), None)


@functools.cache
def _update_of(*columns: str) -> str:
    assignments = ", ".join(f"{column} = ?" for column in columns)
    return f"UPDATE _ah_runs SET {assignments} WHERE number = ? RETURNING {', '.join(_COLUMNS)}"


def _marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))
