"""The `Store` on a data directory."""

from __future__ import annotations

import contextlib
import functools
import os
import stat
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from pathlib import Path

import trio

from actorhost.core.errors import (
    ActorHostError,
    CorruptFileError,
    HostLockedError,
    InvalidInputError,
    StorageFaultError,
)
from actorhost.core.ids import ObjectId
from actorhost.core.world import World
from actorhost.storage.errors import translating_errors
from actorhost.storage.file import FileOwner
from actorhost.storage.kv import first_values
from actorhost.storage.metadata import identity_of
from actorhost.storage.object_format import OBJECT_FORMAT
from actorhost.store.api import Opened, Snapshot, StoreListener
from actorhost.store.classes import ClassOutline
from actorhost.store.entries import WakeEntry
from actorhost.store.files import sharing
from actorhost.store.files.copies import COPIED_BYTES, CopyReader, read_copy
from actorhost.store.files.disk import Disk
from actorhost.store.files.identity import Identity, exists, identity
from actorhost.store.files.layout import namespace_folders, object_path
from actorhost.store.files.opening import (
    SMALLEST_PAGE_BYTES,
    closed_on_error,
    inspect_if_current,
    inspect_object,
    open_database,
    open_read_only,
    peek,
)
from actorhost.store.files.pool import Place, Pool
from actorhost.store.files.reading import has_wal
from actorhost.store.local.classes import check_classes, register
from actorhost.store.local.committer import Committer
from actorhost.store.local.index import LocalIndex
from actorhost.store.local.object_backing import Found, Mode, ObjectBacking
from actorhost.store.local.scratch import write_scratch

ONE_HOST = (
    "To use it from several processes, such as a web server's workers, pass shared=True to open_host. "
    "To only call its objects, use connect."
)
PAGE_IDS = 500


@contextlib.contextmanager
def locked(directory: Path, disk: Disk) -> Iterator[None]:
    """Create a data directory if need be, and keep other hosts out of it. The lock dies with the process."""
    with contextlib.ExitStack() as stack:
        try:
            disk.make_directory(directory.resolve())
            stack.enter_context(disk.locking(directory))
        except BlockingIOError:
            raise HostLockedError(f"another host has {directory.resolve()} open. {ONE_HOST}") from None
        except OSError as error:
            raise InvalidInputError(f"{directory} cannot be a data directory: {error}") from error
        yield


def _is_as_we_make_them(status: os.stat_result) -> bool:
    """Otherwise a new file in its place would lose its owner, its permissions or its links."""
    return (status.st_mode, status.st_uid, status.st_nlink) == (stat.S_IFREG | 0o600, os.geteuid(), 1)


class LocalStore:
    """Keeps each object in a SQLite file of its own, in a directory that one host owns by `flock`.

    It runs three tasks: the `Committer`, the `Pool` of connections, and the one that keeps the `LocalIndex` open.
    """

    def __init__(
        self, directory: Path, classes: Mapping[str, ClassOutline], retired: Collection[str], disk: Disk, world: World
    ) -> None:
        """`directory` is absolute, and may still have the links in it that the user gave."""
        self._given = directory
        self.directory = directory.resolve()
        self._classes = classes
        self._retired = retired
        self._disk = disk
        self._committer = Committer(disk)
        self._pool = Pool()
        self._lock = contextlib.ExitStack()
        self._abandoned = False
        self._open: dict[ObjectId, ObjectBacking] = {}
        self._faulted: set[ObjectId] = set()
        self.index = self.catalog = LocalIndex(disk, self.directory, self._committer.ask, world.probe)
        self.capacity = self._pool.capacity

    @property
    def commits(self) -> int:
        return self._committer.commits

    def has_other_code(self, namespace: str) -> bool:
        return False

    async def check_writable(self) -> None:
        await self.index.sync()
        with translating_errors(self.directory):
            await self._disk.run(lambda: write_scratch(self._disk, self.directory))

    def path(self, id: ObjectId) -> Path:
        return object_path(self.directory, id)

    # Owning the directory

    @contextlib.asynccontextmanager
    async def running(self, listener: StoreListener) -> AsyncIterator[None]:
        try:
            if not self._abandoned:
                self._lock.enter_context(locked(self._given, self._disk))
                register(self._disk, self.directory, self._classes, self._retired)
                with translating_errors(self.directory):
                    for folder in namespace_folders(self.directory):
                        self._disk.recover_folder(folder)
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._committer.run)
                nursery.start_soon(self._pool.run)
                nursery.start_soon(self.index.run, listener)
                with contextlib.closing(CopyReader()) as self._reader:
                    yield
                await self.index.close()
                nursery.cancel_scope.cancel()
        finally:
            if not self._abandoned:
                self._lock.close()

    def abandon(self, reason: Exception) -> None:
        if not self._abandoned:
            self._abandoned = True
            for backing in list(self._open.values()):
                backing.file.fail(reason)
            self.index.abandon(reason)
            # A thread that is stuck may yet write, so no other host can have the directory until it has finished.
            self._disk.abandon(self._lock.close)

    # Objects

    async def open(self, id: ObjectId, owner: FileOwner, *, expect_write: bool) -> Opened:
        entry = await self.index.durable_entry(id)
        path, place = self.path(id), Place()
        try:
            if not self._pool.try_take(place):
                placed = trio.Event()
                self._pool.wait_in_line(place, placed.set)
                await placed.wait()
            with translating_errors(path):
                found = await self._find(id, path, place, expect_write, entry is not None)
                try:
                    if found.exists and entry is None:  # Someone has put the file there by hand.
                        await self.index.put_durably(id, entry := WakeEntry(wake=0))
                    backing = self._open[id] = ObjectBacking(
                        self._disk,
                        path,
                        found,
                        owner,
                        pool=self._pool,
                        reader=self._reader,
                        place=place,
                        ask_for_commit=self._committer.ask,
                        list_in_index=functools.partial(self.index.add, id),
                    )
                except BaseException:
                    if found.connection is not None:
                        found.connection.close()
                    raise
        except BaseException:
            self._pool.leave(place)
            raise
        return Opened(id, backing.file, entry or WakeEntry(), id in self._faulted)

    async def _find(self, id: ObjectId, path: Path, place: Place, expect_write: bool, listed: bool) -> Found:
        disk, faulted = self._disk, id in self._faulted
        try:
            status = os.stat(path)
        except FileNotFoundError:
            disk.check_lock()
            if listed:  # A host has died as it made the file.
                disk.remove_draft(path)
            return Found(identity_of(id))
        main, name = (status.st_dev, status.st_ino), str(path)
        if SMALLEST_PAGE_BYTES <= status.st_size <= COPIED_BYTES and not (faulted or exists(f"{name}-wal")):
            disk.check_lock()
            copy = await disk.run_reading(lambda: read_copy(name))
            if (found := self._find_in_copy(path, main, copy, expect_write)) is not None:
                return found
        slow, keep = expect_write or faulted or has_wal(path), self._pool.take_descriptors(place)

        def connect() -> Found:
            if faulted:
                disk.recover_folder(path.parent)  # That may be the sync that failed.
            opened = None if slow else open_read_only(disk, path, status.st_size)
            mode = Mode.READ_ONLY if opened else Mode.FULL
            connection, metadata = opened or open_database(
                disk, path, OBJECT_FORMAT, inspect_object, after_failed_sync=faulted
            )
            if keep:
                return Found(metadata, (main, None if opened else identity(f"{path}-wal")), mode, connection)
            connection.close()
            return Found(metadata, (main, None))

        return await (disk.run(connect) if slow else disk.run_reading(connect))

    def _find_in_copy(self, path: Path, main: Identity, copy: bytearray, expect_write: bool) -> Found | None:
        """None if it has to be migrated."""
        if not (expect_write and sharing.CAN_TELL and _is_as_we_make_them(os.lstat(path))):
            reader = self._reader.show(copy)
            metadata = inspect_if_current(reader, path)
            return None if metadata is None else Found(metadata, (main, None), copy=copy, values=first_values(reader))
        with closed_on_error(self._disk.connect_in_memory(path, lambda blank: blank.deserialize(copy))) as connection:
            if (metadata := inspect_if_current(connection, path)) is not None:
                return Found(metadata, (main, None), Mode.MEMORY, connection)
        connection.close()
        return None

    async def close(self, opened: Opened, *, compact_up_to: float) -> None:
        await self._open[opened.id].close(compact_up_to=compact_up_to)
        del self._open[opened.id]
        if isinstance(opened.file.failure, StorageFaultError):
            self._faulted.add(opened.id)
        else:
            self._faulted.discard(opened.id)

    async def remove(self, id: ObjectId) -> None:
        path = self.path(id)
        with contextlib.suppress(ActorHostError):  # Deleting is one way to mend a full disk.
            if await self.index.has_contents(id):  # They must not outlast the file, should a crash come next.
                await self.index.put_durably(id, WakeEntry(wake=0))
        with translating_errors(path):
            await self._disk.run(lambda: self._disk.remove(path))
        self._faulted.discard(id)
        self.index.put(id, None)
        with contextlib.suppress(ActorHostError):  # An entry without a file does no harm.
            await self.index.put_durably(id, None)

    def check_replacement(self, id: ObjectId, snapshot: Snapshot, *, overwrite: bool) -> None:
        if not overwrite and exists(self.path(id)):
            raise InvalidInputError(f"{id!r} is there already")
        with peek(self.directory / snapshot) as (_, metadata):
            if metadata["id"] != id.hex:
                raise InvalidInputError(f"{snapshot} is not a copy of {id!r}")

    def check_classes(self) -> None:
        """Raise what `running` would over a renamed class. This needs no lock, and changes nothing."""
        check_classes(self.directory, self._classes, self._retired)

    async def replace(self, id: ObjectId, snapshot: Snapshot) -> None:
        # The index comes first, and says to look at the object at once, which is right for either state.
        await self.index.put_durably(id, WakeEntry(wake=0))
        path = self.path(id)
        with translating_errors(path):
            await self._disk.run(lambda: self._install(self.directory / snapshot, path))
        self._faulted.discard(id)

    def _install(self, file: Path, path: Path) -> None:
        # The old WAL has to go before the new file comes, so its commits must first be in the old file.
        if exists(path) and has_wal(path):
            with (
                contextlib.suppress(CorruptFileError),  # Then there is no state to keep.
                translating_errors(path),
                contextlib.closing(self._disk.connect(path)) as connection,
            ):
                if connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise StorageFaultError(f"{path} cannot be replaced while another process is reading it")
        self._disk.install(file, path)

    async def exists(self, id: ObjectId) -> bool:
        if (backing := self._open.get(id)) is not None:  # The answer follows the calls that were made before it.
            await backing.file.settled()
        await trio.lowlevel.checkpoint()
        with translating_errors(path := self.path(id)):
            self._disk.check_lock()
            return exists(path)

    async def page(self, namespace: str, after: str) -> tuple[list[ObjectId], str | None]:
        page = await self.index.page(namespace, after, PAGE_IDS)
        ids = await self._disk.run(lambda: [id for id in page if self.path(id).exists()])
        return ids, page[-1].hex if len(page) == PAGE_IDS else None

    def commit_without_sync(self, id: ObjectId) -> bool:
        """For the simulator, just before a crash: commit an object's open turn as a quicker disk would have."""
        backing = self._open[id]
        if not (backing.file.owner.may_commit() and backing.file.dirty):
            return False
        if not backing.exists:
            self.index.add_without_sync(id)
        backing.commit_without_sync()
        return True
