"""An object's own database."""

from __future__ import annotations

import sqlite3
import weakref
from typing import Any, NoReturn, Protocol

import trio

from actorhost.storage.authorizer import Authorizer
from actorhost.storage.backing import Backing
from actorhost.storage.errors import reset_error
from actorhost.storage.file import File, FileOwner, SlowWork
from actorhost.storage.metadata import ALL_METADATA, IDENTITY, SET_METADATA, Metadata
from actorhost.storage.object_format import CREATE_KV
from actorhost.storage.options import FOREIGN_KEYS, set_option
from actorhost.storage.session import Session
from actorhost.storage.space import WORTH_SHRINKING_BYTES, Space, pragma
from actorhost.storage.wiping import disown_tables, drop_disowned

MAX_TURN_BYTES = 512 << 20
"""How much a file may grow between two commits. Until its commit, all that a turn writes is in memory."""
GROWTH_SLACK_BYTES = 2 << 20
"""How much a store may let a file grow before it calls `limit_growth` again."""


# Our own schema has three entries: the two tables, and the index of the keys.
_HAS_DATA = "SELECT (SELECT count(*) FROM sqlite_master) > 3 OR EXISTS (SELECT 1 FROM _ah_kv)"


class Reader(Protocol):
    """A query that has rows left to give."""

    def buffer(self) -> None: ...

    def close(self) -> None: ...


class ObjectFile(File):
    """A `File` with an object's metadata and caches, and with the rules for users' SQL."""

    fenced = True

    def __init__(self, backing: Backing, owner: FileOwner, metadata: Metadata) -> None:
        super().__init__(backing, owner)
        self.metadata = metadata
        self.cached_values: dict[str, str | None] = {}
        self.cached_rows: dict[str, dict[Any, Any]] = {}
        """For each part of the runtime, what it remembers of its tables."""
        self.foreign_keys = True
        self.cached_triggers: dict[str, bool] | None = None
        """The tables that have delete triggers, and whether each resolves conflicts by REPLACE."""
        self.session = Session()
        self.authorizer = Authorizer(self.session.pragmas)
        self._readers: list[weakref.ref[Reader]] = []
        self.page_size = 0
        self.may_have_freed = False
        """Set by any write that could have freed much space. The backing clears it, once it has looked."""
        self._disowned_bytes = 0

    # For the backing

    def attach(self, connection: sqlite3.Connection, *, full: bool) -> None:
        self.session.restore(connection)
        if full:
            # Before 3.50.2, SQLite cannot recover a commit in which a savepoint spilled to the WAL and was rolled back.
            connection.executescript(f"PRAGMA cache_spill=OFF; PRAGMA foreign_keys={self.foreign_keys:d}")
            self.page_size = pragma(connection, "page_size")
            self.limit_growth(connection)
            if self.session.ran_sql:
                connection.set_authorizer(self.authorizer)

    def detach(self, connection: sqlite3.Connection) -> None:
        self.buffer_readers()
        if not self.revoked:
            self.session.save(connection)

    def limit_growth(self, connection: sqlite3.Connection) -> None:
        """Let the file grow by `MAX_TURN_BYTES` from here, unless its object has set a limit of its own."""
        if "max_page_count" not in self.session.pragmas:
            room = (MAX_TURN_BYTES + GROWTH_SLACK_BYTES) // self.page_size
            pragma(connection, f"max_page_count={pragma(connection, 'page_count') + room}")

    def is_blank(self, connection: sqlite3.Connection) -> bool:
        """Whether it holds nothing but who the object is, counting the open turn."""
        if any(self.cached_values.values()):
            return False
        return self.metadata.keys() <= set(IDENTITY) and not connection.execute(_HAS_DATA).fetchall()[0][0]

    @property
    def is_wiping(self) -> bool:
        """Whether the open turn has wiped a large file, whose pages its commit will free."""
        return self._disowned_bytes > 0

    def end_turn(self) -> SlowWork | None:
        if self._readers:
            self.buffer_readers()
        File.end_turn(self)
        disowned, self._disowned_bytes = self._disowned_bytes, 0
        return drop_disowned if disowned else None

    # Statements

    def connection_for_user(self) -> sqlite3.Connection:
        """The authorizer is called for each column of any statement, so an object gets it with its first own SQL."""
        connection = self.connection()
        if not self.session.ran_sql:
            connection.set_authorizer(self.authorizer)
            self.session.ran_sql = True
        return connection

    def raise_for(self, error: Exception) -> NoReturn:
        self.authorizer.raise_swallowed(error)
        # No statement writes to the disk before the commit, so this is not the disk's doing.
        if self.dirty and getattr(error, "sqlite_errorcode", 0) == sqlite3.SQLITE_FULL:
            reason = (
                f"its turn wrote more than {MAX_TURN_BYTES >> 20} MiB, or passed its own max_page_count. "
                "Write in batches, with `await storage.sync()` between them."
            )
            failure = reset_error(reason, error)
            failure.retryable = False
            self.fail(failure)
        super().raise_for(error)

    def set_foreign_keys(self, enforced: bool) -> None:
        """Like `PRAGMA foreign_keys`, which SQLite ignores inside a transaction, and so in most of a turn."""
        if enforced != self.foreign_keys:
            if self.dirty:
                set_option(self.connection(), FOREIGN_KEYS, enforced)
            else:
                self.connection()  # A read-only one would be exchanged later.
                self.read(f"PRAGMA foreign_keys={enforced:d}")
            self.foreign_keys = enforced

    @property
    def used_bytes(self) -> int:
        self.check()
        connection = self.backing.connection(full=False)
        try:
            return Space.of(connection).used - self._disowned_bytes
        except Exception as error:
            self.raise_for(error)

    @trio.lowlevel.enable_ki_protection
    def wipe(self) -> None:
        """Remove all but who the object is. No savepoint may be open."""
        connection, self.may_have_freed = self.begin(), True
        self.buffer_readers()
        try:
            disown_tables(connection, keep="_ah_facts")
            self._disowned_bytes = Space.of(connection).used - 2 * self.page_size
            if self._disowned_bytes <= WORTH_SHRINKING_BYTES:
                self.finish_wipe()
            connection.execute(CREATE_KV)
            connection.execute("DELETE FROM _ah_facts")
            connection.executemany(
                SET_METADATA, [(key, self.metadata[key]) for key in IDENTITY if key in self.metadata]
            )
        except Exception as error:
            self.fail_for(error, "it could not be emptied")
        self.forget_cached()

    def finish_wipe(self) -> None:
        """Drop now what the commit would."""
        if self._disowned_bytes:
            drop_disowned(self.connection())
            self._disowned_bytes = 0

    @trio.lowlevel.enable_ki_protection
    def set_metadata(self, key: str, value: int | str | bytes | None) -> None:
        """Write a row of metadata if it has changed. None removes it."""
        if self.metadata.get(key) == value:
            return
        if value is None:
            self.write("DELETE FROM _ah_facts WHERE key = ?", (key,))
            del self.metadata[key]
        else:
            self.write(SET_METADATA, (key, value))
            self.metadata[key] = value

    def forget_cached(self) -> None:
        """Call after writes have been undone."""
        for cache in (self.cached_values, *self.cached_rows.values()):
            cache.clear()
        self.cached_triggers = None
        self.metadata = dict(self.read(ALL_METADATA))

    def add_reader(self, reader: Reader) -> None:
        # A WeakSet's callback could swallow a Ctrl-C.
        if not len(self._readers) % 64:
            self._readers = [reference for reference in self._readers if reference() is not None]
        self._readers.append(weakref.ref(reader))

    def _take_readers(self) -> list[Reader]:
        references, self._readers = self._readers, []
        return [reader for reference in references if (reader := reference()) is not None]

    def buffer_readers(self) -> None:
        """Finish half-read queries, which would block DROP TABLE and checkpoints, and see later writes."""
        if self._readers:
            for reader in self._take_readers():
                reader.buffer()

    # Ending

    def roll_back(self, reason: Exception) -> None:
        was_dirty, self._disowned_bytes = self.dirty, 0
        super().roll_back(reason)
        if was_dirty:
            self.forget_cached()

    def revoke(self, reason: Exception) -> None:
        super().revoke(reason)
        for reader in self._take_readers():
            reader.close()
