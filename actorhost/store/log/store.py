"""The `Store` of one node of a cluster."""

from __future__ import annotations

import contextlib
import io
import sqlite3
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from pathlib import Path

import attrs
import trio

from actorhost.core.errors import (
    ActorHostError,
    CorruptFileError,
    InvalidInputError,
    ObjectResetError,
    StorageFaultError,
)
from actorhost.core.ids import ObjectId
from actorhost.core.world import World
from actorhost.storage.errors import translating_errors
from actorhost.storage.file import FileOwner
from actorhost.storage.metadata import Metadata, identity_of, metadata_of
from actorhost.storage.object_format import OBJECT_FORMAT
from actorhost.storage.space import Space
from actorhost.store.api import Opened, Snapshot, StoreListener
from actorhost.store.entries import WakeEntry
from actorhost.store.files.pool import open_files_allowed
from actorhost.store.log import records
from actorhost.store.log.backing import LogBacking, Resources
from actorhost.store.log.cache import Cache, Kept, discard
from actorhost.store.log.catalog import LogCatalog
from actorhost.store.log.database import ANY_STATE, Database, Holding, Record, Shard, Stamp, Stored, shard_of
from actorhost.store.log.images import FileImage, MemoryImage
from actorhost.store.log.index import LogIndex
from actorhost.store.log.shipper import Pace, Shipper
from actorhost.store.log.transfer import Backlog, Loader, Staged, Threads, Transfer
from actorhost.store.log.unconfirmed import Unconfirmed

PAGE_IDS = 500
CLOSING_SNAPSHOT_COMMITS = 100
"""A small object that leaves memory with this many commits since its last snapshot gets another."""


class LogStore:
    """Opens, closes and removes the objects of the shards in `shards`.

    `run_membership` runs for as long as the store does. It decides which shards those are, and replaces `shipper` each
    time that the node joins again.
    """

    _listener: StoreListener
    _resources: Resources

    def __init__(
        self,
        database: Database,
        slots: int,
        shipper: Shipper,
        cache: Cache,
        pace: Pace,
        threads: Threads,
        world: World,
        run_membership: Callable[[StoreListener], Awaitable[None]],
        has_other_code: Callable[[str], bool],
    ) -> None:
        self.shards: dict[Shard, Holding] = {}
        self.shipper = shipper
        self.capacity = open_files_allowed()
        self._transfer = Transfer(database, pace, threads)
        self._loader = Loader(database, self._transfer)
        self._unconfirmed = Unconfirmed()
        self.catalog = LogCatalog(database, self._transfer, lambda: self.shipper)
        self.index = LogIndex(database, self.catalog, self._unconfirmed, world, lambda: self.shipper, self._holding_of)
        self._database = database
        self._slots = slots
        self._cache = cache
        self._threads = threads
        self._world = world
        self._run_membership = run_membership
        self._has_other_code = has_other_code
        self._open: dict[ObjectId, LogBacking] = {}
        self._abandoned: Exception | None = None
        self._waits: set[trio.CancelScope] = set()

    @property
    def commits(self) -> int:
        return self._resources.commits

    def has_other_code(self, namespace: str) -> bool:
        return self._has_other_code(namespace)

    async def check_writable(self) -> None:
        await self.shipper.shipped()

    def shard_of(self, id: ObjectId) -> Shard:
        return shard_of(id, self._slots)

    def _holding_of(self, id: ObjectId) -> Holding | None:
        return self.shards.get(shard_of(id, self._slots))

    @contextlib.asynccontextmanager
    async def running(self, listener: StoreListener) -> AsyncIterator[None]:
        self._listener = self.index.listener = listener
        async with trio.open_nursery() as nursery:
            self._resources = Resources(self._transfer, self._threads, self._world.random, nursery, self.capacity)
            nursery.start_soon(self._loader.run)
            nursery.start_soon(self.catalog.run)
            nursery.start_soon(self._run_membership, listener)
            listener.acquired([], {})
            yield
            with contextlib.suppress(ActorHostError):  # An entry that is not updated is early, which is safe.
                await self.shipper.shipped()
            self.shards.clear()
            nursery.cancel_scope.cancel()

    def abandon(self, reason: Exception) -> None:
        self._abandoned = reason
        self.lose_all(reason)

    # For the membership

    def forget(self, shards: Iterable[Shard]) -> None:
        """These shards are another node's from now on. None of their objects is open."""
        for shard in shards:
            self.shards.pop(shard, None)
        self.index.forget_all()
        self.catalog.forget(lambda id: self.shard_of(id) not in self.shards)
        self._unconfirmed.faulted = {id for id in self._unconfirmed.faulted if self.shard_of(id) in self.shards}

    def lose_all(self, reason: Exception) -> None:
        """The membership has ended, so nothing that is open may be used any more."""
        self.shipper.end(reason)
        self.forget(list(self.shards))
        self._unconfirmed.in_flight.clear()
        if self._abandoned is None:
            self._listener.lost(lambda id: True, str(reason))
        for backing in list(self._open.values()):
            backing.fail(reason)
        for scope in self._waits:
            scope.cancel()

    @contextlib.contextmanager
    def _while_ours(self, id: ObjectId) -> Iterator[None]:
        """Raise if the object is not this node's, or ceases to be within the block."""
        if self.shard_of(id) in self.shards:
            with trio.CancelScope() as scope:
                self._waits.add(scope)
                try:
                    yield
                finally:
                    self._waits.remove(scope)
            if not scope.cancel_called:
                return
        raise self._abandoned or ObjectResetError(f"{id!r} has moved to another node")

    # Objects

    async def open(self, id: ObjectId, owner: FileOwner, *, expect_write: bool) -> Opened:
        kept = self._cache.take(id)
        path = self._cache.new_path(id) if kept is None else kept.path
        try:
            with self._while_ours(id), translating_errors(path):
                await self.catalog.finish_sending(id)  # Its last check-in must not land in this activation.
                stored = await self._load(id, None if kept is None else kept.stamp)
                image, backlog = await self._image_of(id, stored, path, kept)
                metadata = identity_of(id) if stored.stamp is None else _checked_metadata(id, image, path)
        except BaseException:
            discard(path)
            raise
        self.index.remember(id, stored.entry)
        backing = self._open[id] = LogBacking(
            id,
            path,
            image,
            metadata,
            owner,
            key=stored.key,
            stamp=stored.stamp,
            backlog=backlog,
            shipper=self.shipper,
            resources=self._resources,
        )
        return Opened(id, backing.file, stored.entry or WakeEntry(), id in self._unconfirmed.faulted)

    async def _image_of(
        self, id: ObjectId, stored: Stored, path: Path, kept: Kept | None
    ) -> tuple[MemoryImage | FileImage, Backlog]:
        if kept is not None:
            if kept.stamp == stored.stamp:
                return FileImage(path), kept.backlog
            discard(path)
        content, backlog = (b"", Backlog()) if stored.stamp is None else await self._transfer.download(stored, path)
        return FileImage(path) if content is None else MemoryImage(content, identity_of(id)), backlog

    async def _load(self, id: ObjectId, have: Stamp | None) -> Stored:
        if id in self._unconfirmed:
            await self.shipper.shipped()
        return await self._loader.load(id, have)

    async def close(self, opened: Opened, *, compact_up_to: float) -> None:
        id, file = opened.id, opened.file
        backing = self._open[id]
        is_staying = compact_up_to > 0 and self._holding_of(id) is Holding.SERVING
        connection = await backing.finish(with_snapshot=is_staying and compact_up_to == float("inf"))
        image, compacted, is_sound = backing.image, None, file.failure is None
        try:
            if connection is not None:
                try:
                    if is_staying and file.failure is None and file.may_have_freed:
                        compacted = await self._compact(id, connection, compact_up_to)
                finally:
                    image.close(connection)
        except (OSError, sqlite3.Error, StorageFaultError):
            is_sound = False
        if compacted is not None:
            with contextlib.suppress(ActorHostError, OSError):  # The object then keeps its free pages.
                await self._install(id, compacted, backing.key, backing.stamp)
            discard(compacted)
        elif is_sound and isinstance(image, MemoryImage) and backing.backlog.count >= CLOSING_SNAPSHOT_COMMITS:
            backing.snapshot_from_memory(image)
        if isinstance(image, FileImage):
            if is_sound and backing.stamp is not None and compacted is None:
                self._cache.keep(id, Kept(image.path, image.size, backing.stamp, backing.backlog))
            else:
                discard(image.path)
        del self._open[id]
        if backing.may_have_unshipped and self.shard_of(id) in self.shards:
            self._unconfirmed.add(id, self.shipper)
        if isinstance(file.failure, StorageFaultError):
            self._unconfirmed.faulted.add(id)
        elif compacted is None:
            self._unconfirmed.faulted.discard(id)

    async def _compact(self, id: ObjectId, connection: sqlite3.Connection, up_to: float) -> Path | None:
        """A copy without its free pages, if that is worth having. A plain VACUUM would renumber rows."""
        if not ((space := Space.of(connection)).worth_shrinking and space.used < up_to):
            return None
        copy = self._cache.new_path(id)
        try:
            await self._threads.run(lambda: connection.execute("VACUUM INTO ?", (str(copy),)))
        except sqlite3.OperationalError:  # The disk is full, say, or an index needs a function that is not there.
            discard(copy)
            return None
        return copy

    async def _install(self, id: ObjectId, file: Path, key: int | None, last: Stamp | None) -> None:
        """Make a file the object's state. It is logged as an empty commit, and a snapshot with the same number."""
        with self._while_ours(id), open(file, "rb") as content:
            record = Record(key or self._resources.new_number(), last[0] + 1 if last else 1, is_snapshot=True)
            await self._transfer.upload(
                self.shipper.node, self._resources.new_number(), record, records.snapshot(content)
            )
            if last is None:
                self.shipper.group.created.append((id, record.key))
            self.shipper.add(Record(record.key, record.seq))
            self.shipper.add(record)
            await self._shipped_for(id)

    async def _shipped_for(self, id: ObjectId) -> None:
        """Wait for a change to an object to be durable. It counts as faulted if that fails."""
        self._unconfirmed.faulted.add(id)
        await self.shipper.shipped()
        self._unconfirmed.faulted.discard(id)

    async def remove(self, id: ObjectId) -> None:
        with self._while_ours(id):
            # A group has its removals first, and may be about to create this object.
            if id in self._unconfirmed:
                await self.shipper.shipped()
            self._cache.forget(id)
            self.shipper.group.removed.append(id)
            self.shipper.group.entries.pop(id, None)
            self.shipper.group.contents.pop(id, None)
            self.catalog.forget_one(id)
            self.index.remember(id, None)
            await self._shipped_for(id)

    def check_replacement(self, id: ObjectId, snapshot: Snapshot, *, overwrite: bool) -> None:
        """Check what needs no query. `replace` checks the rest, such as a copy that was staged in several pieces."""
        assert isinstance(snapshot, Staged)
        if not overwrite and id in self._open and self._open[id].stamp is not None:
            raise InvalidInputError(f"{id!r} is there already")
        if not snapshot.record.blob:
            place = f"the copy of {id!r}"
            try:
                records.apply(snapshot.record.data, content := io.BytesIO())
            except records.DamagedRecordError as error:
                raise CorruptFileError(place, str(error)) from error
            with translating_errors(place):
                _checked_metadata(id, MemoryImage(content.getvalue(), identity_of(id)), place)

    async def replace(self, id: ObjectId, snapshot: Snapshot) -> None:
        assert isinstance(snapshot, Staged)
        path, record = self._cache.new_path(id), attrs.evolve(snapshot.record, seq=1, is_snapshot=True)
        try:
            with self._while_ours(id), translating_errors(path):
                stored = await self._load(id, None)
                if stored.stamp is not None and not snapshot.overwrite:
                    raise InvalidInputError(f"{id!r} is there already")
                await self._transfer.download(Stored(None, 0, (1, 0), [record]), path, in_memory=0)
                _checked_metadata(id, FileImage(path), path)
                self._cache.forget(id)
                self.index.put(id, WakeEntry(wake=0))  # Due at once, which is safe whichever state it ends up with.
                await self._install(id, path, stored.key, stored.stamp)
        finally:
            discard(path)

    async def exists(self, id: ObjectId) -> bool:
        with self._while_ours(id):
            if (backing := self._open.get(id)) is not None:  # The answer follows the calls that were made before it.
                await backing.file.settled()
            await self.shipper.shipped()
            return (await self._load(id, ANY_STATE)).stamp is not None

    async def page(self, namespace: str, after: str) -> tuple[list[ObjectId], str | None]:
        page = await self._transfer.with_retries(self._database.page, namespace, after, PAGE_IDS)
        return [id for id, _ in page], page[-1][0].hex if len(page) == PAGE_IDS else None


def _checked_metadata(id: ObjectId, image: MemoryImage | FileImage, path: Path | str) -> Metadata:
    """Read an image's metadata, or raise if it is another object's or has a format that is not known."""
    connection = image.connect()
    try:
        OBJECT_FORMAT.version(connection, path)
        return metadata_of(id.hex, connection, path)
    finally:
        image.close(connection)
