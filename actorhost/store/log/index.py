"""The `WakeIndex` of one node of a cluster."""

from __future__ import annotations

import functools
from collections import OrderedDict
from collections.abc import Callable, Collection

import attrs

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.core.times import SECOND
from actorhost.core.world import World
from actorhost.storage.gate import Output
from actorhost.store.api import StoreListener
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.log.catalog import LogCatalog
from actorhost.store.log.database import Database, Holding
from actorhost.store.log.shipper import Shipper
from actorhost.store.log.unconfirmed import Unconfirmed

REMEMBERED_ENTRIES = 4096


class LogIndex:
    """Sends changed entries with the node's groups, and asks the database which are due next."""

    listener: StoreListener
    """Set when the store begins to run."""

    def __init__(
        self,
        database: Database,
        catalog: LogCatalog,
        unconfirmed: Unconfirmed,
        world: World,
        shipper: Callable[[], Shipper],
        holding_of: Callable[[ObjectId], Holding | None],
    ) -> None:
        """`holding_of` gives None for an object that is not this node's."""
        self._database = database
        self._catalog = catalog
        self._unconfirmed = unconfirmed
        self._world = world
        self._shipper = shipper
        self._holding_of = holding_of
        self._entries: OrderedDict[ObjectId, WakeEntry | None] = OrderedDict()
        self._put_during_query: set[ObjectId] | None = None

    def put(self, id: ObjectId, entry: WakeEntry | None) -> None:
        if self._holding_of(id) is None:
            self._catalog.forget_one(id)
            return
        if entry is None or entry.in_doubt:
            self._catalog.try_to_send(id, None)
        elif not self._catalog.try_to_send(id, functools.partial(self.put, id, entry)):
            entry = attrs.evolve(entry, wake=None, awake=True)  # It stays checked out until the catalog has it all.
        if self._put_during_query is not None:
            self._put_during_query.add(id)
        if id not in self._entries or self._entries[id] != entry:
            self.remember(id, entry)
            shipper = self._shipper()
            shipper.group.entries[id] = entry
            self._unconfirmed.add(id, shipper)
        if entry is not None and entry.wake is not None:
            self.listener.wake_moved(entry.wake)

    def when_durable(self, output: Output) -> None:
        self._shipper().when_shipped(output)

    async def soonest(self, namespaces: Collection[str], limit: int) -> list[Listing]:
        changed: set[ObjectId] = set()
        self._put_during_query = changed
        try:
            if self._unconfirmed.in_flight:
                await self._shipper().shipped()
            found = await self._database.soonest(self._shipper().node, namespaces, limit)
        except ActorHostError:
            self.listener.wake_moved(self._world.clock.now() + SECOND // 2)
            raise
        finally:
            self._put_during_query = None
        ours = [each for each in found if self._holding_of(each[0]) is Holding.SERVING]
        if changed.intersection(id for id, _ in found):
            self.listener.wake_moved(0)
        elif len(ours) < len(found):  # Those of a shard that is on its way in or out may hide others.
            self.listener.wake_moved(self._world.clock.now() + SECOND // 10)
        return [each for each in ours if each[0] not in changed]

    def remember(self, id: ObjectId, entry: WakeEntry | None) -> None:
        """Note what the database has for an object, or soon will, so that the same entry is not written again."""
        self._entries[id] = entry
        self._entries.move_to_end(id)
        if len(self._entries) > REMEMBERED_ENTRIES:
            self._entries.popitem(last=False)

    def forget_all(self) -> None:
        self._entries.clear()
