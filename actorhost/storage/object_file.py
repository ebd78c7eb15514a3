"""An object's own database, and the facts about the object that it holds."""

from __future__ import annotations

import contextlib
import sqlite3
import weakref
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, Protocol, TypeAlias

from actorhost.core.errors import ActorHostError, CorruptFileError
from actorhost.storage.authorizer import Authorizer
from actorhost.storage.disk import Disk
from actorhost.storage.file import File, Owner
from actorhost.storage.flush import Flush
from actorhost.storage.format import Format, blaming, check_size
from actorhost.storage.reading import read_only

Facts: TypeAlias = dict[str, Any]
"""The rows of `_ah_facts`: who the object is, when it wakes, and the version of each schema in it."""

OBJECT_FORMAT = Format(
    "object",
    application_id=int.from_bytes(b"AHob"),
    migrations=[
        [
            "CREATE TABLE _ah_facts (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID",
            # Not WITHOUT ROWID, which would read whole values to compare keys.
            "CREATE TABLE _ah_kv (key TEXT NOT NULL UNIQUE, value TEXT NOT NULL)",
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
    if facts.get("id") != path.stem:
        raise CorruptFileError(path, f"it holds another object, {facts.get('id')}")
    return facts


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
        self.readers: weakref.WeakSet[Reader] | None = None
        self.authorizer = Authorizer()
        self._frozen = frozen
        if not frozen:
            connection.set_authorizer(self.authorizer)

    def connection(self) -> sqlite3.Connection:
        """A file that was opened only for our own reads is opened again, in full, when more is asked of it."""
        if self._frozen:
            self.check()
            self._connection.close()
            try:
                with blaming(self.path):
                    self._connection, _ = OBJECT_FORMAT.open(self._disk, self.path, read_facts, False)
            except ActorHostError as error:
                self.fail(error)
            else:
                self._frozen = False
                self._connection.set_authorizer(self.authorizer)
        return self._reclaimed()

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
        self.facts = dict(self.read(_ALL_FACTS))

    def buffer_readers(self) -> None:
        """Finish half-read queries, which would block DROP TABLE and checkpoints, and see later writes."""
        if self.readers is not None:
            readers, self.readers = list(self.readers), None
            for reader in readers:
                reader.buffer()

    def start_flush(self) -> Flush:
        self.buffer_readers()
        return super().start_flush()

    def roll_back(self, reason: Exception) -> None:
        was_dirty = self.dirty
        super().roll_back(reason)
        if was_dirty:
            self.forget_cached()

    def revoke(self, reason: Exception) -> None:
        super().revoke(reason)
        readers, self.readers = list(self.readers or ()), None
        for reader in readers:
            reader.close()
