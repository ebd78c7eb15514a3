"""A `Store` that shares no code with the local one. Its commits go to a dict, and its files are only a cache."""

import contextlib
import sqlite3
from pathlib import Path

import attrs
import trio

from actorhost import StorageFaultError
from actorhost.core.wakeup import Wakeup
from actorhost.storage.metadata import identity_of, read_metadata
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.object_format import create_blank
from actorhost.store.api import Opened
from actorhost.store.entries import WakeEntry


@attrs.define
class Truth:
    """What outlives a host."""

    images: dict = attrs.field(factory=dict)
    entries: dict = attrs.field(factory=dict)
    failing: bool = False


class MemoryBacking:
    def __init__(self, store, id, owner):
        self._store, self.id = store, id
        self.path = store.cache / f"{id.hex}.sqlite"
        self.db = sqlite3.connect(self.path, isolation_level=None)
        self.db.executescript("PRAGMA synchronous=OFF; PRAGMA journal_mode=MEMORY")
        with contextlib.closing(sqlite3.connect(":memory:", isolation_level=None)) as source:
            source.deserialize(store.truth.images[id]) if self.exists else create_blank(source, identity_of(id))
            source.backup(self.db)
        self.file = ObjectFile(self, owner, read_metadata(self.db, self.path))
        self.file.attach(self.db, full=True)

    @property
    def exists(self):
        return self.id in self._store.truth.images

    def connection(self, *, full):
        return self.db

    def is_ready(self):
        return True

    def when_ready(self, then):
        then()

    def commit_soon(self):
        self._store.dirty[self] = None
        self._store.wakeup.notify()

    def check_owned(self):
        pass

    def lease_has_lapsed(self):
        return False

    def release_connection(self):
        pass


class MemoryStore:
    capacity = 1000

    def __init__(self, truth, cache):
        self.truth, self.cache = truth, cache
        self.index = self.catalog = self
        self.commits = 0
        self.dirty, self.wakeup = {}, Wakeup()
        self._open, self._unsaved, self._waiting = {}, {}, []
        self._abandoned = False

    @contextlib.asynccontextmanager
    async def running(self, listener):
        self._listener = listener
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._ship)
            entries = self.truth.entries.items()
            listener.acquired(
                [(id, entry) for id, entry in entries if entry.awake or entry.held],
                {id.namespace: id for id, entry in entries if entry.wake is not None},
            )
            listener.wake_moved(0)
            yield
            await self._all_shipped()
            nursery.cancel_scope.cancel()

    async def _ship(self):
        """Like a group that goes over a network: all the turns and entries that have gathered, in one step."""
        while True:
            await (trio.lowlevel.checkpoint() if self.dirty or self._waiting or self._unsaved else self.wakeup.wait())
            dirty, self.dirty = self.dirty, {}
            turns = [self._end_turn(each) for each in dirty if each.file.dirty and each.file.owner.may_commit()]
            entries, waiting, self._waiting = dict(self._unsaved), self._waiting, []
            await trio.sleep(0.001)
            failure = StorageFaultError("the store is down") if self.truth.failing or self._abandoned else None
            if failure is None:
                self.truth.images |= {backing.id: image for backing, image in turns if image}
                self.truth.entries = {id: entry for id, entry in (self.truth.entries | entries).items() if entry}
            if failure is None or self._abandoned:
                self._unsaved = {id: entry for id, entry in self._unsaved.items() if entries.get(id, ...) is not entry}
            for backing, _ in turns:
                backing.file.fail(failure) if failure else backing.file.turn_is_durable()
            for output in waiting:
                output(failure)

    def _end_turn(self, backing):
        blank = not backing.exists and backing.file.is_blank(backing.db)
        if slow_work := backing.file.end_turn():
            slow_work(backing.db)
        backing.db.execute("COMMIT")
        self.commits += not blank
        return backing, None if blank else backing.db.serialize()

    async def _all_shipped(self):
        shipped = trio.Event()
        self.when_durable(lambda _: shipped.set())
        await shipped.wait()

    def change(self, id, contents):
        """It has no catalog, which tests/host/test_catalog.py holds the real stores to."""

    # The index

    def put(self, id, entry):
        self._unsaved[id] = entry
        self.wakeup.notify()
        if entry is not None and entry.wake is not None:
            self._listener.wake_moved(entry.wake)

    def when_durable(self, output):
        self._waiting.append(output)
        self.wakeup.notify()

    async def soonest(self, namespaces, limit):
        entries = (self.truth.entries | self._unsaved).items()
        due = [(id, entry) for id, entry in entries if entry and entry.wake is not None and id.namespace in namespaces]
        return sorted(due, key=lambda listing: listing[1].wake)[:limit]

    # Objects

    async def open(self, id, owner, *, expect_write):
        await self._all_shipped()
        backing = self._open[id] = MemoryBacking(self, id, owner)
        return Opened(id, backing.file, self.truth.entries.get(id, WakeEntry()), follows_storage_fault=False)

    async def close(self, opened, *, compact_up_to):
        await self._all_shipped()
        while opened.file.dirty or not opened.file.gate.is_open:
            await self._all_shipped()
        backing = self._open.pop(opened.id)
        backing.db.close()
        backing.path.unlink()

    async def remove(self, id):
        self.truth.images.pop(id, None)
        self.put(id, None)
        await self._all_shipped()

    async def replace(self, id, snapshot):
        self.put(id, WakeEntry(wake=0))
        await self._all_shipped()
        self.truth.images[id] = Path(snapshot).read_bytes()

    async def exists(self, id):
        await self._all_shipped()
        return id in self.truth.images

    async def page(self, namespace, after):
        ids = sorted((id for id in self.truth.images if id.namespace == namespace and id.hex > after), key=str)[:2]
        return ids, ids[-1].hex if ids else None

    def check_replacement(self, id, snapshot, *, overwrite):
        assert overwrite or id not in self.truth.images

    async def check_writable(self):
        pass

    def has_other_code(self, namespace):
        return False

    def abandon(self, reason):
        self._abandoned = True
        for backing in list(self._open.values()):
            backing.file.fail(reason)
