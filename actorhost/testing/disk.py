"""A disk that knows what has been synced, and can lose the rest."""

from __future__ import annotations

import contextlib
import errno
import os
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from random import Random
from typing import TypeVar

import attrs
import outcome
import trio

from actorhost.storage.disk import InlineDisk, Wal

T = TypeVar("T")

_WAL_HEADER_BYTES = 32


@attrs.define
class Platter:
    """What outlives a host: the state of the disk itself."""

    synced: dict[Path, tuple[bytes, int]] = attrs.field(factory=dict)
    """For each database, the header and the length of its WAL at the last sync."""
    failing: int = 0
    """The `errno` with which writes and syncs fail, if they do."""
    doomed: dict[Path, int] = attrs.field(factory=dict)
    """Likewise, for one database and one time."""
    unsynced: set[Path] = attrs.field(factory=set)
    commits: int = 0
    connections: dict[Path, sqlite3.Connection] = attrs.field(factory=dict)
    """The latest to each database."""

    def close_all(self) -> None:
        while self.connections:
            self.connections.popitem()[1].close()


class SimulatedDisk(InlineDisk):
    """Real SQLite files, and no real syncs. A sync notes the WAL's length, and a power loss cuts the WAL back to it.

    SQLite syncs a checkpoint itself, so the main file is always taken to be durable.
    """

    pragmas = "PRAGMA synchronous=OFF; PRAGMA journal_size_limit=0;"

    def __init__(self, platter: Platter, random: Random) -> None:
        super().__init__()
        self._platter = platter
        self._random = random
        self._dead = False

    async def run_all(self, works: Sequence[Callable[[], T]]) -> list[outcome.Outcome[T]]:
        # Other tasks run meanwhile, as they would beside a thread, but in an order that the seed decides.
        if self._random.randint(1, 2) == 2:
            await trio.lowlevel.checkpoint()
        return await super().run_all(works)

    def may_block(self) -> bool:
        return False

    def connect(self, path: Path, *, frozen: bool = False) -> sqlite3.Connection:
        self._check_alive()
        self._platter.connections[path] = connection = super().connect(path, frozen=frozen)
        return connection

    def commit(self, path: Path, connection: sqlite3.Connection) -> None:
        self._check_alive()
        if errno.ENOSPC in (self._platter.failing, self._platter.doomed.get(path)):
            self._check_writable(path)
        super().commit(path, connection)
        self._platter.unsynced.add(path)
        self._platter.commits += 1

    def open_wal(self, path: Path, *, make_room: bool = False) -> Wal:
        return super().open_wal(path)  # Its length has to tell what is in it.

    def sync_wal(self, wal: Wal) -> None:
        self._check_writable(wal.path)
        self._platter.unsynced.discard(wal.path)
        with open(f"{wal.path}-wal", "rb", buffering=0) as file:
            self._platter.synced[wal.path] = file.read(_WAL_HEADER_BYTES), file.seek(0, os.SEEK_END)

    def flush(self, descriptor: int) -> None:
        pass

    def create(self, path: Path, image: bytes) -> None:
        self._check_writable(path)
        super().create(path, image)

    def shrink(self, path: Path, connection: sqlite3.Connection) -> None:
        self._check_alive()
        if not self._platter.failing:
            super().shrink(path, connection)

    def remove(self, path: Path) -> None:
        self._check_alive()
        super().remove(path)

    @contextlib.contextmanager
    def crashing(self, keeps_unsynced: Callable[[Path], bool]) -> Iterator[None]:
        """Die, and after the block leave the files as they were before it, less what was lost."""
        self._dead = True
        left: dict[Path, bytes] = {}
        for path in {*self._platter.connections, *self._platter.unsynced}:
            wal = Path(f"{path}-wal")
            if path.exists() and wal.exists():
                left[path], left[wal] = path.read_bytes(), wal.read_bytes()
                if not keeps_unsynced(path):
                    self._platter.unsynced.discard(path)
                    header, size = self._platter.synced.get(path, (b"", 0))
                    # Another header means that the WAL was begun again, which follows a checkpoint.
                    left[wal] = left[wal][:size] if left[wal].startswith(header) else b""
        yield
        self._platter.close_all()
        for path, content in left.items():
            path.write_bytes(content)

    def _check_alive(self) -> None:
        if self._dead:
            raise OSError(errno.EIO, "the host has crashed")

    def _check_writable(self, path: Path) -> None:
        self._check_alive()
        if code := self._platter.doomed.pop(path, self._platter.failing):
            raise OSError(code, os.strerror(code))
