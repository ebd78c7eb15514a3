"""The wake index: a host's list of its objects, and when to look at each. The objects' own files are the truth."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Iterator
from operator import index
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import trio

from actorhost.core.errors import ActorHostError, CorruptFileError, HostClosedError, StorageFaultError
from actorhost.host.entry import Entry
from actorhost.host.ids import ObjectId, name_from_column, name_to_column
from actorhost.host.world import World
from actorhost.storage.disk import exists
from actorhost.storage.file import File
from actorhost.storage.format import Format, blaming
from actorhost.storage.gate import Output

INDEX_FORMAT = Format(
    "index",
    application_id=int.from_bytes(b"AHix"),
    migrations=[
        [
            """CREATE TABLE objects (
                namespace TEXT NOT NULL, id TEXT NOT NULL, name,
                wake INTEGER, awake INTEGER NOT NULL, held INTEGER NOT NULL,
                deaths INTEGER NOT NULL, resume INTEGER NOT NULL,
                PRIMARY KEY (namespace, id)
            ) WITHOUT ROWID""",
            "CREATE INDEX by_wake ON objects (namespace, wake) WHERE wake IS NOT NULL",
            "CREATE INDEX unfinished ON objects (namespace) WHERE awake OR held",
        ]
    ],
)

Listing: TypeAlias = tuple[ObjectId, Entry]

_SELECT = "SELECT namespace, id, name, wake, awake, held, deaths, resume FROM objects"
# If `by_wake` disagrees with its table, this gives a row of NULLs, and not a wake that never clears, or none.
_SOONEST = """SELECT objects.* FROM (
        SELECT namespace, id, wake FROM objects WHERE namespace = ? AND wake IS NOT NULL ORDER BY wake LIMIT ?
    ) AS due LEFT JOIN objects ON (objects.namespace, objects.id, +objects.wake) = (due.namespace, due.id, due.wake)
    ORDER BY due.wake"""
_PUT = """INSERT INTO objects VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    name = coalesce(excluded.name, name), wake = excluded.wake, awake = excluded.awake, held = excluded.held,
    deaths = excluded.deaths, resume = excluded.resume"""


def _row(id: ObjectId, entry: Entry) -> tuple[object, ...]:
    return id.namespace, id.hex, name_to_column(id.name), *attrs.astuple(entry, recurse=False)


def _listing(row: tuple[Any, ...]) -> Listing:
    namespace, digits, name, wake, awake, held, deaths, resume = row
    try:
        id = ObjectId(namespace, ObjectId.from_string(namespace, digits).hex, name_from_column(name))
        if id.hex != digits:
            raise ValueError(f"{digits!r} is not an id")
        awake, held, deaths, resume = map(index, (awake, held, deaths, resume))
        return id, Entry(None if wake is None else index(wake), bool(awake), bool(held), deaths, resume)
    except (ValueError, TypeError, AttributeError) as error:
        raise sqlite3.DatabaseError(f"an entry cannot be read: {error}") from error


# For looking into an index that is not ours to run.


def read_entries(connection: sqlite3.Connection, namespace: str | None, after: str, limit: int) -> list[Listing]:
    which = "? IS NULL" if namespace is None else "namespace = ?"
    query = f"{_SELECT} WHERE {which} AND id > ? ORDER BY namespace, id LIMIT ?"
    return [_listing(row) for row in connection.execute(query, (namespace, after, limit))]


def read_entry(connection: sqlite3.Connection, id: ObjectId) -> Entry | None:
    row = connection.execute(f"{_SELECT} WHERE namespace = ? AND id = ?", (id.namespace, id.hex)).fetchone()
    return None if row is None else _listing(row)[1]


def read_soonest(connection: sqlite3.Connection, limit: int) -> list[Listing]:
    query = f"{_SELECT} WHERE wake IS NOT NULL OR awake ORDER BY wake LIMIT ?"
    return [_listing(row) for row in connection.execute(query, (limit,))]


def count_entries(connection: sqlite3.Connection) -> dict[str, int]:
    return dict(connection.execute("SELECT namespace, count(*) FROM objects GROUP BY namespace"))


class WakeIndex:
    """A change is remembered until it is durable, so that it outlives a failure of the index's own file."""

    def __init__(
        self, world: World, path: Path, on_dirty: Callable[[File], None], survey: Callable[[], Iterable[Listing]]
    ) -> None:
        self.on_wake: Callable[[int], None] = lambda when: None
        self.on_corrupt: Callable[[Exception], None] = lambda error: None
        self._world = world
        self._path = path
        self._on_dirty = on_dirty
        self._survey = survey
        self._file: File | None = None
        self._opening = trio.Lock()
        self._closed = False
        self._unsaved: dict[ObjectId, Entry | None] = {}

    async def ready(self) -> None:
        """Have the file open: anew if it has failed, and rebuilt if it is missing or damaged."""
        while self._file is not None and self._file.lent:
            await self.sync()
        if self._closed or self._file is None or self._file.failure is not None:
            async with self._opening:
                if self._closed:
                    raise HostClosedError("the host has shut down")
                if self._file is None or self._file.failure is not None:
                    with trio.CancelScope(shield=True):
                        await self._open()

    def check(self) -> None:
        """Raise the reason why the file is down, if it is."""
        self._open_file().check()

    async def _open(self) -> None:
        failure = self._file.failure if self._file else None
        with blaming(self._path):
            self._world.disk.check_lock()
            if self._file is not None:
                if self._file.was_replaced and not isinstance(failure, CorruptFileError):
                    self.on_corrupt(failure := CorruptFileError(self._path, "it was removed or replaced while open"))
                await self._file.close()
            connection = await self._connect(failure)
        self._file = File(self._world.disk, self._path, connection, self, self._on_dirty)
        for id, entry in list(self._unsaved.items()):
            self.put(id, entry)

    async def _connect(self, failure: Exception | None) -> sqlite3.Connection:
        run = self._world.disk.run
        if not isinstance(failure, CorruptFileError):
            try:
                return await run(lambda: self._connect_as_is(after_failed_sync=failure is not None))
            except CorruptFileError as error:
                if failure is not None:  # Objects are running, on the word of entries that are gone.
                    self.on_corrupt(error)
        return await run(self._rebuild)

    def _connect_as_is(self, *, after_failed_sync: bool) -> sqlite3.Connection:
        with blaming(self._path):
            if not exists(self._path):
                raise CorruptFileError(self._path, "it is missing")
            return INDEX_FORMAT.open(self._world.disk, self._path, lambda connection, path: None, after_failed_sync)[0]

    def _rebuild(self) -> sqlite3.Connection:
        disk = self._world.disk
        disk.remove(self._path)
        rows = (_row(*listing) for listing in self._survey())
        disk.create(self._path, INDEX_FORMAT.image(lambda connection: connection.executemany(_PUT, rows)))
        disk.sync_directory(self._path.parent)
        return self._connect_as_is(after_failed_sync=False)

    async def close(self) -> None:
        async with self._opening:
            self._closed = True
            if self._file is not None:
                self._file.revoke(HostClosedError("the host has shut down"))
                await self._file.close()

    def abandon(self, reason: Exception) -> None:
        if self._file is not None:
            self._file.fail(reason)

    # Reading

    def get(self, id: ObjectId) -> Entry | None:
        if id in self._unsaved:
            return self._unsaved[id]
        return next((entry for _, entry in self._select("WHERE namespace = ? AND id = ?", id.namespace, id.hex)), None)

    def peek(self, id: ObjectId) -> Entry | None:
        """Like `get`, but None if the index is down."""
        try:
            return self.get(id)
        except ActorHostError:
            return None

    async def durable_entry(self, id: ObjectId) -> Entry | None:
        await self.ready()
        if id in self._unsaved:
            await self.sync()
        return self.get(id)

    def soonest(self, namespace: str, limit: int) -> Iterator[Listing]:
        return self._listings(_SOONEST, namespace, limit)

    def page(self, namespace: str, after: str, limit: int) -> list[ObjectId]:
        return [
            id for id, _ in self._select("WHERE namespace = ? AND id > ? ORDER BY id LIMIT ?", namespace, after, limit)
        ]

    def unfinished(self) -> Iterator[Listing]:
        return self._select("WHERE awake OR held")

    def namespaces_with_wakes(self) -> Iterator[str]:
        query, name = "SELECT min(namespace) FROM objects WHERE namespace > ? AND wake IS NOT NULL", ""
        while (name := self._open_file().read(query, (name,))[0][0]) is not None:
            yield name

    def _select(self, clauses: str, *parameters: object) -> Iterator[Listing]:
        return self._listings(f"{_SELECT} {clauses}", *parameters)

    def _listings(self, query: str, *parameters: object) -> Iterator[Listing]:
        file = self._open_file()
        try:
            return iter([_listing(row) for row in file.read(query, parameters)])
        except sqlite3.Error as error:
            raise self.damaged(error) from error

    def damaged(self, error: Exception) -> CorruptFileError:
        """Take any error in using what the file holds for damage, so that the file is rebuilt."""
        damage = CorruptFileError(self._path, str(error) or repr(error))
        self.abandon(damage)
        return damage

    def _open_file(self) -> File:
        if self._file is None:
            raise StorageFaultError(f"{self._path} is not open")
        return self._file

    # Writing

    def put(self, id: ObjectId, entry: Entry | None) -> None:
        """Change or remove an entry. If the file is down, that happens when it is back."""

        def saved(failure: Exception | None) -> None:
            if failure is None and self._unsaved.get(id, ...) is entry:
                del self._unsaved[id]

        self._unsaved[id] = entry
        try:
            file = self._open_file()
            if entry is None:
                file.write("DELETE FROM objects WHERE namespace = ? AND id = ?", (id.namespace, id.hex))
            else:
                file.write(_PUT, _row(id, entry))
            file.gate.hold(saved)
        except ActorHostError:
            pass
        except (sqlite3.Error, OverflowError) as error:
            self.damaged(error)
        if entry is not None and entry.wake is not None:
            self.on_wake(entry.wake)

    def when_durable(self, output: Output) -> None:
        def tell(failure: Exception | None) -> None:
            output(failure and StorageFaultError(f"the wake index could not be written: {failure}"))

        file = self._open_file()
        if file.failure is None:
            file.gate.hold(tell)
        else:
            tell(file.failure)

    async def sync(self) -> None:
        await self._open_file().sync()

    # As the file's owner

    busy = False

    def may_commit(self) -> bool:
        return True

    def file_failed(self, error: Exception) -> None:
        if isinstance(error, CorruptFileError):
            self.on_corrupt(error)
        self.on_wake(0)

    def probe(self, point: str) -> None:
        if self._world.probe is not None:
            self._world.probe(f"index:{point}", None)
