"""The `Store` of one node of a cluster."""

from __future__ import annotations

import contextlib
import enum
import functools
import io
import sqlite3
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterable, Iterator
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
from actorhost.core.reply import Reply
from actorhost.core.times import SECOND
from actorhost.core.wakeup import Wakeup
from actorhost.core.world import World
from actorhost.storage.errors import translating_errors
from actorhost.storage.file import FileOwner
from actorhost.storage.gate import Output
from actorhost.storage.metadata import Metadata, identity_of, metadata_of
from actorhost.storage.object_file import OBJECT_FORMAT
from actorhost.storage.space import Space
from actorhost.store.api import Listing, Opened, Snapshot, StoreListener, WakeEntry
from actorhost.store.files.pool import open_files_allowed
from actorhost.store.log import records
from actorhost.store.log.backing import LogBacking, Workshop
from actorhost.store.log.cache import Cache, Kept, discard
from actorhost.store.log.catalog import LogCatalog
from actorhost.store.log.database import ANY_STATE, Database, Record, Shard, Stamp, Stored, shard_of
from actorhost.store.log.images import FileImage, MemoryImage
from actorhost.store.log.shipper import Pace, Shipper
from actorhost.store.log.transfer import Backlog, Staged, Threads, Transfer

LOADS_AT_ONCE = 64
PAGE_IDS = 500
CLOSING_SNAPSHOT_COMMITS = 100
"""A small object that leaves memory with this many commits since its last snapshot gets another."""
REMEMBERED_ENTRIES = 4096


class Holding(enum.Enum):
    """What a node does with a shard that it owns."""

    SERVING = enum.auto()
    DRAINING = enum.auto()
    """No due work begins, and only objects may call."""
    CLOSING = enum.auto()
    """Its objects are being closed, and nobody may call."""


class LogStore:
    """Keeps the objects of the shards in `shards`, and is their `WakeIndex` too.

    `attend` is run beside it, and decides which those are. It gives the store a `Shipper` for each membership.
    """

    _listener: StoreListener
    _workshop: Workshop

    def __init__(
        self,
        database: Database,
        slots: int,
        shipper: Shipper,
        cache: Cache,
        pace: Pace,
        threads: Threads,
        world: World,
        attend: Callable[[StoreListener], Awaitable[None]],
        has_other_code: Callable[[str], bool],
    ) -> None:
        self.shards: dict[Shard, Holding] = {}
        self.shipper = shipper
        self.capacity = open_files_allowed()
        self._has_other_code = has_other_code
        self.transfer = Transfer(database, pace, threads)
        self.catalog = LogCatalog(database, self.transfer, lambda: self.shipper)
        self._database = database
        self._slots = slots
        self._cache = cache
        self._threads = threads
        self._world = world
        self._attend = attend
        self._open: dict[ObjectId, LogBacking] = {}
        self._faulted: set[ObjectId] = set()
        self._entries: OrderedDict[ObjectId, WakeEntry | None] = OrderedDict()
        """The latest of some objects, so that one that has not changed is not written again."""
        self._unshipped: dict[ObjectId, object] = {}
        """The objects whose entries or last records are on their way, each with a token of its latest."""
        self._put_during_look: set[ObjectId] | None = None
        self._loads: list[tuple[ObjectId, Stamp | None, Reply]] = []
        self._load_wanted = Wakeup()
        self._abandoned: Exception | None = None
        self._waits: set[trio.CancelScope] = set()

    @property
    def index(self) -> LogStore:
        return self

    @property
    def commits(self) -> int:
        return self._workshop.commits

    def has_other_code(self, namespace: str) -> bool:
        return self._has_other_code(namespace)

    async def check_writable(self) -> None:
        await self.shipped()

    def shard_of(self, id: ObjectId) -> Shard:
        return shard_of(id, self._slots)

    @contextlib.asynccontextmanager
    async def running(self, listener: StoreListener) -> AsyncIterator[None]:
        self._listener = listener
        async with trio.open_nursery() as nursery:
            self._workshop = Workshop(self.transfer, self._threads, self._world.random, nursery, self.capacity)
            nursery.start_soon(self._keep_loading)
            nursery.start_soon(self.catalog.run)
            nursery.start_soon(self._attend, listener)
            listener.acquired([], {})
            yield
            with contextlib.suppress(ActorHostError):  # The entries are early, and so do no harm.
                await self.shipped()
            self.shards.clear()
            nursery.cancel_scope.cancel()

    def abandon(self, reason: Exception) -> None:
        self._abandoned = reason
        self.lose_all(reason)

    # For whoever attends it

    async def shipped(self) -> None:
        """Wait until all that has been added to the group so far is durable."""
        reply = Reply()
        self.shipper.when_shipped(reply.release)
        await reply.wait()

    def forget(self, shards: Iterable[Shard]) -> None:
        """These shards are another node's from now on. None of their objects is open."""
        for shard in shards:
            self.shards.pop(shard, None)
        self._entries.clear()
        self.catalog.forget(lambda id: self.shard_of(id) not in self.shards)
        self._faulted = {id for id in self._faulted if self.shard_of(id) in self.shards}

    def lose_all(self, reason: Exception) -> None:
        """The membership has ended, so nothing that is open may be used any more."""
        self.shipper.end(reason)
        self.forget(list(self.shards))
        self._unshipped.clear()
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

    # As the index

    def put(self, id: ObjectId, entry: WakeEntry | None) -> None:
        if self.shard_of(id) not in self.shards:
            self.catalog.forget_one(id)
            return
        if entry is None or entry.in_doubt:
            self.catalog.send_those_of(id, None)
        elif not self.catalog.send_those_of(id, functools.partial(self.put, id, entry)):
            entry = attrs.evolve(entry, wake=None, awake=True)  # It stays checked out until then.
        if self._put_during_look is not None:
            self._put_during_look.add(id)
        if id not in self._entries or self._entries[id] != entry:
            self._remember(id, entry)
            self.shipper.group.entries[id] = entry
            self._note_unshipped(id)
        if entry is not None and entry.wake is not None:
            self._listener.wake_moved(entry.wake)

    def _note_unshipped(self, id: ObjectId) -> None:
        """Until the group is durable, the database is behind on this object, and is not asked about it."""
        self._unshipped[id] = token = object()
        self.shipper.when_shipped(functools.partial(self._note_shipped, id, token))

    def _note_shipped(self, id: ObjectId, token: object, failure: Exception | None) -> None:
        if self._unshipped.get(id) is token:
            del self._unshipped[id]
            if failure is not None and self.shipper.ended is None:
                self._faulted.add(id)

    def _remember(self, id: ObjectId, entry: WakeEntry | None) -> None:
        self._entries[id] = entry
        self._entries.move_to_end(id)
        if len(self._entries) > REMEMBERED_ENTRIES:
            self._entries.popitem(last=False)

    def when_durable(self, output: Output) -> None:
        self.shipper.when_shipped(output)

    async def soonest(self, namespaces: Collection[str], limit: int) -> list[Listing]:
        changed: set[ObjectId] = set()
        self._put_during_look = changed
        try:
            if self._unshipped:
                await self.shipped()
            found = await self._database.soonest(self.shipper.node, namespaces, limit)
        except ActorHostError:
            self._listener.wake_moved(self._world.clock.now() + SECOND // 2)
            raise
        finally:
            self._put_during_look = None
        ours = [each for each in found if self.shards.get(self.shard_of(each[0])) is Holding.SERVING]
        if changed.intersection(id for id, _ in found):
            self._listener.wake_moved(0)
        elif len(ours) < len(found):  # Those of a shard that is on its way in or out may hide others.
            self._listener.wake_moved(self._world.clock.now() + SECOND // 10)
        return [each for each in ours if each[0] not in changed]

    # Objects

    async def open(self, id: ObjectId, owner: FileOwner, *, expect_write: bool) -> Opened:
        kept = self._cache.take(id)
        path = self._cache.new_path(id) if kept is None else kept.path
        try:
            with self._while_ours(id), translating_errors(path):
                await self.catalog.finish_sending(id)  # Its last check-in must not land in this activation.
                stored = await self._load(id, None if kept is None else kept.stamp)
                image, backlog = await self._image_of(id, stored, path, kept)
                metadata = identity_of(id) if stored.stamp is None else _inspect(id, image, path)
        except BaseException:
            discard(path)
            raise
        self._remember(id, stored.entry)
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
            workshop=self._workshop,
        )
        return Opened(id, backing.file, stored.entry or WakeEntry(), id in self._faulted)

    async def _image_of(
        self, id: ObjectId, stored: Stored, path: Path, kept: Kept | None
    ) -> tuple[MemoryImage | FileImage, Backlog]:
        if kept is not None:
            if kept.stamp == stored.stamp:
                return FileImage(path), kept.backlog
            discard(path)
        content, backlog = (b"", Backlog()) if stored.stamp is None else await self.transfer.download(stored, path)
        return FileImage(path) if content is None else MemoryImage(content, identity_of(id)), backlog

    async def _load(self, id: ObjectId, have: Stamp | None) -> Stored:
        if id in self._unshipped or id in self._faulted:
            await self.shipped()
        self._loads.append((id, have, reply := Reply()))
        self._load_wanted.notify()
        stored: Stored = await reply.wait()
        return stored

    async def _keep_loading(self) -> None:
        """Objects that wake together are read in one query."""
        while True:
            await (trio.lowlevel.checkpoint() if self._loads else self._load_wanted.wait())
            batch, self._loads = self._loads[:LOADS_AT_ONCE], self._loads[LOADS_AT_ONCE:]
            try:
                found = await self.transfer.patiently(self._database.load, [(id, have) for id, have, _ in batch])
            except ActorHostError as error:
                batch, self._loads = batch + self._loads, []
                for _, _, reply in batch:
                    reply.release(error)
            else:
                for (_, _, reply), stored in zip(batch, found, strict=True):
                    reply.value = stored
                    reply.release(None)

    async def close(self, opened: Opened, *, compact_up_to: float) -> None:
        id, file = opened.id, opened.file
        backing = self._open[id]
        is_staying = compact_up_to > 0 and self.shards.get(self.shard_of(id)) is Holding.SERVING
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
            with contextlib.suppress(ActorHostError, OSError):  # It is no worse than it was.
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
            self._note_unshipped(id)
        if isinstance(file.failure, StorageFaultError):
            self._faulted.add(id)
        elif compacted is None:
            self._faulted.discard(id)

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
        """Make a file the object's state, as a commit that a snapshot stands for."""
        with self._while_ours(id), open(file, "rb") as content:
            record = Record(key or self._workshop.new_number(), last[0] + 1 if last else 1, is_snapshot=True)
            await self.transfer.upload(
                self.shipper.node, self._workshop.new_number(), record, records.snapshot(content)
            )
            if last is None:
                self.shipper.group.created.append((id, record.key))
            self.shipper.add(Record(record.key, record.seq))
            self.shipper.add(record)
            await self._shipped_for(id)

    async def _shipped_for(self, id: ObjectId) -> None:
        """If this fails, the change may yet be stored, and the object must not be read until that is settled."""
        self._faulted.add(id)
        await self.shipped()
        self._faulted.discard(id)

    async def remove(self, id: ObjectId) -> None:
        with self._while_ours(id):
            # A group has its removals first, and may be about to create this object.
            if id in self._unshipped or id in self._faulted:
                await self.shipped()
            self._cache.forget(id)
            self.shipper.group.removed.append(id)
            self.shipper.group.entries.pop(id, None)
            self.shipper.group.contents.pop(id, None)
            self.catalog.forget_one(id)
            self._remember(id, None)
            await self._shipped_for(id)

    def check_replacement(self, id: ObjectId, snapshot: Snapshot, *, overwrite: bool) -> None:
        """As far as can be told without the database. `replace` checks the rest, which is a copy in several pieces."""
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
                _inspect(id, MemoryImage(content.getvalue(), identity_of(id)), place)

    async def replace(self, id: ObjectId, snapshot: Snapshot) -> None:
        assert isinstance(snapshot, Staged)
        path, record = self._cache.new_path(id), attrs.evolve(snapshot.record, seq=1, is_snapshot=True)
        try:
            with self._while_ours(id), translating_errors(path):
                stored = await self._load(id, None)
                if stored.stamp is not None and not snapshot.overwrite:
                    raise InvalidInputError(f"{id!r} is there already")
                await self.transfer.download(Stored(None, 0, (1, 0), [record]), path, in_memory=0)
                _inspect(id, FileImage(path), path)
                self._cache.forget(id)
                self.put(id, WakeEntry(wake=0))  # Right for either state.
                await self._install(id, path, stored.key, stored.stamp)
        finally:
            discard(path)

    async def exists(self, id: ObjectId) -> bool:
        with self._while_ours(id):
            await self.shipped()  # The answer follows the calls that were made before it.
            return (await self._load(id, ANY_STATE)).stamp is not None

    async def page(self, namespace: str, after: str) -> tuple[list[ObjectId], str | None]:
        page = await self.transfer.patiently(self._database.page, namespace, after, PAGE_IDS)
        return [id for id, _ in page], page[-1][0].hex if len(page) == PAGE_IDS else None


def _inspect(id: ObjectId, image: MemoryImage | FileImage, path: Path | str) -> Metadata:
    connection = image.connect()
    try:
        OBJECT_FORMAT.version(connection, path)
        return metadata_of(id.hex, connection, path)
    finally:
        image.close(connection)
