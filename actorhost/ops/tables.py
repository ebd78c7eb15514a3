"""The tables of Lifecycle, the capabilities and the outbox, in an object that is read from outside its host."""

from __future__ import annotations

import sqlite3
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any, TypeVar, cast

import attrs

from actorhost.capabilities.streams import log
from actorhost.capabilities.tasks.tables import schema
from actorhost.capabilities.tasks.tables.runs import RunReader
from actorhost.capabilities.tasks.tables.steps import Steps
from actorhost.core.errors import NewerFormatError
from actorhost.core.ids import ObjectId
from actorhost.host.messaging import receipts, tombstone
from actorhost.host.messaging import table as outbox
from actorhost.host.messaging.table import PART as OUTBOX
from actorhost.host.messaging.table import OutboxTable
from actorhost.lifecycle import jobs
from actorhost.ops.source import ObjectSource, place_of
from actorhost.storage.metadata import Metadata
from actorhost.storage.migrations import Migrations
from actorhost.storage.tables import Tables

if TYPE_CHECKING:
    from actorhost.storage.object_file import ObjectFile

T = TypeVar("T")

_PARTS: dict[str, Migrations] = {
    "tasks": schema.MIGRATIONS,
    "lifecycle": jobs.MIGRATIONS,
    "streams": log.MIGRATIONS,
    OUTBOX: outbox.MIGRATIONS,
    receipts.PART: receipts.MIGRATIONS,
}


@attrs.frozen
class _ReadOnlyTables:
    """Stands in for `Tables`, so that the modules that own the tables can read them over a plain connection."""

    connection: sqlite3.Connection
    exist: bool
    as_if_migrated: str

    def _cached(self) -> dict[Any, Any]:
        return {}

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.connection.execute(f"{self.as_if_migrated} {sql}", parameters).fetchall() if self.exist else []


@attrs.frozen
class OpenObject:
    """One state of an object, for as long as its connection is open."""

    source: ObjectSource
    id: ObjectId
    connection: sqlite3.Connection
    metadata: Metadata

    def check_versions(self, parts: Iterable[str] = _PARTS) -> None:
        """Raise `NewerFormatError` if a later version has migrated the tables of any of these."""
        for part in parts:
            if (version := self.metadata.get(f"schema:{part}", 0)) > len(_PARTS[part]):
                raise NewerFormatError(place_of(self.source, self.id), part, version, len(_PARTS[part]))

    def tables(self, part: str) -> Tables:
        """The tables of one part, such as "tasks". If the object has none yet, they read as empty."""
        self.check_versions([part])
        version = self.metadata.get(f"schema:{part}", 0)
        as_if_migrated = schema.AS_IF_MIGRATED.get(version, "") if part == "tasks" else ""
        return cast(Tables, _ReadOnlyTables(self.connection, version > 0, as_if_migrated))

    @property
    def runs(self) -> RunReader:
        return RunReader(self.tables("tasks"))

    @property
    def steps(self) -> Steps:
        return Steps(self.tables("tasks"))

    @property
    def outbox(self) -> OutboxTable:
        return OutboxTable(self.tables(OUTBOX))

    def is_tombstone(self) -> bool:
        """Whether it has been deleted, and is kept only until its messages are delivered."""
        file = SimpleNamespace(metadata=self.metadata, read=_ReadOnlyTables(self.connection, True, "").read)
        return tombstone.is_tombstone(cast("ObjectFile", file))


def read_object(source: ObjectSource, id: ObjectId, reader: Callable[[OpenObject], T]) -> T:
    """`ObjectSource.read`, for a reader that takes an `OpenObject`."""
    return source.read(id, lambda connection, metadata: reader(OpenObject(source, id, connection, metadata)))
