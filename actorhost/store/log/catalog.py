"""The `Catalog` of one node of a cluster."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterable, Sequence

import trio

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId
from actorhost.core.reply import Reply
from actorhost.core.wakeup import Wakeup
from actorhost.storage.contents import Contents
from actorhost.store.catalog import CatalogedRun, Place, RunFilter, Unstored
from actorhost.store.log.database import Database
from actorhost.store.log.shipper import Shipper
from actorhost.store.log.transfer import Transfer

LAG_SECONDS = 0.5
"""Changes gather for this long, so that a short run is one row to write."""


class LogCatalog:
    def __init__(self, database: Database, transfer: Transfer, shipper: Callable[[], Shipper]) -> None:
        self.unstored = Unstored()
        self._database = database
        self._transfer = transfer
        self._shipper = shipper
        self._changed = Wakeup()

    def change(self, id: ObjectId, contents: Contents) -> None:
        self.unstored.add(id, contents)
        self._changed.notify()

    async def run(self) -> None:
        while True:
            while not self.unstored:
                await self._changed.wait()
            await trio.sleep(LAG_SECONDS)
            self._send(self.unstored.take_all())

    def send_those_of(self, id: ObjectId) -> None:
        if (contents := self.unstored.take(id)) is not None:
            self._send([(id, contents)])

    def _send(self, changes: Iterable[tuple[ObjectId, Contents]]) -> None:
        shipper = self._shipper()
        for id, contents in changes:
            shipper.group.contents.setdefault(id, Contents()).update(contents)
            shipper.send_soon()

    async def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[ObjectId]:
        await self._catch_up()
        return await self._transfer.patiently(self._database.labelled, namespace, labels, after, limit)

    async def runs(self, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        await self._catch_up()
        return await self._transfer.patiently(self._database.runs, wanted, after, limit)

    async def _catch_up(self) -> None:
        self._send(self.unstored.take_all())
        self._shipper().when_shipped((shipped := Reply()).release)
        with contextlib.suppress(ActorHostError):  # It may lag.
            await shipped.wait()
