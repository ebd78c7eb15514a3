"""Opens a database on a disk so that all that can be read from it is durable. Every function here blocks."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from actorhost.core.errors import CorruptFileError
from actorhost.storage.errors import translating_errors
from actorhost.storage.metadata import Metadata, metadata_of
from actorhost.storage.migrations import Format
from actorhost.storage.object_format import OBJECT_FORMAT
from actorhost.store.files.reading import has_wal, read_only

if TYPE_CHECKING:
    from actorhost.store.files.disk import Disk

T = TypeVar("T")

Inspect: TypeAlias = Callable[[sqlite3.Connection, Path], T]
"""Reads what the caller needs first from a database that is being opened, and may refuse it."""

SMALLEST_PAGE_BYTES = 512


def open_database(
    disk: Disk, path: Path, format: Format, inspect: Inspect[T], *, after_failed_sync: bool = False
) -> tuple[sqlite3.Connection, T]:
    """Open a database for writing. One that was left unclean is recovered, and an old one is migrated."""
    disk.check_lock()
    check_size(path)
    unclean = has_wal(path)
    if unclean:
        # Closing a connection that can write would fold the WAL into a file that we may have to refuse.
        with read_only(path) as reader:
            format.version(reader, path)
            _sample_tables(reader)
            inspect(reader, path)
    with closed_on_error(disk.connect(path)) as connection:
        version = format.version(connection, path)
        # A copy made by another tool may be in another mode, in which there would be no WAL to sync.
        connection.execute("PRAGMA journal_mode=WAL")
        if unclean:
            disk.recover(path, connection, after_failed_sync=after_failed_sync)
        if version < len(format.migrations):
            connection.execute("BEGIN IMMEDIATE")
            format.migrate(connection, version)
            disk.commit(path, connection)
            disk.sync(path)
        return connection, inspect(connection, path)


def open_read_only(disk: Disk, path: Path, size: int) -> tuple[sqlite3.Connection, Metadata] | None:
    """Open for reading an object's file that has no WAL, which creates no files and takes a third of the time.

    None if it is too old, or too short to be a database. `open_database` migrates or refuses those.
    """
    if size < SMALLEST_PAGE_BYTES:
        return None
    with closed_on_error(disk.connect(path, read_only=True)) as connection:
        if (metadata := inspect_if_current(connection, path)) is not None:
            return connection, metadata
    connection.close()
    return None


def reopen(disk: Disk, path: Path, format: Format, *, read_only: bool) -> sqlite3.Connection:
    """Open again a database that this host has closed with all its commits durable."""
    check_size(path)
    with closed_on_error(disk.connect(path, read_only=read_only)) as connection:
        format.version(connection, path)
        if not read_only:
            connection.execute("PRAGMA journal_mode=WAL")
        return connection


@contextlib.contextmanager
def peek(path: Path, *, lock: bool = False) -> Iterator[tuple[sqlite3.Connection, Metadata]]:
    """Read an object's file without waking the object."""
    with translating_errors(path):
        check_size(path)
        with read_only(path, lock=lock) as connection:
            connection.execute("BEGIN")  # So that all that is read is of one moment.
            OBJECT_FORMAT.version(connection, path)
            yield connection, inspect_object(connection, path)


def inspect_object(connection: sqlite3.Connection, path: Path) -> Metadata:
    """The metadata of an object's file, which must be that of the object whose id is the file's name."""
    return metadata_of(path.stem, connection, path)


def inspect_if_current(connection: sqlite3.Connection, path: Path) -> Metadata | None:
    """None if the file has to be migrated first."""
    is_current = OBJECT_FORMAT.version(connection, path) == len(OBJECT_FORMAT.migrations)
    return inspect_object(connection, path) if is_current else None


@contextlib.contextmanager
def closed_on_error(connection: sqlite3.Connection) -> Iterator[sqlite3.Connection]:
    try:
        yield connection
    except BaseException:
        connection.close()
        raise


def check_size(path: Path) -> None:
    """SQLite would take a file of one byte or none for a new database, and delete the WAL beside it."""
    if (size := path.stat().st_size) < SMALLEST_PAGE_BYTES:
        raise CorruptFileError(path, "it is cut short" if size else "it is empty")


def _sample_tables(connection: sqlite3.Connection) -> None:
    """Raise if the schema or the start of a table is damaged. A full check would take as long as the file is large."""
    for (query,) in connection.execute(
        """SELECT printf('SELECT 1 FROM "%w" LIMIT 1', name) FROM sqlite_master WHERE type = 'table' AND rootpage"""
    ).fetchall():
        # Not damage: a table may depend on a function that only its object defines.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.execute(query).fetchall()
