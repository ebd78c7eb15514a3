"""Where an open object's database is kept, and how the bytes that a commit has changed are found there.

A small one is in memory, where it takes no descriptor, and is compared with what it was. A large one is a file of the
cache, whose WAL is read. Nothing here is synced, and nothing that is here outlasts its process.
"""

from __future__ import annotations

import io
import os
import sqlite3
import struct
from collections.abc import Iterator
from pathlib import Path

from actorhost.storage.metadata import Metadata
from actorhost.storage.object_format import create_blank
from actorhost.storage.space import pragma
from actorhost.store.files.disk import JOURNAL_MODE, PRAGMAS, load_bytes, open_private
from actorhost.store.log import records
from actorhost.store.log.records import PIECE_BYTES, Change

SMALL_BYTES = 256 << 10
"""The largest database that is kept in memory, and the largest commit that is encoded on the event loop."""
WAL_BYTES = 2 << 20

_BLOCK_BYTES = 4096
_EXCLUSIVE = "PRAGMA locking_mode=EXCLUSIVE; PRAGMA synchronous=OFF;"
_WAL_HEADER_BYTES = 32
_FRAME = struct.Struct(">II16x")
"""A page's number; and in a commit's last frame, how many pages the database has."""


def _connect(name: str | Path) -> sqlite3.Connection:
    return sqlite3.connect(name, isolation_level=None, check_same_thread=False)


class MemoryImage:
    """A database in memory. A commit is found by comparing its bytes with those of the commit before."""

    def __init__(self, content: bytes, identity: Metadata) -> None:
        self.content = content
        """As of the last commit. It is empty for an object that does not exist."""
        self.size = len(content)
        self._identity = identity
        self._committed = b""
        """What `is_quick` has read, for `capture`."""

    def connect(self) -> sqlite3.Connection:
        connection = _connect(":memory:")
        try:
            if self.content:
                load_bytes(self.content, connection)
            else:
                create_blank(connection, self._identity)
            connection.executescript(_EXCLUSIVE + PRAGMAS)
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self, connection: sqlite3.Connection) -> None:
        connection.close()

    def is_quick(self, connection: sqlite3.Connection) -> bool:
        """Whether the commit that has just been made can be captured on the event loop.

        A pragma is compiled anew each time, so the size is told from the copy, which holds the interpreter anyway.
        """
        self._committed = connection.serialize()
        return len(self._committed) <= SMALL_BYTES

    def capture(self, connection: sqlite3.Connection) -> list[bytes]:
        """The pieces of the commit that has just been made."""
        old, self.content, self._committed = self.content, self._committed or connection.serialize(), b""
        self.size = len(self.content)
        return list(records.encode(self.size, _differences(old, self.content)))

    def snapshot(self) -> bytes:
        [piece] = records.snapshot(io.BytesIO(self.content))
        return piece


def _differences(before: bytes, after: bytes) -> list[Change]:
    old, new, is_at = memoryview(before)[: len(after)], memoryview(after), after.startswith
    changes: list[Change] = [
        (offset, new[offset : offset + len(block)], block)
        for offset in range(0, len(old), _BLOCK_BYTES)
        if not is_at(block := old[offset : offset + _BLOCK_BYTES], offset)
    ]
    for offset in range(len(old), len(new), PIECE_BYTES):
        changes.append((offset, new[offset : offset + PIECE_BYTES], None))
    return changes


class FileImage:
    """A database in a file. A commit is read from the end of the WAL.

    Pages never spill, and each checkpoint empties the WAL, so it always ends with the last commit.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.size = path.stat().st_size
        self.frozen = False
        """Set while the main file is being read for a snapshot, and so must not be checkpointed."""
        self._wal: int | None = None
        self._page_size = 0
        self._captured = 0
        """How many bytes of the WAL have been read."""
        self._frames: dict[int, int] = {}
        """For each page, where in the WAL it was last written."""

    @classmethod
    def create(cls, path: Path, content: bytes) -> FileImage:
        with open(path, "wb", opener=open_private) as file:
            file.write(content)
        return cls(path)

    def connect(self) -> sqlite3.Connection:
        with open(self.path, "r+b", buffering=0) as file:
            file.seek(JOURNAL_MODE.start)
            file.write(b"\2\2")  # The header's way of saying WAL.
        connection = _connect(self.path)
        try:
            connection.executescript(_EXCLUSIVE + PRAGMAS + "PRAGMA user_version")
            self._page_size = pragma(connection, "page_size")
            self._wal = os.open(f"{self.path}-wal", os.O_RDONLY)
        except BaseException:
            connection.close()
            raise
        return connection

    def close(self, connection: sqlite3.Connection) -> None:
        """Afterwards the main file has all commits, unless this raises."""
        try:
            if self._captured:
                if connection.in_transaction:
                    connection.execute("ROLLBACK")
                self.checkpoint(connection)
        finally:
            connection.close()
            if self._wal is not None:
                os.close(self._wal)
                self._wal = None

    def is_quick(self, connection: sqlite3.Connection) -> bool:
        assert self._wal is not None
        end = os.lseek(self._wal, 0, os.SEEK_END)
        return end - self._captured <= SMALL_BYTES and (self.frozen or end <= 2 * WAL_BYTES)

    def capture(self, connection: sqlite3.Connection) -> list[bytes]:
        assert self._wal is not None
        start, end = self._captured or _WAL_HEADER_BYTES, os.lseek(self._wal, 0, os.SEEK_END)
        if end <= start:
            return []
        page_size = self._page_size
        _, pages = _FRAME.unpack(os.pread(self._wal, _FRAME.size, end - page_size - _FRAME.size))
        if not pages or (end - start) % (page_size + _FRAME.size):
            raise sqlite3.DatabaseError("its WAL does not end with a commit")
        if pages * page_size < self.size:
            self._frames = {number: place for number, place in self._frames.items() if number <= pages}
        self.size, self._captured = pages * page_size, end
        pieces = list(records.encode(self.size, self._changes(self._wal, start, end, page_size)))
        if end > WAL_BYTES and not self.frozen:
            self.checkpoint(connection)
        return pieces

    def _changes(self, wal: int, start: int, end: int, page_size: int) -> Iterator[Change]:
        """New pages that follow each other are joined, so that a large commit is not compressed a page at a time."""
        step = page_size + _FRAME.size
        for chunk_start in range(start, end, chunk_bytes := PIECE_BYTES // page_size * step):
            chunk = memoryview(os.pread(wal, min(chunk_bytes, end - chunk_start), chunk_start))
            run: list[memoryview] = []
            run_offset = 0
            for at in range(0, len(chunk), step):
                offset = (_FRAME.unpack_from(chunk, at)[0] - 1) * page_size
                if offset >= self.size:
                    continue
                page, before = chunk[at + _FRAME.size : at + step], self._frames.get(offset // page_size + 1)
                self._frames[offset // page_size + 1] = chunk_start + at + _FRAME.size
                if run and (before is not None or offset != run_offset + len(run) * page_size):
                    yield run_offset, b"".join(run), None
                    run = []
                if before is not None:
                    yield offset, page, os.pread(wal, page_size, before)
                else:
                    run_offset = run_offset if run else offset
                    run.append(page)
            if run:
                yield run_offset, b"".join(run), None

    def checkpoint(self, connection: sqlite3.Connection) -> None:
        if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()[0][0]:
            raise sqlite3.DatabaseError("its WAL could not be checkpointed")
        self._captured, self._frames = 0, {}
