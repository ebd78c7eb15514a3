"""The table of events that have been sent to runs."""

from typing import TypeAlias

import attrs

from actorhost.capabilities.tasks.errors import TaskSerializationError
from actorhost.core.values import Codec
from actorhost.storage.tables import Tables

DDL = {
    1: [
        """CREATE TABLE _ah_run_events (
            number INTEGER PRIMARY KEY, run INTEGER NOT NULL, consumed INTEGER NOT NULL, type TEXT NOT NULL, id TEXT,
            sent_at INTEGER NOT NULL, payload TEXT
        )""",
        "CREATE INDEX _ah_run_events_by_type ON _ah_run_events (run, consumed, type)",
        "CREATE UNIQUE INDEX _ah_run_events_by_id ON _ah_run_events (run, id) WHERE id IS NOT NULL",
    ]
}

PAYLOAD = Codec("the event's payload", "returns=", error=TaskSerializationError)

REMEMBERED_IDS = 1_000
"""How many ids of consumed events a run keeps as it continues as new."""

EventType: TypeAlias = str | bytes
"""The reply to a call or a child is an event too. Its type is its step's name as bytes, which no user can send."""


@attrs.frozen
class PendingEvent:
    """An event that no step has consumed yet."""

    number: int
    sent_at: int
    payload: str


class Events:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def has_seen(self, run: int, id: str) -> bool:
        return bool(self._tables.read("SELECT 1 FROM _ah_run_events WHERE run = ? AND id = ?", (run, id)))

    def add(self, run: int, type: EventType, id: str | None, now: int, payload: str) -> None:
        self._tables.write("INSERT INTO _ah_run_events VALUES (NULL, ?, 0, ?, ?, ?, ?)", (run, type, id, now, payload))

    def first(self, run: int, type: EventType, sent_by: int | None) -> PendingEvent | None:
        """The oldest pending event of a type, unless it was sent after `sent_by`."""
        query = "SELECT number, sent_at, payload FROM _ah_run_events WHERE run = ? AND consumed = 0 AND type = ?"
        rows = self._tables.read(f"{query} ORDER BY number LIMIT 1", (run, type))
        return PendingEvent(*rows[0]) if rows and (sent_by is None or rows[0][1] <= sent_by) else None

    def consume(self, event: PendingEvent) -> None:
        """Drop an event's payload. The row stays, so that a second event with the same id is still recognised."""
        self._tables.write("UPDATE _ah_run_events SET consumed = 1, payload = NULL WHERE number = ?", (event.number,))

    def trim(self, run: int) -> None:
        """Keep only the pending events that users have sent, and the latest ids."""
        where = "FROM _ah_run_events WHERE run = ?"
        self._tables.write(f"DELETE {where} AND consumed = 0 AND type >= x''", (run,))  # Blobs sort after all texts.
        self._tables.write(f"DELETE {where} AND consumed = 1 AND id IS NULL", (run,))
        oldest = f"SELECT number {where} AND consumed = 1 ORDER BY +number DESC LIMIT 1 OFFSET {REMEMBERED_IDS}"
        self._tables.write(f"DELETE {where} AND consumed = 1 AND +number <= ({oldest})", (run, run))

    def remove_all(self, run: int) -> None:
        self._tables.write("DELETE FROM _ah_run_events WHERE run = ?", (run,))
