"""The wake index of a directory: its objects, and when to look at each. The objects' own files are the truth."""

from __future__ import annotations

import contextlib
import heapq
import itertools
import sqlite3
from collections import deque
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TypeVar

import trio

from actorhost.core.errors import ActorHostError, CorruptFileError, HostClosedError, StorageFaultError
from actorhost.core.ids import ObjectId
from actorhost.core.wakeup import Wakeup
from actorhost.storage.contents import Contents, nothing
from actorhost.storage.errors import as_file_error, translating_errors
from actorhost.storage.file import File
from actorhost.storage.gate import Output
from actorhost.store.api import StoreListener
from actorhost.store.catalog import CatalogedRun, Place, RunFilter, Unstored
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.disk import Disk
from actorhost.store.files.identity import exists, identities
from actorhost.store.files.layout import INDEX_FILE
from actorhost.store.files.opening import closed_on_error, open_database
from actorhost.store.local import catalog_tables
from actorhost.store.local import index_table as table
from actorhost.store.local.backing import DiskBacking
from actorhost.store.local.index_table import INDEX_FORMAT
from actorhost.store.local.rebuilding import fill_catalog, rebuild

T = TypeVar("T")

RETRY_SECONDS = 1
UNSTORED_ROWS = 500
"""How many changes to the catalog may gather in memory."""
CACHE_KIB = 32_768
"""Each run lands on some pages of the catalog's indexes at random."""


class LocalIndex:
    """The `WakeIndex` and the `Catalog` of a directory. It may list an object that has no file, but never the reverse.

    Its file is committed like an object's. If that fails, `run` opens it again, and rebuilds it if it is missing or
    damaged. Each change is remembered until it is durable, and so is made again in the new file.
    """

    def __init__(
        self,
        disk: Disk,
        directory: Path,
        ask_for_commit: Callable[[DiskBacking[File]], None],
        probe: Callable[[str, ObjectId | None], None] | None,
    ) -> None:
        self.path = directory / INDEX_FILE
        self._disk = disk
        self._ask_for_commit = ask_for_commit
        self._probe = probe
        self._listener: StoreListener | None = None
        self._backing: DiskBacking[File] | None = None
        self._opening = trio.Lock()
        self._acquired = trio.Event()
        self._closed = False
        self._unsaved: dict[ObjectId, WakeEntry | None] = {}
        self._deferred: dict[ObjectId, WakeEntry | None] = {}
        """Changes that came while the connection was with a thread. Waiting for that would block the event loop."""
        self._unstored = Unstored()
        self._unsaved_contents: deque[tuple[ObjectId, Contents]] = deque()
        self._unreported: Exception | None = None
        self._wakeup = Wakeup()

    # Keeping the file open

    @trio.lowlevel.enable_ki_protection
    async def run(self, listener: StoreListener) -> None:
        """Tell `listener` what the last host has left, and from then on bring the file back each time that it fails."""
        self._listener, rebuilding = listener, False
        while not self._closed:
            try:
                await self._ready()
                if not self._acquired.is_set():
                    self._hand_over(listener)
                rebuilding = False
                listener.wake_moved(0)
                while self._unreported is None:
                    await self._wakeup.wait()
                raise self._unreported
            except ActorHostError as error:
                self._unreported = None
                if isinstance(error, CorruptFileError) and not rebuilding:
                    rebuilding = True  # The damage has been reported, and `_ready` repairs it.
                elif not self._closed:
                    listener.failed(error)
                    await trio.sleep(
                        RETRY_SECONDS
                    )  # Opening it again at once would spin for as long as the disk fails.

    def _hand_over(self, listener: StoreListener) -> None:
        unfinished = self._read(table.read_unfinished)
        waking = self._read(lambda connection: {id.namespace: id for id, _ in table.read_first_wakes(connection)})
        try:
            listener.acquired(unfinished, waking)
        except Exception as error:  # Such as a time that no calendar has.
            raise self._fail(error) from error
        self._acquired.set()

    async def _ready(self) -> None:
        """Have the file open, and not lent to a thread."""
        await self._wait_for_connection()
        if self._closed or self._backing is None or self._backing.file.failure is not None:
            async with self._opening:
                if self._closed:
                    raise HostClosedError("the host has shut down")
                if self._backing is None or self._backing.file.failure is not None:
                    with trio.CancelScope(shield=True):
                        await self._open()

    async def _wait_for_connection(self) -> None:
        while lent := self._lent():
            ready = trio.Event()
            lent.when_ready(ready.set)
            await ready.wait()
        self._put_deferred()

    def _lent(self) -> DiskBacking[File] | None:
        return None if self._backing is None or self._backing.is_ready() else self._backing

    async def _open(self) -> None:
        failure = self._backing.file.failure if self._backing else None
        with translating_errors(self.path):
            self._disk.check_lock()
            if self._backing is not None:
                if self._backing.was_replaced and not isinstance(failure, CorruptFileError):
                    self._lose_objects(failure := CorruptFileError(self.path, "it was removed or replaced while open"))
                await self._backing.close()
            connection = await self._connect(failure)
        self._backing = DiskBacking(
            self._disk, self.path, connection, identities(self.path), lambda own: File(own, self), self._ask_for_commit
        )
        unsaved, self._unsaved_contents = self._unsaved_contents, deque()
        self._write_contents(unsaved)
        for id, entry in list(self._unsaved.items()):
            self._write(id, entry)

    async def _connect(self, failure: Exception | None) -> sqlite3.Connection:
        if not isinstance(failure, CorruptFileError):
            try:
                return await self._disk.run(lambda: self._connect_as_is(after_failed_sync=failure is not None))
            except CorruptFileError as error:
                if failure is not None:  # Objects are running, on the word of entries that are gone.
                    self._lose_objects(error)
        await self._disk.run(lambda: rebuild(self._disk, self.path.parent))
        return await self._disk.run(lambda: self._connect_as_is(after_failed_sync=False))

    def _connect_as_is(self, *, after_failed_sync: bool) -> sqlite3.Connection:
        with translating_errors(self.path):
            if not exists(self.path):
                raise CorruptFileError(self.path, "it is missing")
            connection, _ = open_database(
                self._disk, self.path, INDEX_FORMAT, lambda *_: None, after_failed_sync=after_failed_sync
            )
            with closed_on_error(connection):
                connection.execute(f"PRAGMA cache_size=-{CACHE_KIB}")
                fill_catalog(self._disk, self.path, connection)
            return connection

    def _lose_objects(self, error: Exception) -> None:
        """The index is to be rebuilt from the objects' files, which must not move meanwhile."""
        if self._listener is not None and self._acquired.is_set():
            self._listener.failed(error)
            self._listener.lost(lambda id: True, "the wake index is being rebuilt")

    async def close(self) -> None:
        await self._wait_for_connection()
        async with self._opening:
            self._closed = True
            if self._backing is not None:
                self._backing.file.revoke(HostClosedError("the host has shut down"))
                await self._backing.close()

    def abandon(self, reason: Exception) -> None:
        self._closed = True
        if self._backing is not None:
            self._backing.file.fail(reason)

    # Reading

    async def soonest(self, namespaces: Collection[str], limit: int) -> list[Listing]:
        await self._acquired.wait()
        await self._wait_for_connection()
        each = [self.wakes(namespace, limit) for namespace in namespaces]
        return list(itertools.islice(heapq.merge(*each, key=lambda listing: listing[1].wake or 0), limit))

    async def durable_entry(self, id: ObjectId) -> WakeEntry | None:
        if not self._acquired.is_set():
            await self._acquired.wait()
        await self._ready()
        if id in self._unsaved:
            await self._file().sync()
            await self._wait_for_connection()
        return self.get(id)

    async def page(self, namespace: str, after: str, limit: int) -> list[ObjectId]:
        await self._ready()
        return [id for id, _ in self._read(lambda connection: table.read_entries(connection, namespace, after, limit))]

    def wakes(self, namespace: str, limit: int = -1) -> list[Listing]:
        return self._read(lambda connection: table.read_wakes(connection, namespace, limit))

    def get(self, id: ObjectId) -> WakeEntry | None:
        for changes in (self._deferred, self._unsaved):
            if id in changes:
                return changes[id]
        return self._read(lambda connection: table.read_entry(connection, id))

    def _read(self, reader: Callable[[sqlite3.Connection], T]) -> T:
        connection = self._file().connection()
        try:
            return reader(connection)
        except Exception as error:
            raise self._fail(error) from error

    def _fail(self, error: Exception) -> ActorHostError:
        """Any error in using what the file holds is taken for damage, so that the file is rebuilt."""
        failure = as_file_error(error, self.path) or CorruptFileError(self.path, str(error) or repr(error))
        self._file().fail(failure)
        return failure

    def _file(self) -> File:
        if self._backing is None:
            raise StorageFaultError(f"{self.path} is not open")
        return self._backing.file

    # Writing

    def put(self, id: ObjectId, entry: WakeEntry | None) -> None:
        if lent := self._lent():
            if not self._deferred:
                lent.when_ready(self._put_deferred)
            self._deferred[id] = entry
            return
        self._put_deferred()
        if (contents := self._unstored.take(id)) is not None and entry is not None:
            self._write_contents([(id, contents)])
        with contextlib.suppress(ActorHostError):
            if self.get(id) == entry:  # So that an object that only reads makes the index write nothing.
                return
        self._write(id, entry)

    def _put_deferred(self) -> None:
        if self._deferred:
            deferred, self._deferred = self._deferred, {}
            for id, entry in deferred.items():
                self.put(id, entry)

    async def put_durably(self, id: ObjectId, entry: WakeEntry | None) -> None:
        await self._ready()
        self.put(id, entry)
        await self._file().sync()

    async def sync(self) -> None:
        """Wait until all changes so far are durable. An index that is down is tried again now."""
        await self._ready()
        await self._file().sync()

    def add(self, id: ObjectId, when_durable: Output) -> None:
        """List an object, unless it has an entry already."""
        if lent := self._lent():
            lent.when_ready(lambda: self.add(id, when_durable))
            return
        self._put_deferred()
        try:
            if self.get(id) is None:
                self._write(id, WakeEntry())
        except ActorHostError as error:
            when_durable(_not_written(error))
        else:
            self.when_durable(when_durable)

    def when_durable(self, output: Output) -> None:
        if lent := self._lent():
            lent.when_ready(lambda: self.when_durable(output))
            return
        self._put_deferred()
        try:
            file = self._file()
            file.check()
        except ActorHostError as error:
            output(_not_written(error))
        else:
            file.gate.hold(lambda failure: output(failure and _not_written(failure)))

    def add_without_sync(self, id: ObjectId) -> None:
        """For the simulator, which is about to crash the host."""
        file = self._file()
        file.connection()  # So that it is not lent.
        self.add(id, lambda _: None)
        if file.dirty and self._backing is not None:
            self._backing.commit_without_sync()

    def _write(self, id: ObjectId, entry: WakeEntry | None) -> None:
        def saved(failure: Exception | None) -> None:
            if failure is None and self._unsaved.get(id, ...) is entry:
                del self._unsaved[id]

        self._unsaved[id] = entry
        try:
            connection = self._file().begin()
            if entry is None:
                table.delete_entry(connection, id)
                catalog_tables.write_contents(connection, id, nothing())
            else:
                table.write_entries(connection, [(id, entry)])
            self._file().gate.hold(saved)
        except ActorHostError:
            pass
        except (sqlite3.Error, OverflowError) as error:
            self._fail(error)
        if entry is not None and entry.wake is not None and self._listener is not None:
            self._listener.wake_moved(entry.wake)

    # As the catalog

    def change(self, id: ObjectId, contents: Contents) -> None:
        self._unstored.add(id, contents)
        if self._unstored.count >= UNSTORED_ROWS and not (self._lent() or self._deferred):
            self._write_contents(self._unstored.take_all())

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        return await self._search(lambda each: catalog_tables.read_labelled(each, namespace, labels, after, limit))

    async def runs(self, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        return await self._search(lambda each: catalog_tables.read_runs(each, wanted, after, limit))

    async def has_contents(self, id: ObjectId) -> bool:
        await self._ready()
        return self._read(lambda connection: catalog_tables.has_contents(connection, id))

    async def _search(self, reader: Callable[[sqlite3.Connection], T]) -> T:
        await self._ready()
        self._write_contents(self._unstored.take_all())
        return self._read(reader)

    def _write_contents(self, changes: Collection[tuple[ObjectId, Contents]]) -> None:
        def saved(failure: Exception | None) -> None:
            for _ in changes if failure is None else ():
                unsaved.popleft()

        if changes:
            (unsaved := self._unsaved_contents).extend(changes)
            try:
                connection = self._file().begin()
                for id, contents in changes:
                    catalog_tables.write_contents(connection, id, contents)
                self._file().gate.hold(saved)
            except ActorHostError:
                pass
            except (sqlite3.Error, OverflowError) as error:
                self._fail(error)

    # As the file's owner

    busy = False

    def may_commit(self) -> bool:
        return True

    def file_failed(self, error: Exception) -> None:
        if isinstance(error, CorruptFileError):
            self._lose_objects(error)
        self._unreported = error
        self._wakeup.notify()

    def probe(self, point: str) -> None:
        if self._probe is not None:
            self._probe(f"index:{point}", None)


def _not_written(failure: Exception) -> StorageFaultError:
    return StorageFaultError(f"the wake index could not be written: {failure}")
