"""`storage.sql`: users' SQL, inside the turn."""

from __future__ import annotations

import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeAlias

from actorhost.core.checks import check_text
from actorhost.core.errors import SqlError
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.statements import Statement, split

Bindings: TypeAlias = Sequence[object] | Mapping[str, object]

ROWS_AHEAD = 64


class Rows:
    """One statement, run at once. Its rows are read lazily, as they stood when it ran.

    The attributes and `fetch` methods are those of a `sqlite3.Cursor`, for sqlite-utils' sake.
    """

    def __init__(self, file: ObjectFile, statement: Statement, bindings: Any, *, many: bool = False) -> None:
        if statement.writes:
            file.begin()
            file.buffer_readers()
        elif statement.enables_foreign_keys and file.dirty and not file.read("PRAGMA foreign_keys")[0][0]:
            raise SqlError(
                "foreign keys would stay off: SQLite cannot switch them on once a turn has written. "
                "Do `await storage.sync()` first."
            )
        self._file = file
        self._cursor = file.connection().cursor()
        self._rows: deque[tuple[Any, ...]] = deque()
        self._unread = True
        self._error: Exception | None = None
        authorizer = file.authorizer
        trusting, authorizer.trusting, authorizer.refusal = authorizer.trusting, False, None
        try:
            (self._cursor.executemany if many else self._cursor.execute)(statement.text, bindings)
        except Exception as error:
            if authorizer.refusal is not None:
                raise SqlError(authorizer.refusal) from None
            file.raise_for(error)
        finally:
            authorizer.trusting = trusting
        self.description = self._cursor.description
        # A write with RETURNING that is left half-read would make COMMIT fail.
        self._read(everything=statement.writes)
        recount = statement.uncounted and not many
        self.rowcount: int = file.read("SELECT changes()")[0][0] if recount else self._cursor.rowcount
        self.lastrowid = self._cursor.lastrowid
        if self._unread:
            file.readers = file.readers or weakref.WeakSet()
            file.readers.add(self)

    def __iter__(self) -> Rows:
        return self

    def __next__(self) -> tuple[Any, ...]:
        if not self._rows and self._unread:
            self._file.check()
            self._read(everything=False)
        if self._rows:
            return self._rows.popleft()
        raise self._error or StopIteration

    def fetchone(self) -> tuple[Any, ...] | None:
        return next(self, None)

    def fetchmany(self, size: int = 1) -> list[tuple[Any, ...]]:
        return [row for _, row in zip(range(size), self, strict=False)]

    def fetchall(self) -> list[tuple[Any, ...]]:
        return list(self)

    def buffer(self) -> None:
        """Read all that is left. An error on the way is kept for whoever reads that far."""
        try:
            if self._unread:
                self._read(everything=True)
        except Exception as error:
            self._error = error

    def close(self) -> None:
        self._cursor.close()

    def _read(self, *, everything: bool) -> None:
        self._unread = False
        try:
            self._rows.extend(self._cursor if everything else self._cursor.fetchmany(ROWS_AHEAD))
        except Exception as error:
            self._file.raise_for(error)
        self._unread = not everything and len(self._rows) == ROWS_AHEAD


def execute(file: ObjectFile, query: str, bindings: Bindings | Iterable[Bindings], *, many: bool = False) -> Rows:
    """Run the statements of `query` in order. The bindings and the rows are those of the last."""
    statements = split(check_text(query, "a query"))
    if not statements:
        raise SqlError(f"there is no statement in the query {query[:80]!r}")
    for statement in statements[:-1]:
        Rows(file, statement, ()).close()
    return Rows(file, statements[-1], bindings, many=many)


class Cursor:
    """The rows of a query, as dicts. It can be read once, and every way of reading shares one position."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.column_names: list[str] = [column[0] for column in rows.description or ()]

    @property
    def rows_written(self) -> int:
        """How many rows an INSERT, UPDATE or DELETE changed."""
        return max(self._rows.rowcount, 0)

    def __iter__(self) -> Cursor:
        return self

    def __next__(self) -> dict[str, Any]:
        return dict(zip(self.column_names, next(self._rows), strict=True))

    def raw(self) -> Iterator[tuple[Any, ...]]:
        """The rows as tuples, which keeps columns that share a name."""
        return self._rows

    def one(self) -> dict[str, Any]:
        """The only row. None, or more than one, is an error."""
        row = next(self, None)
        if row is None or next(self._rows, None) is not None:
            raise SqlError(f"one() expects exactly one row, and the query gave {'none' if row is None else 'more'}")
        return row


class Sql:
    def __init__(self, file: ObjectFile) -> None:
        self._file = file

    def exec(self, query: str, *bindings: object) -> Cursor:
        """Run SQL at once, with a binding for each `?`, or with one dict for `:name` parameters.

        The query may hold several statements; only the last takes bindings and gives rows.
        """
        named = bindings[0] if len(bindings) == 1 and isinstance(bindings[0], dict) else None
        return Cursor(execute(self._file, query, bindings if named is None else named))
