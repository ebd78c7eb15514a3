"""One commit on its way to the disk."""

from __future__ import annotations

import contextlib
import errno
import os
import sqlite3
import threading
from pathlib import Path

from actorhost.storage.file import SlowWork
from actorhost.storage.space import Space
from actorhost.store.files.disk import KEPT_WAL_BYTES, Disk, Wal
from actorhost.store.files.lock import Identity, identity

COMMITS_PER_CHECKPOINT = 128
COMMITS_BEFORE_PADDING = 8
"""Many objects write a few times and leave, and padding their WAL would be wasted."""
PADDING_BYTES = 128 << 10


class Loan:
    """Work on a connection, which is meant for a thread.

    Storage cannot await, so code that needs the connection meanwhile calls `use_connection` too. Whichever thread comes
    first does the work, and the other waits for it.
    """

    __slots__ = ("_connection", "_lock", "error")

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection: sqlite3.Connection | None = connection
        self._lock = threading.Lock()
        self.error: Exception | None = None

    def use_connection(self) -> None:
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is not None:
                try:
                    self._work(connection)
                except Exception as error:
                    self.error = error

    def _work(self, connection: sqlite3.Connection) -> None:
        raise NotImplementedError


class Flush(Loan):
    """Commits a turn, and syncs it. `run` does whatever is left of both, in any thread; then comes `close`."""

    __slots__ = ("_disk", "_path", "_slow_work", "commit_syncs", "large")

    large: bool
    """Whether it may take long enough to hold up other files."""
    commit_syncs: bool
    """Whether the commit itself waits for the disk, and so belongs in the thread too."""

    def __init__(self, disk: Disk, path: Path, connection: sqlite3.Connection, slow_work: SlowWork | None) -> None:
        super().__init__(connection)
        self._disk = disk
        self._path = path
        self._slow_work = slow_work

    def run(self) -> None:
        self.use_connection()
        if self.error is None:
            try:
                self._sync()
            except Exception as error:
                self.error = error

    def close(self) -> None:
        pass

    def _sync(self) -> None:
        raise NotImplementedError


class WalFlush(Flush):
    """The usual commit, which appends to the WAL."""

    __slots__ = ("_earlier", "_shrink", "_wal", "checkpoint", "wal_bytes")

    def __init__(
        self,
        disk: Disk,
        path: Path,
        connection: sqlite3.Connection,
        slow_work: SlowWork | None,
        *,
        earlier: int,
        wal_bytes: int,
        shrink: bool,
    ) -> None:
        """The WAL has had `earlier` commits, and is `wal_bytes` long."""
        super().__init__(disk, path, connection, slow_work)
        self._earlier = earlier
        self._shrink = shrink
        self._wal: Wal | None = None
        self.wal_bytes = wal_bytes
        self.large = wal_bytes > KEPT_WAL_BYTES or shrink or slow_work is not None
        self.checkpoint = earlier >= COMMITS_PER_CHECKPOINT or self.large
        # SQLite itself syncs in a checkpoint and in a WAL's first commit. Other commits only reach the page cache.
        self.commit_syncs = self.checkpoint or not earlier

    def close(self) -> None:
        if self._wal is not None:
            self._wal.close()

    def _work(self, connection: sqlite3.Connection) -> None:
        if self._slow_work is not None:
            self._slow_work(connection)
        self._disk.commit(self._path, connection)
        if self.checkpoint:
            self._disk.sync(self._path)
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
            if self._shrink and Space.of(connection).worth_shrinking:
                self._disk.shrink(self._path, connection)
        else:
            self._wal = self._disk.open_wal(self._path)
            self.wal_bytes = self._wal.size
            self.large = self.wal_bytes > KEPT_WAL_BYTES
            if self._earlier >= COMMITS_BEFORE_PADDING and self._disk.pads_wal:
                _pad(self._wal)

    def _sync(self) -> None:
        if self._wal is not None:
            self._disk.sync_wal(self._wal)


class ImageFlush(Flush):
    """The commit of a database that is in memory. It writes the whole file, and closes the connection."""

    __slots__ = ("identity",)

    def __init__(
        self,
        disk: Disk,
        path: Path,
        connection: sqlite3.Connection,
        slow_work: SlowWork | None,
        *,
        replaces: Identity | None,
        size: int,
    ) -> None:
        super().__init__(disk, path, connection, slow_work)
        self.identity = replaces
        """That of the file at the path: before the commit, and then after it."""
        self.large, self.commit_syncs = size > KEPT_WAL_BYTES, True

    def _work(self, connection: sqlite3.Connection) -> None:
        with contextlib.closing(connection):
            if self._slow_work is not None:
                self._slow_work(connection)
            connection.execute("COMMIT")
            if identity(self._path) != self.identity:
                raise moved_error(self._path)
            self._disk.make_directory(self._path.parent.parent)
            self._disk.make_directory(self._path.parent)
            self._disk.save(self._path, connection)
            self.identity = identity(self._path)

    def _sync(self) -> None:
        self._disk.sync_directory(self._path.parent)


class Closing(Loan):
    """Folds the WAL into the file, and closes the connection. If that fails, the WAL still has all the commits."""

    __slots__ = ()

    def _work(self, connection: sqlite3.Connection) -> None:
        # Closing would checkpoint too, but then removes the WAL by name. Had the directory been swapped for a copy
        # meanwhile, that would be the copy's WAL, with commits that only our own file has been given.
        with contextlib.closing(connection), contextlib.suppress(sqlite3.Error):
            connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()


def moved_error(path: str | Path) -> OSError:
    return OSError(errno.ESTALE, f"{path} has been moved, removed or replaced while it was open")


def _pad(wal: Wal) -> None:
    """Fill up a WAL that has grown with zeros, which SQLite takes for its end.

    Syncing what is written over those costs half of what syncing a file that grows does.
    """
    if wal.size % PADDING_BYTES and wal.size < KEPT_WAL_BYTES:
        zeros = bytes(-wal.size % PADDING_BYTES)
        # The last blocks of a disk are better left to commits.
        with contextlib.suppress(OSError):
            if os.write(wal.descriptor, zeros) < len(zeros):
                os.ftruncate(wal.descriptor, wal.size)
