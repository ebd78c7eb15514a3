"""The table of objects in `index.sqlite`, with all its SQL. Operators' commands read it with these too."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from operator import index
from typing import Any

import attrs

from actorhost.core.ids import ObjectId, name_from_column, name_to_column, parse_id
from actorhost.storage.migrations import Format
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.local import catalog_tables

INDEX_FORMAT = Format(
    "index",
    application_id=int.from_bytes(b"AHix"),
    migrations=[
        [
            """CREATE TABLE objects (
                namespace TEXT NOT NULL, id TEXT NOT NULL, name,
                wake INTEGER, awake INTEGER NOT NULL, held INTEGER NOT NULL,
                deaths INTEGER NOT NULL, resume INTEGER NOT NULL,
                PRIMARY KEY (namespace, id)
            ) WITHOUT ROWID""",
            "CREATE INDEX by_wake ON objects (namespace, wake) WHERE wake IS NOT NULL",
            "CREATE INDEX unfinished ON objects (namespace) WHERE awake OR held",
        ],
        [*catalog_tables.DDL, "CREATE INDEX in_doubt ON objects (namespace) WHERE wake = resume"],
    ],
)

_SELECT = "SELECT namespace, id, name, wake, awake, held, deaths, resume FROM objects"
# If `by_wake` disagrees with its table, this gives a row of NULLs, and not a wake that never clears, or none.
_SOONEST = """SELECT objects.* FROM (
        SELECT namespace, id, wake FROM objects WHERE namespace = ? AND wake IS NOT NULL ORDER BY wake LIMIT ?
    ) AS due LEFT JOIN objects ON (objects.namespace, objects.id, +objects.wake) = (due.namespace, due.id, due.wake)
    ORDER BY due.wake"""
# A name with a lone surrogate is stored as a blob, which LIKE does not match in some builds of SQLite.
_HAS_TEXT = "(CAST(name AS TEXT) LIKE ? OR id BETWEEN ? AND ?)"
_PUT = """INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    name = coalesce(excluded.name, name), wake = excluded.wake, awake = excluded.awake, held = excluded.held,
    deaths = excluded.deaths, resume = excluded.resume"""


def _row(id: ObjectId, entry: WakeEntry) -> tuple[object, ...]:
    return id.namespace, id.hex, name_to_column(id.name), *attrs.astuple(entry, recurse=False)


def _listing(row: tuple[Any, ...]) -> Listing:
    namespace, digits, name, *entry = row
    try:
        id = ObjectId(namespace, parse_id(namespace, digits).hex, name_from_column(name))
        if id.hex != digits:
            raise ValueError(f"{digits!r} is not an id")
    except (ValueError, TypeError, AttributeError) as error:
        raise _unreadable(error) from error
    return id, _entry(*entry)


def _entry(wake: Any, awake: Any, held: Any, deaths: Any, resume: Any) -> WakeEntry:
    try:
        wake = None if wake is None else index(wake)
        return WakeEntry(wake, bool(index(awake)), bool(index(held)), index(deaths), index(resume))
    except TypeError as error:
        raise _unreadable(error) from error


def _unreadable(error: Exception) -> sqlite3.DatabaseError:
    return sqlite3.DatabaseError(f"an entry cannot be read: {error}")


def write_entries(connection: sqlite3.Connection, listings: Iterable[Listing]) -> None:
    connection.executemany(_PUT, (_row(*listing) for listing in listings))


def look_at_once(connection: sqlite3.Connection, id: ObjectId) -> None:
    """Put an object's entry in doubt, so that a host opens it as soon as any backoff allows."""
    entry = read_entry(connection, id) or WakeEntry()
    write_entries(connection, [(id, entry if entry.in_doubt else attrs.evolve(entry, wake=entry.resume))])


def delete_entry(connection: sqlite3.Connection, id: ObjectId) -> None:
    connection.execute("DELETE FROM objects WHERE namespace = ? AND id = ?", (id.namespace, id.hex))


def read_entries(connection: sqlite3.Connection, namespace: str | None, after: str, limit: int) -> list[Listing]:
    """A page of one namespace or of all, in the order of the ids. `after` is the digits of an id."""
    which = "? IS NULL" if namespace is None else "namespace = ?"
    query = f"{_SELECT} WHERE {which} AND id > ? ORDER BY namespace, id LIMIT ?"
    return [_listing(row) for row in connection.execute(query, (namespace, after, limit))]


def read_entry(connection: sqlite3.Connection, id: ObjectId) -> WakeEntry | None:
    query = "SELECT wake, awake, held, deaths, resume FROM objects WHERE namespace = ? AND id = ?"
    row = connection.execute(query, (id.namespace, id.hex)).fetchone()
    return None if row is None else _entry(*row)


def read_wakes(connection: sqlite3.Connection, namespace: str, limit: int) -> list[Listing]:
    """The entries of a namespace that have a wake, earliest first."""
    return [_listing(row) for row in connection.execute(_SOONEST, (namespace, limit)).fetchall()]


def read_first_wakes(connection: sqlite3.Connection) -> Iterator[Listing]:
    """The earliest entry of each namespace that has wakes."""
    query, name = "SELECT min(namespace) FROM objects WHERE namespace > ? AND wake IS NOT NULL", ""
    while (name := connection.execute(query, (name,)).fetchall()[0][0]) is not None:
        yield read_wakes(connection, name, 1)[0]


def read_unfinished(connection: sqlite3.Connection) -> list[Listing]:
    """The entries that are checked out, or that hold work which has lost its code."""
    return [_listing(row) for row in connection.execute(f"{_SELECT} WHERE awake OR held").fetchall()]


def read_in_doubt(connection: sqlite3.Connection) -> list[Listing]:
    """Those that are checked out, or are to be looked at as soon as any backoff allows."""
    rows = connection.execute(f"{_SELECT} WHERE wake = resume").fetchall()
    return [each for each in read_unfinished(connection) if each[1].awake] + list(map(_listing, rows))


def read_named(connection: sqlite3.Connection, namespace: str, text: str, after: str, limit: int) -> list[Listing]:
    """Like `read_entries`, of those that have `text` in their names or at the start of their ids."""
    query = f"{_SELECT} WHERE namespace = ? AND {_HAS_TEXT} AND id > ? ORDER BY id LIMIT ?"
    return [_listing(row) for row in connection.execute(query, (namespace, *_patterns(text), after, limit))]


def read_named_wakes(
    connection: sqlite3.Connection, namespace: str, text: str, after: tuple[int, str], limit: int
) -> list[Listing]:
    """Like `read_named`, of those that have a wake, in the order of their wakes and ids."""
    query = f"""{_SELECT} INDEXED BY by_wake WHERE namespace = ? AND {_HAS_TEXT}
        AND wake IS NOT NULL AND (wake, id) > (?, ?) ORDER BY wake, id LIMIT ?"""
    return [_listing(row) for row in connection.execute(query, (namespace, *_patterns(text), *after, limit))]


def _patterns(text: str) -> tuple[str, str, str]:
    """The parameters of `_HAS_TEXT`. A `%` or `_` in the text matches more than itself, which the callers allow."""
    return f"%{text}%", text.lower(), f"{text.lower()}g"


def count_entries(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT namespace, count(*) FROM objects GROUP BY namespace"))
