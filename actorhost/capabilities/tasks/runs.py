"""The tables of runs and their inputs. All their SQL is here."""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from actorhost.capabilities.tasks.snapshots import RunState, WaitReason
from actorhost.storage.tables import Tables


@attrs.frozen
class Run:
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
    status: str | None = None
    settled_at: int | None = None
    outcome: str | None = None
    """The result, the error or the reason for cancelling, as JSON."""


_COLUMNS = [field.name for field in attrs.fields(Run)]
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM _ah_runs"
_INSERT = f"INSERT INTO _ah_runs ({', '.join(_COLUMNS[1:])}) VALUES (?{', ?' * (len(_COLUMNS) - 2)})"


class Runs:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, run: Run, metadata: str, input: str) -> Run:
        """Store a run, and give it its number."""
        values = attrs.astuple(run, recurse=False)[1:]
        number = self._tables.write(_INSERT, values).lastrowid or 0
        self._tables.write("INSERT INTO _ah_run_inputs VALUES (?, ?, ?)", (number, metadata, input))
        return Run(number, *values)

    def update(self, number: int, **changes: object) -> Run:
        assignments = ", ".join(f"{column} = ?" for column in changes)
        query = f"UPDATE _ah_runs SET {assignments} WHERE number = ? RETURNING {', '.join(_COLUMNS)}"
        return Run(*self._tables.write(query, (*changes.values(), number)).fetchall()[0])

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

    def newest(self, definition: str | None, states: Sequence[str], limit: int) -> list[Run]:
        query = (
            f"{_SELECT} WHERE definition = coalesce(?, definition) AND state IN ({', '.join('?' * len(states))}) "
            "ORDER BY created_at DESC, run_id DESC LIMIT ?"
        )
        return [Run(*row) for row in self._tables.read(query, (definition, *states, limit))]

    def settled(self, states: Sequence[str], before: int, limit: int) -> list[Run]:
        """In the order in which they settled."""
        query = (
            f"{_SELECT} WHERE settled_at < ? AND state IN ({', '.join('?' * len(states))}) ORDER BY settled_at LIMIT ?"
        )
        return [Run(*row) for row in self._tables.read(query, (before, *states, limit))]

    def _first(self, column: str, value: object) -> Run | None:
        rows = self._tables.read(f"{_SELECT} WHERE {column} = ?", (value,))
        return Run(*rows[0]) if rows else None
