"""The tables of Lifecycle and the capabilities, in a file that is read from outside its host."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Sequence
from types import SimpleNamespace
from typing import Any, cast

import attrs

from actorhost.capabilities.streams import log
from actorhost.capabilities.tasks.tables import schema
from actorhost.core.errors import NewerFormatError
from actorhost.core.ids import ObjectId
from actorhost.host.messaging import deletion, inbox
from actorhost.host.messaging import table as outbox
from actorhost.lifecycle import jobs
from actorhost.ops.source import ObjectSource, place_of
from actorhost.storage.metadata import Metadata
from actorhost.storage.migrations import Migrations
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables

_PARTS: dict[str, Migrations] = {
    "tasks": schema.MIGRATIONS,
    "lifecycle": jobs.MIGRATIONS,
    "streams": log.MIGRATIONS,
    outbox.PART: outbox.MIGRATIONS,
    inbox.PART: inbox.MIGRATIONS,
}


@attrs.frozen
class _Reading:
    """Stands in for `Tables`, so that the modules that own the tables can read a file that is not theirs to run."""

    connection: sqlite3.Connection
    exist: bool
    as_if_migrated: str

    def _cached(self) -> dict[Any, Any]:
        return {}

    def read(self, sql: str, parameters: Sequence[object] = ()) -> list[Any]:
        return self.connection.execute(f"{self.as_if_migrated} {sql}", parameters).fetchall() if self.exist else []


def check_versions(source: ObjectSource, id: ObjectId, metadata: Metadata, parts: Iterable[str] = _PARTS) -> None:
    for part in parts:
        if (version := metadata.get(f"schema:{part}", 0)) > len(_PARTS[part]):
            raise NewerFormatError(place_of(source, id), part, version, len(_PARTS[part]))


def tables_of(
    source: ObjectSource, id: ObjectId, connection: sqlite3.Connection, metadata: Metadata, part: str
) -> Tables:
    check_versions(source, id, metadata, [part])
    version = metadata.get(f"schema:{part}", 0)
    as_if_migrated = schema.AS_IF_MIGRATED.get(version, "") if part == "tasks" else ""
    return cast(Tables, _Reading(connection, version > 0, as_if_migrated))


def outbox_of(
    source: ObjectSource, id: ObjectId, connection: sqlite3.Connection, metadata: Metadata
) -> outbox.OutboxTable:
    return outbox.OutboxTable(tables_of(source, id, connection, metadata, outbox.PART))


def is_tombstone(connection: sqlite3.Connection, metadata: Metadata) -> bool:
    """Whether it has been deleted, and is kept only until its messages are delivered."""
    file = SimpleNamespace(metadata=metadata, read=_Reading(connection, True, "").read)
    return deletion.is_tombstone(cast(ObjectFile, file))
