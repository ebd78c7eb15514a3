"""The table of events that have been sent to runs. All its SQL is here."""

import attrs

from actorhost.capabilities.tasks.errors import TaskSerializationError
from actorhost.capabilities.tasks.runs import NEVER
from actorhost.core.values import Codec
from actorhost.storage.tables import Tables

PAYLOAD = Codec("the event's payload", "returns=", error=TaskSerializationError)


@attrs.frozen
class Letter:
    number: int
    sent_at: int
    payload: str


class Inbox:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def has_seen(self, run: int, id: str) -> bool:
        return bool(self._tables.read("SELECT 1 FROM _ah_run_events WHERE run = ? AND id = ?", (run, id)))

    def add(self, run: int, type: str, id: str | None, now: int, payload: str) -> None:
        self._tables.write("INSERT INTO _ah_run_events VALUES (NULL, ?, 0, ?, ?, ?, ?)", (run, type, id, now, payload))

    def first(self, run: int, type: str, sent_by: int | None = None) -> Letter | None:
        """The oldest event of a type that has not been consumed, unless it came too late."""
        query = "SELECT number, sent_at, payload FROM _ah_run_events WHERE run = ? AND consumed = 0 AND type = ?"
        rows = self._tables.read(f"{query} ORDER BY number LIMIT 1", (run, type))
        return Letter(*rows[0]) if rows and rows[0][1] <= (sent_by or NEVER) else None

    def consume(self, letter: Letter) -> None:
        """The row stays, so that its id is still known."""
        self._tables.write("UPDATE _ah_run_events SET consumed = 1, payload = NULL WHERE number = ?", (letter.number,))

    def remove_all(self, run: int) -> None:
        self._tables.write("DELETE FROM _ah_run_events WHERE run = ?", (run,))
