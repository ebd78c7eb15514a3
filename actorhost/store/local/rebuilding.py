"""Derives a directory's index and its catalog from the objects' files. Every function here blocks."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from actorhost.core.errors import ActorHostError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.storage.contents import Contents, nothing, read_contents
from actorhost.storage.errors import translating_errors
from actorhost.storage.metadata import stored_wake
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.layout import INDEX_FILE, file_ids, object_path
from actorhost.store.files.opening import peek
from actorhost.store.files.reading import has_wal
from actorhost.store.local import catalog_tables, index_table

if TYPE_CHECKING:
    from actorhost.store.files.disk import Disk


def survey(directory: Path) -> Iterator[Listing]:
    """What the index should say, going by the files. Where that is in doubt, the object is to be looked at."""
    return (listing for listing, _ in _read_files(directory, with_contents=False))


def _read_files(directory: Path, *, with_contents: bool) -> Iterator[tuple[Listing, Contents]]:
    for id in file_ids(directory):
        path, entry, contents = object_path(directory, id), WakeEntry(wake=0), nothing()
        with contextlib.suppress(ActorHostError), peek(path) as (connection, metadata):
            id = ObjectId(id.namespace, id.hex, name_from_column(metadata.get("name")))
            contents = read_contents(connection.execute, metadata) if with_contents else contents
            entry = entry if has_wal(path) else WakeEntry(wake=stored_wake(metadata, incarnation=None))
        yield (id, entry), contents


def rebuild(disk: Disk, directory: Path) -> None:
    """Make the index anew."""

    def fill(connection: sqlite3.Connection) -> None:
        index_table.INDEX_FORMAT.create(connection)
        connection.execute("BEGIN")
        for listing, contents in _read_files(directory, with_contents=True):
            index_table.write_entries(connection, [listing])
            catalog_tables.write_contents(connection, listing[0], contents)
        catalog_tables.mark_filled(connection)
        connection.execute("COMMIT")

    path = directory / INDEX_FILE
    with translating_errors(path):
        disk.remove(path)
        with contextlib.closing(disk.connect_in_memory(path, fill)) as connection:
            disk.save(path, connection.serialize())
        disk.sync_directory(directory)


def fill_catalog(disk: Disk, path: Path, connection: sqlite3.Connection) -> None:
    """For an index that is older than the catalog. Its entries are kept, since they have backoffs and held work."""
    if not catalog_tables.is_filled(connection):
        connection.execute("BEGIN IMMEDIATE")
        for (id, entry), contents in _read_files(path.parent, with_contents=True):
            catalog_tables.write_contents(connection, id, contents)
            if entry.in_doubt or index_table.read_entry(connection, id) is None:
                index_table.look_at_once(connection, id)
        catalog_tables.mark_filled(connection)
        disk.commit(path, connection)
        disk.sync(path)
