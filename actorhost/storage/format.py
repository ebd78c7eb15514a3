"""Creating, recognising, recovering and migrating the databases that we own."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TypeAlias, TypeVar

import attrs

from actorhost.core.errors import ActorHostError, CorruptFileError, NewerFormatError, StorageFaultError
from actorhost.storage.disk import Disk
from actorhost.storage.reading import has_wal, read_only

T = TypeVar("T")

Migrations: TypeAlias = Sequence[Sequence[str]]
"""The statements that lead to each version of a schema, from the first. Released entries never change."""

_SMALLEST_PAGE_BYTES = 512
_CORRUPTION = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_DISK_FAULTS = (
    sqlite3.SQLITE_IOERR,
    sqlite3.SQLITE_FULL,
    sqlite3.SQLITE_CANTOPEN,
    sqlite3.SQLITE_READONLY,
    sqlite3.SQLITE_BUSY,
    sqlite3.SQLITE_PROTOCOL,
)


def as_file_error(error: BaseException, path: Path) -> ActorHostError | None:
    """What to report if `error` is the fault of the file or the disk, rather than of a statement."""
    extended = getattr(error, "sqlite_errorcode", 0)
    code = extended & 0xFF
    reported: ActorHostError
    if extended == sqlite3.SQLITE_CORRUPT_VTAB:
        return None  # A full-text index that was not kept in step with its table. The file itself is sound.
    if code in _CORRUPTION:
        reported = CorruptFileError(path, str(error))
    elif code in _DISK_FAULTS or isinstance(error, OSError):
        reported = StorageFaultError(f"storage failed for {path}: {error}")
    else:
        return None
    reported.__cause__ = error
    return reported


@contextlib.contextmanager
def blaming(path: Path) -> Iterator[None]:
    """Turn what goes wrong in opening, creating or removing a database into an error that names it."""
    try:
        yield
    except (sqlite3.Error, OSError, UnicodeDecodeError) as error:  # SQLite's message may quote a damaged schema.
        raise as_file_error(error, path) or CorruptFileError(path, str(error)) from error


@attrs.frozen
class Format:
    """One kind of database. Its version is in `PRAGMA user_version`. All methods block."""

    name: str
    application_id: int
    migrations: Migrations

    def image(self, fill: Callable[[sqlite3.Connection], object]) -> bytes:
        """The bytes of a new database, with the rows that `fill` adds."""
        with _in_memory() as connection:
            connection.deserialize(self._empty_image)
            connection.execute("BEGIN")
            fill(connection)
            connection.execute("COMMIT")
            image = bytearray(connection.serialize())
        image[18:20] = b"\2\2"  # The header's way to say "WAL mode", which a database in memory cannot be put in.
        return bytes(image)

    @functools.cached_property
    def _empty_image(self) -> bytes:
        with _in_memory() as connection:
            connection.execute(f"PRAGMA application_id={self.application_id}")
            self._migrate(connection, 0)
            return connection.serialize()

    def open(
        self, disk: Disk, path: Path, inspect: Callable[[sqlite3.Connection, Path], T], after_failed_sync: bool
    ) -> tuple[sqlite3.Connection, T]:
        """Open a database such that all that can be read from it is durable, and of the current version.

        `inspect` reads what the caller needs first, and may refuse the file.
        """
        check_size(path)
        unclean = has_wal(path)
        if unclean:
            # Closing a connection that can write would fold the WAL into a file that we may have to refuse.
            with read_only(path) as reader:
                self.version(reader, path)
                _sample_tables(reader)
                inspect(reader, path)
        connection = disk.connect(path)
        try:
            version = self.version(connection, path)
            # A copy made by another tool may be in another mode, in which there would be no WAL to sync.
            connection.execute("PRAGMA journal_mode=WAL")
            if unclean:
                _recover(disk, path, connection, after_failed_sync)
            if version < len(self.migrations):
                connection.execute("BEGIN IMMEDIATE")
                self._migrate(connection, version)
                disk.commit(path, connection)
                disk.sync(path)
            return connection, inspect(connection, path)
        except BaseException:
            connection.close()
            raise

    def open_frozen(
        self, disk: Disk, path: Path, inspect: Callable[[sqlite3.Connection, Path], T]
    ) -> tuple[sqlite3.Connection, T] | None:
        """Open a database that has no WAL for reading, which creates no files and takes a third of the time.

        None if it has to be migrated first.
        """
        check_size(path)
        with contextlib.ExitStack() as undo:
            connection = undo.enter_context(contextlib.closing(disk.connect(path, frozen=True)))
            if self.version(connection, path) < len(self.migrations):
                return None
            opened = connection, inspect(connection, path)
            undo.pop_all()
            return opened

    def version(self, connection: sqlite3.Connection, path: Path) -> int:
        """The version of a database, which must be of this kind and no newer than we know."""
        if connection.execute("PRAGMA application_id").fetchone()[0] != self.application_id:
            raise CorruptFileError(path, f"it is not an actorhost {self.name} file")
        version: int = connection.execute("PRAGMA user_version").fetchone()[0]
        if version < 1:
            raise CorruptFileError(path, f"its format version is {version}")
        if version > len(self.migrations):
            raise NewerFormatError(path, self.name, version, len(self.migrations))
        return version

    def _migrate(self, connection: sqlite3.Connection, version: int) -> None:
        for statements in self.migrations[version:]:
            for statement in statements:
                connection.execute(statement)
        connection.execute(f"PRAGMA user_version={len(self.migrations)}")


def _in_memory() -> contextlib.closing[sqlite3.Connection]:
    return contextlib.closing(sqlite3.connect(":memory:", isolation_level=None))


def check_size(path: Path) -> None:
    """SQLite would take a file of one byte or none for a new database, and delete the WAL beside it."""
    if (size := path.stat().st_size) < _SMALLEST_PAGE_BYTES:
        raise CorruptFileError(path, "it is cut short" if size else "it is empty")


def _sample_tables(connection: sqlite3.Connection) -> None:
    """Raise if the schema or the start of a table is damaged. A full check would take as long as the file is large."""
    for (query,) in connection.execute(
        """SELECT printf('SELECT 1 FROM "%w" LIMIT 1', name) FROM sqlite_master WHERE type = 'table' AND rootpage"""
    ).fetchall():
        # Not damage: a table may depend on a function that only its object defines.
        with contextlib.suppress(sqlite3.OperationalError):
            connection.execute(query).fetchall()


def _recover(disk: Disk, path: Path, connection: sqlite3.Connection, after_failed_sync: bool) -> None:
    """SQLite serves commits that the last owner never synced. Make them durable before anyone sees them."""
    disk.sync(path)
    disk.remove_draft(path)
    blocked = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]
    # Once a sync has failed, a second one proves nothing: the pages have to be written again, by a checkpoint.
    if blocked and after_failed_sync:
        raise StorageFaultError(f"{path} cannot recover from a failed sync while another process is reading it")
