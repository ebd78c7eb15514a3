"""What outlasts one opening of a simulated cluster: its database, and how the simulator reads that."""

from __future__ import annotations

import contextlib
import itertools
import sqlite3
import sys
from collections.abc import Coroutine, Iterator
from typing import Any, TypeVar

from actorhost.core.errors import ActorHostError, CorruptFileError
from actorhost.core.ids import ObjectId
from actorhost.ops.check import problems
from actorhost.ops.local.directory import Directory
from actorhost.storage.metadata import Metadata, holds_work, next_stored_wake, read_metadata
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.disk import load_bytes
from actorhost.store.files.layout import object_path
from actorhost.store.log.database import ANY_STATE, Database, View
from actorhost.store.log.transfer import NoThreads, Transfer
from actorhost.testing.cluster.database import MemoryDatabase
from actorhost.testing.cluster.pace import ProtocolClock
from actorhost.testing.deployment import Stage

T = TypeVar("T")


def at_once(operation: Coroutine[Any, Any, T]) -> T:
    """The result of an operation of the database, which never waits."""
    with contextlib.closing(operation):
        try:
            operation.send(None)
        except StopIteration as done:
            result: T = done.value
            return result
    raise AssertionError("the simulated database has waited")


class Site:
    def __init__(self, stage: Stage) -> None:
        self.database: Database = MemoryDatabase(stage.world.clock.now)
        self.node_numbers = itertools.count(1)
        self._transfer = Transfer(self.database, ProtocolClock(), NoThreads())
        self._export = stage.directory / "export"

    def view(self) -> View:
        return at_once(self.database.poll(0))[1] or View()

    def listings(self, namespace: str) -> list[Listing]:
        return at_once(self.database.page(namespace, "", sys.maxsize))

    def entry(self, id: ObjectId) -> WakeEntry | None:
        return at_once(self.database.load([(id, ANY_STATE)]))[0].entry

    @contextlib.contextmanager
    def peek(self, id: ObjectId) -> Iterator[tuple[sqlite3.Connection, Metadata]]:
        """The object, as a node that took it over would rebuild it."""
        [stored], path = at_once(self.database.load([(id, None)])), object_path(self._export, id)
        if stored.stamp is None:
            raise CorruptFileError(path, "it is not there")
        content, _ = at_once(self._transfer.download(stored, path, in_memory=sys.maxsize))
        assert content is not None
        with contextlib.closing(sqlite3.connect(":memory:")) as connection:
            load_bytes(content, connection)
            yield connection, read_metadata(connection, path)

    def problems(self) -> Iterator[str]:
        """What `actorhost check` would say of each object's file, and any wake that its entry would miss."""
        found = [each for namespace in at_once(self.database.classes()) for each in self.listings(namespace)]
        for id, entry in found:
            try:
                (path := object_path(self._export, id)).parent.mkdir(parents=True, exist_ok=True)
                with self.peek(id) as (connection, metadata):
                    path.write_bytes(connection.serialize())
                    wake = next_stored_wake(metadata)
            except ActorHostError as error:
                yield f"{id!r} cannot be rebuilt: {error}"
                continue
            if not entry.covers(None if wake is None else max(wake, entry.resume)):
                yield f"{id!r} has a wake that its entry does not cover"
            if holds_work(metadata) and not (entry.held or entry.awake or entry.wake is not None):
                yield f"{id!r} holds work that its entry does not mention"
        if found:
            yield from problems(Directory(self._export))
