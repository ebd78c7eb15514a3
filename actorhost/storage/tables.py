"""The tables of one part of the runtime, which exist only once that part has written something."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from threading import get_ident
from typing import TYPE_CHECKING, Any

from actorhost.core.errors import NewerFormatError
from actorhost.storage.migrations import Migrations
from actorhost.storage.statements import split

if TYPE_CHECKING:
    from actorhost.storage.object_file import ObjectFile
    from actorhost.storage.transactions import Transactions


class Tables:
    """Trusted SQL, which may use reserved names. Tables from an earlier version are migrated at once, as a whole."""

    def __init__(
        self,
        file: ObjectFile,
        transactions: Transactions,
        part: str,
        migrations: Migrations,
        as_new: Sequence[str] = (),
    ) -> None:
        """`as_new`, if it is given, has the effect of all the migrations."""
        self._file = file
        self._transactions = transactions
        self._key = f"schema:{part}"
        self._migrations = migrations
        self._as_new = as_new
        self._cache = file.cached_rows.setdefault(part, {})
        version = file.metadata.get(self._key, 0)
        if version > len(migrations):
            raise NewerFormatError(file.path, part, version, len(migrations))
        if 0 < version < len(migrations):
            self._migrate(version)

    @property
    def exist(self) -> bool:
        return self._key in self._file.metadata

    def _cached(self) -> dict[Any, Any]:
        """What the part remembers of its tables. It is emptied whenever any write is undone."""
        if get_ident() != self._file.usable_by:
            self._file.check()
        return self._cache

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        """The rows of a query, as tuples. There are none while the tables do not exist."""
        if self._key in self._file.metadata:
            if not sql.startswith("SELECT") and any(statement.writes for statement in split(sql)):
                self._file.begin()  # A write with RETURNING would otherwise commit by itself, unseen by the gate.
            return self._file.read(sql, parameters)
        self._file.check()
        return []

    def write(self, sql: str, parameters: Sequence[object] = ()) -> sqlite3.Cursor:
        if self._key not in self._file.metadata:
            self._migrate(0)
        self._file.may_have_freed = True
        return self._file.write(sql, parameters)

    def _migrate(self, version: int) -> None:
        with self._transactions.block():
            self._file.buffer_readers()
            for statements in [self._as_new] if self._as_new and not version else self._migrations[version:]:
                for statement in statements:
                    self._file.write(statement)
            self._file.set_metadata(self._key, len(self._migrations))
