"""One commit on its way to the disk."""

from __future__ import annotations

import enum
import sqlite3
import threading
from pathlib import Path

from actorhost.storage.disk import KEPT_WAL_BYTES, Disk, Wal
from actorhost.storage.space import Space
from actorhost.storage.wiping import drop_disowned

COMMITS_PER_CHECKPOINT = 128
COMMITS_BEFORE_ROOM = 8
"""Many objects write a few times and leave, and room in their WAL would be wasted."""


class Upkeep(enum.Flag):
    """What a commit has to do beside committing."""

    NONE = 0
    DROP = enum.auto()
    """The turn has wiped a large file, and left its old tables to be dropped."""
    SHRINK = enum.auto()


class Flush:
    """It is committed, run and closed. Only running has to be off the event loop, and it commits if that is left."""

    __slots__ = (
        "_connection", "_disk", "_earlier", "_lock", "_path", "_upkeep", "_wal", "checkpoint", "error", "wal_bytes",
    )  # fmt: skip

    def __init__(
        self, disk: Disk, path: Path, connection: sqlite3.Connection, earlier: int, wal_bytes: int, upkeep: Upkeep
    ) -> None:
        """The WAL has had `earlier` commits, and is `wal_bytes` long."""
        self._disk = disk
        self._path = path
        self._connection: sqlite3.Connection | None = connection
        self._earlier = earlier
        self._upkeep = upkeep
        self._lock = threading.Lock()
        self._wal: Wal | None = None
        self.wal_bytes = wal_bytes
        self.checkpoint = earlier >= COMMITS_PER_CHECKPOINT or self.large
        self.error: Exception | None = None

    @property
    def large(self) -> bool:
        """Whether it may take long enough to hold up other files."""
        return self.wal_bytes > KEPT_WAL_BYTES or self._upkeep is not Upkeep.NONE

    @property
    def commit_syncs(self) -> bool:
        """SQLite itself syncs in a checkpoint and in a WAL's first commit. Other commits only reach the page cache."""
        return self.checkpoint or not self._earlier

    def commit(self) -> None:
        """The part that needs the connection. Whichever thread comes first does it, and the other waits."""
        with self._lock:
            connection, self._connection = self._connection, None
            if connection is None:
                return
            try:
                if self._upkeep is not Upkeep.NONE and Upkeep.DROP in self._upkeep:
                    drop_disowned(connection)
                self._disk.commit(self._path, connection)
                if self.checkpoint:
                    self._disk.sync(self._path)
                    connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                    if Upkeep.SHRINK in self._upkeep and Space.of(connection).worth_shrinking:
                        self._disk.shrink(self._path, connection)
                else:
                    self._wal = self._disk.open_wal(self._path, make_room=self._earlier >= COMMITS_BEFORE_ROOM)
                    self.wal_bytes = self._wal.size
            except Exception as error:
                self.error = error

    def run(self) -> None:
        self.commit()
        if self._wal is not None:
            try:
                self._disk.sync_wal(self._wal)
            except Exception as error:
                self.error = error

    def close(self) -> None:
        if self._wal is not None:
            self._wal.close()
