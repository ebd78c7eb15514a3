"""The formats of the databases that we own: how to make a new one, recognise one, and bring one up to date."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

import attrs

from actorhost.core.errors import CorruptFileError, NewerFormatError

Migrations: TypeAlias = Sequence[Sequence[str]]
"""The statements that lead to each version of a schema, from the first. Released entries never change."""


@attrs.frozen
class Format:
    """One kind of database. Its version is in `PRAGMA user_version`."""

    name: str
    application_id: int
    migrations: Migrations

    def create(self, connection: sqlite3.Connection) -> None:
        """Make a database that is in memory an empty one of this format."""
        connection.deserialize(self._empty_image)

    @functools.cached_property
    def _empty_image(self) -> bytes:
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
            connection.execute(f"PRAGMA application_id={self.application_id}")
            self.migrate(connection, 0)
            return connection.serialize()

    def version(self, connection: sqlite3.Connection, path: Path | str) -> int:
        """The version of a database, which must be of this kind and no newer than we know."""
        if connection.execute("PRAGMA application_id").fetchone()[0] != self.application_id:
            raise CorruptFileError(path, f"it is not an actorhost {self.name} file")
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version < 1:
            raise CorruptFileError(path, f"its format version is {version}")
        if version > len(self.migrations):
            raise NewerFormatError(path, self.name, version, len(self.migrations))
        return version

    def migrate(self, connection: sqlite3.Connection, version: int) -> None:
        for statements in self.migrations[version:]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version={len(self.migrations)}")
