"""An object's own database, and the facts about the object that it holds."""

from __future__ import annotations

import contextlib
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, NoReturn, Protocol, TypeAlias

import trio

from actorhost.core.errors import ActorHostError, CorruptFileError
from actorhost.storage.authorizer import Authorizer
from actorhost.storage.disk import KEPT_WAL_BYTES, Disk
from actorhost.storage.file import File, Owner, reset_error
from actorhost.storage.flush import Flush, Upkeep
from actorhost.storage.format import Format, blaming, check_size
from actorhost.storage.lock import identity
from actorhost.storage.options import FOREIGN_KEYS, set_option
from actorhost.storage.reading import read_only
from actorhost.storage.space import BUSY_SHRINKING_BYTES, WORTH_SHRINKING_BYTES, Space, pragma
from actorhost.storage.wiping import disown_tables, drop_disowned

Facts: TypeAlias = dict[str, Any]
"""The rows of `_ah_facts`: who the object is, when it wakes, and the version of each schema in it."""

MAX_TURN_BYTES = 512 << 20
"""How much a file may grow between two commits. Until its commit, all that a turn writes is in memory."""

# Not WITHOUT ROWID, which would read whole values to compare keys.
_CREATE_KV = "CREATE TABLE _ah_kv (key TEXT NOT NULL UNIQUE, value TEXT NOT NULL)"

OBJECT_FORMAT = Format(
    "object",
    application_id=int.from_bytes(b"AHob"),
    migrations=[
        [
            "CREATE TABLE _ah_facts (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID",
            _CREATE_KV,
        ]
    ],
)
IDENTITY = ("namespace", "id", "name")

_SET_FACT = "INSERT OR REPLACE INTO _ah_facts VALUES (?, ?)"
_ALL_FACTS = "SELECT key, value FROM _ah_facts"


def new_image(facts: Mapping[str, object]) -> bytes:
    rows = [(key, value) for key, value in facts.items() if value is not None]
    return OBJECT_FORMAT.image(lambda connection: connection.executemany(_SET_FACT, rows))


def read_facts(connection: sqlite3.Connection, path: Path) -> Facts:
    facts = dict(connection.execute(_ALL_FACTS))
    for key, value in facts.items():
        # SQLite gives back whatever one changed byte has made of a value.
        if not isinstance(key, str) or not (_is_text(value) if key in IDENTITY else isinstance(value, int)):
            raise CorruptFileError(path, f"{key!r:.80} cannot be {value!r:.80}")
    if facts.get("id") != path.stem:
        raise CorruptFileError(path, f"it holds another object, {facts.get('id')!s:.80}")
    return facts


def _is_text(value: object) -> bool:
    """A name that has a lone surrogate is kept as bytes."""
    try:
        return isinstance(value.decode(errors="surrogatepass") if isinstance(value, bytes) else value, str)
    except UnicodeDecodeError:
        return False


@contextlib.contextmanager
def peek(path: Path, *, lock: bool = False) -> Iterator[tuple[sqlite3.Connection, Facts]]:
    """Read an object's file without waking the object."""
    with blaming(path):
        check_size(path)
        with read_only(path, lock=lock) as connection:
            connection.execute("BEGIN")  # So that all that is read is of one moment.
            OBJECT_FORMAT.version(connection, path)
            yield connection, read_facts(connection, path)


class Reader(Protocol):
    """A query that has rows left to give."""

    def buffer(self) -> None: ...

    def close(self) -> None: ...


class ObjectFile(File):
    fenced = True

    def __init__(
        self,
        disk: Disk,
        path: Path,
        connection: sqlite3.Connection,
        facts: Facts,
        owner: Owner,
        on_dirty: Callable[[File], None],
        *,
        frozen: bool,
    ) -> None:
        super().__init__(disk, path, connection, owner, on_dirty)
        self.facts = facts
        self.cached_values: dict[str, str | None] = {}
        self.foreign_keys = True
        self.cached_triggers: dict[str, bool] | None = None
        """The tables that have delete triggers, and whether each resolves conflicts by REPLACE."""
        self._readers: list[weakref.ref[Reader]] = []
        self.authorizer = Authorizer()
        self._frozen = frozen
        self._page_size = self._page_limit = self._disowned_bytes = self._free_when_shrunk = 0
        self._copies_on_closing = 0.0
        if not frozen:
            self._prepare()

    def connection(self) -> sqlite3.Connection:
        """A file that was opened only for our own reads is opened again, in full, when more is asked of it."""
        if self._frozen:
            self._reopen()
        return self._reclaimed()

    @trio.lowlevel.enable_ki_protection
    def _reopen(self) -> None:
        self.check()
        try:
            with blaming(self.path):
                self.check_in_place()
                self._connection.close()
                self._connection, _ = OBJECT_FORMAT.open(self._disk, self.path, read_facts, False)
                self._frozen = False
                self._identities[f"{self.path}-wal"] = identity(f"{self.path}-wal")
                self._prepare()
        except ActorHostError as error:
            self.fail(error)

    def _prepare(self) -> None:
        # Before 3.50.2, SQLite cannot recover a commit in which a savepoint spilled to the WAL and was rolled back.
        self._connection.execute("PRAGMA cache_spill=OFF")
        self._page_size = pragma(self._connection, "page_size")
        self._limit_growth()
        self._connection.set_authorizer(self.authorizer)

    def _limit_growth(self) -> None:
        """Let the file grow by `MAX_TURN_BYTES` from here, unless its object has set a limit of its own."""
        connection = self._connection
        if not self._page_limit or self._page_limit == pragma(connection, "max_page_count"):
            # This is not done again until the WAL has outgrown what is kept of it.
            room = (MAX_TURN_BYTES + KEPT_WAL_BYTES) // self._page_size
            self._page_limit = pragma(connection, f"max_page_count={pragma(connection, 'page_count') + room}")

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
                self.connection()
                self.read(f"PRAGMA foreign_keys={enforced:d}")
            self.foreign_keys = enforced

    @property
    def used_bytes(self) -> int:
        connection = self._reclaimed()
        try:
            return Space.of(connection).used - self._disowned_bytes
        except Exception as error:
            self.raise_for(error)

    @trio.lowlevel.enable_ki_protection
    def wipe(self) -> None:
        """Remove all but who the object is. No savepoint may be open."""
        connection = self.begin()
        self.buffer_readers()
        try:
            disown_tables(connection, keep="_ah_facts")
            self._disowned_bytes = Space.of(connection).used - 2 * self._page_size
            if self._disowned_bytes <= WORTH_SHRINKING_BYTES:
                self.finish_wipe()
            connection.execute(_CREATE_KV)
            connection.execute("DELETE FROM _ah_facts")
            connection.executemany(_SET_FACT, [(key, self.facts[key]) for key in IDENTITY if key in self.facts])
        except Exception as error:
            self.fail_for(error, "it could not be emptied")
        self.forget_cached()

    def finish_wipe(self) -> None:
        """Drop now what the commit would."""
        if self._disowned_bytes:
            drop_disowned(self._connection)
            self._disowned_bytes = 0

    @trio.lowlevel.enable_ki_protection
    def set_fact(self, key: str, value: int | str | bytes | None) -> None:
        """Write a fact if it has changed. None removes it."""
        if self.facts.get(key) == value:
            return
        if value is None:
            self.write("DELETE FROM _ah_facts WHERE key = ?", (key,))
            del self.facts[key]
        else:
            self.write(_SET_FACT, (key, value))
            self.facts[key] = value

    def forget_cached(self) -> None:
        """Call after writes have been undone."""
        self.cached_values.clear()
        self.cached_triggers = None
        self.facts = dict(self.read(_ALL_FACTS))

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

    def start_flush(self, upkeep: Upkeep = Upkeep.NONE) -> Flush:
        self.buffer_readers()
        if self._disowned_bytes:
            upkeep, self._disowned_bytes = Upkeep.DROP if self.owner.busy else Upkeep.DROP | Upkeep.SHRINK, 0
        elif not self.owner.busy and self._has_become_worth_shrinking():
            upkeep = Upkeep.SHRINK
        return super().start_flush(upkeep)

    def _has_become_worth_shrinking(self) -> bool:
        """A file that could not be shrunk is not tried again until twice as much of it is free."""
        free = pragma(self._connection, "freelist_count") * self._page_size
        if free <= max(BUSY_SHRINKING_BYTES, 2 * self._free_when_shrunk):
            self._free_when_shrunk *= free > BUSY_SHRINKING_BYTES
            return False
        worth = Space.of(self._connection).worth_shrinking_while_busy
        self._free_when_shrunk = free if worth else 0
        return worth

    def finish_flush(self, flush: Flush) -> None:
        if (flush.checkpoint or flush.large) and flush.error is None and not self.revoked:
            try:
                self._limit_growth()
            except sqlite3.Error as error:
                flush.error = error
        super().finish_flush(flush)

    def roll_back(self, reason: Exception) -> None:
        was_dirty, self._disowned_bytes = self.dirty, 0
        super().roll_back(reason)
        if was_dirty:
            self.forget_cached()

    def revoke(self, reason: Exception) -> None:
        super().revoke(reason)
        for reader in self._take_readers():
            reader.close()

    async def close(self, *, shrink_within: float = 0) -> None:
        """First give back the space of a file that is mostly free, if it uses fewer bytes than `shrink_within`."""
        self._copies_on_closing = shrink_within
        await super().close()

    def _close(self) -> None:
        # All that the object wrote is durable, and a file that cannot be shrunk is no worse than it was.
        with contextlib.suppress(OSError, sqlite3.Error), contextlib.ExitStack() as stack:
            stack.callback(super()._close)
            if self.failure is None and self._worth_shrinking():
                self.check_in_place()
                connection = self._connection
                if self._frozen:
                    connection = stack.enter_context(contextlib.closing(self._disk.connect(self.path)))
                self._disk.shrink(self.path, connection)

    def _worth_shrinking(self) -> bool:
        if not pragma(self._connection, "freelist_count"):
            return False
        space = Space.of(self._connection)
        return space.worth_shrinking and space.used < self._copies_on_closing
