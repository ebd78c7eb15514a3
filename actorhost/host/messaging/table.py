"""The table of messages that an object has yet to deliver. All its SQL is here."""

from __future__ import annotations

import enum
import operator

import attrs

from actorhost.core.errors import ErrorInfo, RecordedError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.host.messaging.protocol import Purpose, Request
from actorhost.storage.tables import Tables

PART = "_ah_outbox"
"""The name of its schema and of its wake, which no capability of a user's has."""
MIGRATIONS = [
    [
        """CREATE TABLE _ah_outbox (
            number INTEGER PRIMARY KEY, id TEXT NOT NULL, stamp INTEGER NOT NULL, purpose TEXT NOT NULL,
            namespace TEXT NOT NULL, digits TEXT NOT NULL, name, method TEXT NOT NULL, tag TEXT, time INTEGER,
            state TEXT NOT NULL, lane TEXT, due INTEGER, standing INTEGER NOT NULL, withdrawn INTEGER NOT NULL,
            failures INTEGER NOT NULL, failing_since INTEGER, reported INTEGER NOT NULL, error TEXT,
            arguments TEXT NOT NULL
        )""",
        "CREATE INDEX _ah_outbox_by_due ON _ah_outbox (state, due) WHERE due IS NOT NULL",
        "CREATE INDEX _ah_outbox_by_lane ON _ah_outbox (lane) WHERE lane IS NOT NULL",
        "CREATE INDEX _ah_outbox_by_tag ON _ah_outbox (tag) WHERE tag IS NOT NULL",
        "CREATE INDEX _ah_outbox_by_id ON _ah_outbox (id) WHERE purpose = 'send'",
    ]
]
LATEST_FINITE_MESSAGE = "SELECT max(due) FROM _ah_outbox WHERE due IS NOT NULL AND NOT standing"


class State(enum.StrEnum):
    DELAYED = "delayed"
    """It joins its lane when it is due. One that has no such time waits to be withdrawn."""
    QUEUED = "queued"
    """It is behind another in its lane, and has no due time of its own."""
    READY = "ready"
    """It is the first of its lane, or has none."""
    SENDING = "sending"
    """It stays due, so that it is delivered again after a crash."""
    HELD = "held"
    """Like `READY`, but its receiver cannot start. It is also tried whenever a host starts."""
    FAILED = "failed"
    """Its method has kept raising. It has left its lane, and waits to be retried or cancelled."""


_PURPOSES = {each.value: each for each in Purpose}
_STATES = {each.value: each for each in State}


def _purpose(text: str) -> Purpose:
    return _PURPOSES[text]  # Calling an enum is slow.


def _state(text: str) -> State:
    return _STATES[text]


@attrs.define(on_setattr=attrs.setters.NO_OP)
class Row:
    """One message. Those of one *lane* are delivered in the order of their numbers, each after the last has ended."""

    number: int | None
    id: str
    stamp: int
    purpose: Purpose = attrs.field(converter=_purpose)
    namespace: str
    digits: str
    name: str | bytes | None
    method: str = ""
    tag: str | None = None
    """Set if an extension is to be told the outcome, to which it says what the message was for."""
    time: int | None = None
    """When it was first to be delivered."""
    state: State = attrs.field(default=State.DELAYED, converter=_state)
    lane: str | None = None
    due: int | None = None
    standing: bool = False
    """`Sim.settle` does not wait for it."""
    withdrawn: bool = False
    failures: int = 0
    failing_since: int | None = None
    """Since when its receiver has not answered."""
    reported: bool = False
    """That has been reported."""
    error: str | None = None
    arguments: str = ""

    @property
    def to(self) -> ObjectId:
        return ObjectId(self.namespace, self.digits, name_from_column(self.name))

    def request(self, may_wait: bool = False) -> Request:
        return Request(self.id, self.stamp, self.purpose, self.method, self.arguments, bool(self.withdrawn), may_wait)

    @property
    def ids(self) -> list[str]:
        """Those of the receipts that it stands for."""
        return self.arguments.split() if self.purpose is Purpose.ACKNOWLEDGEMENT else [self.id]

    @property
    def summary(self) -> dict[str, object]:
        """What an event says of it."""
        return {"id": self.id, "to": repr(self.to), "method": self.method}

    def as_error(self) -> Exception:
        return RecordedError(ErrorInfo._from_json(self.error or ""))


_COLUMNS = [field.name for field in attrs.fields(Row)]
_CHANGING = ["stamp", "tag", *_COLUMNS[_COLUMNS.index("state") : -1]]
_values, _changing_values = operator.attrgetter(*_COLUMNS), operator.attrgetter(*_CHANGING)
_SELECT = f"SELECT {', '.join(_COLUMNS)} FROM _ah_outbox"
_REREAD = f"SELECT {', '.join(_COLUMNS[:-1])} FROM _ah_outbox WHERE number = ? AND id = ?"
_INSERT = f"INSERT INTO _ah_outbox ({', '.join(_COLUMNS)}) VALUES ({', '.join('?' * len(_COLUMNS))})"
_INSERT_SENDING = """INSERT INTO _ah_outbox (
    id, stamp, purpose, namespace, digits, name, method, tag, time, due, withdrawn, arguments, state, standing,
    failures, reported
) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, 'sending', 0, 0, 0)"""
_SAVE = f"UPDATE _ah_outbox SET {', '.join(f'{column} = ?' for column in _CHANGING)} WHERE number = ?"
_EARLIEST = "SELECT min(due) FROM _ah_outbox WHERE state = '{}' AND due IS NOT NULL"
_TIMED = (State.DELAYED, State.READY, State.HELD)
_EARLIEST_OF_EACH = "SELECT " + ", ".join(f"({_EARLIEST.format(state)})" for state in _TIMED)
_DUE = " UNION ALL ".join(
    f"SELECT * FROM ({_SELECT} WHERE state = '{state}' AND due <= ? ORDER BY due, number LIMIT ?)"
    for state in reversed(_TIMED)
)
_APPEND = """UPDATE _ah_outbox SET arguments = arguments || ' ' || ?, stamp = max(stamp, ?)
    WHERE number = (SELECT max(number) FROM _ah_outbox WHERE lane = ?) AND time = ? AND length(arguments) < 1000"""
_BY_PROGRESS = """SELECT progress, count(*) FROM (SELECT CASE
        WHEN purpose = 'acknowledgement' OR state = 'delayed' THEN NULL WHEN state = 'failed' THEN 'failed'
        WHEN state = 'held' THEN 'held' WHEN failures OR failing_since IS NOT NULL THEN 'retrying' ELSE 'pending'
    END AS progress FROM _ah_outbox LIMIT ?) GROUP BY progress"""
_TAGGED = "WHERE tag >= ? AND tag < ? || char(1114111)"


class OutboxTable:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def add(self, row: Row) -> None:
        """A row that has no number goes behind all others."""
        row.number = self._tables.write(_INSERT, _values(row)).lastrowid

    def add_sending(self, row: Row) -> None:
        """Like `add`, for a new one that leaves with its turn. sqlite3 is slow to bind None, a bool or an enum."""
        row.state, row.due = State.SENDING, row.time
        to = row.namespace, row.digits, row.name, row.method
        values = row.id, row.stamp, str(row.purpose), *to, row.tag, row.time, row.due, int(row.withdrawn), row.arguments
        row.number = self._tables.write(_INSERT_SENDING, values).lastrowid

    def save(self, row: Row) -> None:
        self._tables.write(_SAVE, (*_changing_values(row), row.number))

    def set_state(self, row: Row, state: State, due: int | None) -> None:
        """Unlike `save`, this leaves the other indexes alone."""
        row.state, row.due = state, due
        self._tables.write("UPDATE _ah_outbox SET state = ?, due = ? WHERE number = ?", (str(state), due, row.number))

    def remove(self, row: Row) -> None:
        self._tables.write("DELETE FROM _ah_outbox WHERE number = ?", (row.number,))

    def remove_unless_changed(self, row: Row) -> bool:
        """Remove a row, unless it has been withdrawn or has lost its tag since it was read. Say whether it is gone."""
        query = "DELETE FROM _ah_outbox WHERE number = ? AND ifnull(tag, '') = ? AND withdrawn = ?"
        return self._tables.write(query, (row.number, row.tag or "", int(row.withdrawn))).rowcount > 0

    def append_id(self, lane: str, time: int, row: Row) -> bool:
        """Add a message to the last acknowledgement of a lane, if that is for `time` and has room."""
        return self._tables.write(_APPEND, (row.id, row.stamp, lane, time)).rowcount > 0

    def remove_through(self, last: Row) -> None:
        """Remove a row, and those ahead of it in its lane."""
        self._tables.write("DELETE FROM _ah_outbox WHERE lane = ? AND number <= ?", (last.lane, last.number))

    def count_sending(self) -> int:
        query = "SELECT count(*) FROM _ah_outbox WHERE state = 'sending' AND due IS NOT NULL"
        return sum(count for (count,) in self._tables.read(query))

    def make_ready(self, state: State, now: int) -> None:
        if self._tables.read(_EARLIEST.format(state))[0][0] is not None:
            query = "UPDATE _ah_outbox SET state = 'ready', due = min(due, ?) WHERE state = ? AND due IS NOT NULL"
            self._tables.write(query, (now, state))

    def earliest(self) -> tuple[int | None, bool]:
        """The next due time of those that are not being sent, and whether any message is held."""
        delayed, ready, held = (self._tables.read(_EARLIEST_OF_EACH) or [(None,) * 3])[0]
        return min((when for when in (delayed, ready, held) if when is not None), default=None), bool(held)

    def due(self, now: int, limit: int) -> list[Row]:
        """Earliest first within each state, and the delayed last, since those join lanes that may be ready."""
        return [Row(*row) for row in self._tables.read(_DUE, (now, limit) * len(_TIMED))]

    def reread(self, row: Row) -> Row | None:
        """The row as it is now, without reading its arguments again."""
        found = self._tables.read(_REREAD, (row.number, row.id))
        return Row(*found[0], row.arguments) if found else None  # type: ignore[call-arg]

    def first_of(self, lane: str) -> Row | None:
        return next(iter(self._all("WHERE lane = ? ORDER BY number LIMIT 1", lane)), None)

    def has_lane(self, lane: str) -> bool:
        return bool(self._tables.read("SELECT 1 FROM _ah_outbox WHERE lane = ? LIMIT 1", (lane,)))

    def behind(self, first: Row, now: int, most: int, most_bytes: int) -> list[Row]:
        """The next of a lane whose time has come."""
        where, last, size = "WHERE lane = ? AND number > ?", None, len(first.arguments)
        query = f"SELECT number, time, length(CAST(arguments AS BLOB)) FROM _ah_outbox {where} ORDER BY number LIMIT ?"
        for number, time, length in self._tables.read(query, (first.lane, first.number, most)):
            if time > now or (size := size + length) > most_bytes:
                break
            last = number
        if last is None:
            return []
        return self._all(f"{where} AND number <= ? ORDER BY number", first.lane, first.number, last)

    def with_tag(self, tag: str) -> list[Row]:
        return self._all("WHERE tag = ? ORDER BY number", tag)

    def under_tag(self, prefix: str) -> list[Row]:
        return self._all(f"{_TAGGED} ORDER BY +number", prefix, prefix) if self._tables.exist else []

    def has_tag(self, tag: str) -> bool:
        return bool(self._tables.read("SELECT 1 FROM _ah_outbox WHERE tag = ? LIMIT 1", (tag,)))

    def has_any_under(self, prefix: str) -> bool:
        return bool(self._tables.read(f"SELECT 1 FROM _ah_outbox {_TAGGED} LIMIT 1", (prefix, prefix)))

    def by_id(self, id: str) -> Row | None:
        """Only those of `ctx.send` have an index."""
        rows = self._all("WHERE id = ? AND purpose = 'send'", id) or self._all("WHERE id = ?", id)
        return next((row for row in rows if row.purpose is not Purpose.ACKNOWLEDGEMENT), None)

    def all(self) -> list[Row]:
        return self._all("ORDER BY number")

    def undelivered(self, limit: int) -> list[Row]:
        """What users would call messages, those that have failed first."""
        return self._all(f"{_UNDELIVERED} ORDER BY state != 'failed', number LIMIT ?", limit)

    def count_undelivered(self) -> int:
        return sum(count for (count,) in self._tables.read(f"SELECT count(*) FROM _ah_outbox {_UNDELIVERED}"))

    def count_by_progress(self, most: int) -> list[tuple[str | None, int]]:
        """Group some rows, for the metrics. None stands for acknowledgements, and those whose time has not come."""
        return self._tables.read(_BY_PROGRESS, (most,))

    def is_empty(self) -> bool:
        return not self._tables.read("SELECT 1 FROM _ah_outbox LIMIT 1")

    def _all(self, clauses: str, *parameters: object) -> list[Row]:
        return [Row(*row) for row in self._tables.read(f"{_SELECT} {clauses}", parameters)]


_UNDELIVERED = "WHERE purpose != 'acknowledgement' AND NOT (purpose = 'notice' AND state = 'delayed')"
