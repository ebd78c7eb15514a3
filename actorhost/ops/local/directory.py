"""A data directory, seen from outside its host. Nothing here writes to it."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import sqlite3
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import NoReturn, TypeAlias, TypeVar

from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.times import Instant
from actorhost.core.versions import check_sqlite
from actorhost.ops import integrity
from actorhost.ops.source import Reader, Version, WakePlace, translating_json_errors
from actorhost.remote.addresses import find_sockets
from actorhost.storage.contents import Contents
from actorhost.storage.errors import translating_errors
from actorhost.store.catalog import CatalogedRun, Place, RunFilter
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.identity import exists
from actorhost.store.files.layout import CLASSES_FILE, INDEX_FILE, LOCK_FILE, OBJECTS_FOLDER, file_ids, object_path
from actorhost.store.files.opening import check_size, peek
from actorhost.store.files.reading import read_only
from actorhost.store.local import catalog_tables as catalog
from actorhost.store.local import index_table as index
from actorhost.store.local.classes import read_classes
from actorhost.store.local.index_table import INDEX_FORMAT
from actorhost.store.local.rebuilding import survey

T = TypeVar("T")

FRESH_NANOSECONDS = 50_000_000
"""A file this new could change again within one tick of the file system's clock, and keep its stamp."""

_Stamp: TypeAlias = tuple[tuple[int, int], ...]


class Directory:
    """The `ObjectSource` of a directory."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_sqlite()
        self.path = Path(path).expanduser().resolve()
        self.location, self.title = str(self.path), self.path.name
        self.index_path = self.path / INDEX_FILE
        if not self._is_ours():
            what = "holds no actorhost data" if self.path.is_dir() else "is not a directory"
            raise InvalidInputError(f"{self.path} {what}. Give the directory that the program passes to open_host.")
        self._surveyed: list[Listing] | None = None

    def _is_ours(self) -> bool:
        """Other programs too have a folder named objects, or an index.sqlite, which a rebuild would replace."""
        objects = self.path / OBJECTS_FOLDER
        if (self.path / LOCK_FILE).is_file():
            return True
        if objects.is_dir() and (not any(objects.iterdir()) or any(objects.glob(f"*/{'[0-9a-f]' * 64}.sqlite"))):
            return True
        with contextlib.suppress(ActorHostError):
            return self.index_path.is_file() and self._read_index(lambda connection: True)
        return False

    def is_stopped(self) -> bool:
        """A running host keeps a WAL beside the index. So does a killed one, but nobody listens on its socket."""
        if len(_stamp(self.index_path)) < 2:
            return True
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            for address in find_sockets(self.path, (self.path / LOCK_FILE).stat().st_uid)[:1]:
                return probe.connect_ex(str(address)) == errno.ECONNREFUSED
        return False

    def object_counts(self) -> dict[str, int]:
        with self._unless_index_is_lost():
            return self._read_index(index.count_entries)
        return dict(Counter(id.namespace for id, _ in self._survey()))

    def listings(self, namespace: str | None = None, after: str = "", limit: int = -1) -> list[Listing]:
        with self._unless_index_is_lost():
            return self._read_index(lambda connection: index.read_entries(connection, namespace, after, limit))
        found = [each for each in self._survey() if namespace in (None, each[0].namespace) and each[0].hex > after]
        return found if limit < 0 else found[:limit]

    def entry(self, id: ObjectId) -> WakeEntry | None:
        with self._unless_index_is_lost():
            return self._read_index(lambda connection: index.read_entry(connection, id))
        return next((entry for each, entry in self._survey() if each == id), None)

    def named(self, namespace: str, text: str, after: str, limit: int) -> list[Listing]:
        with self._unless_index_is_lost():
            return self._read_index(lambda connection: index.read_named(connection, namespace, text, after, limit))
        return self.listings(namespace, after, limit)

    def named_wakes(self, namespace: str, text: str, after: WakePlace, limit: int) -> list[Listing]:
        with self._unless_index_is_lost():
            return self._read_index(
                lambda connection: index.read_named_wakes(connection, namespace, text, after, limit)
            )
        due = {(entry.wake, id.hex): (id, entry) for id, entry in self.listings(namespace) if entry.wake is not None}
        return [due[place] for place in sorted(due) if place > after][:limit]

    def in_doubt(self) -> list[Listing]:
        with self._unless_index_is_lost():
            return self._read_index(index.read_in_doubt)
        return [each for each in self._survey() if each[1].in_doubt]

    def entries(self) -> dict[ObjectId, WakeEntry] | None:
        if not self.index_path.exists():
            return None
        return dict(self._read_index(lambda connection: index.read_entries(connection, None, "", -1)))

    def index_damage(self) -> list[str]:
        return self._read_index(integrity.damage)

    def uncataloged(self) -> list[Listing]:
        """A host keeps the changes of the objects that it has checked out in its memory."""
        listings = self._read_catalog(index.read_in_doubt)
        return self.listings() if listings is None else listings

    def labelled(self, namespace: str, labels: Sequence[str], after: str, limit: int) -> list[Listing]:
        def read(connection: sqlite3.Connection) -> list[Listing]:
            ids = catalog.read_labelled(connection, namespace, labels, after, limit)
            return [(id, entry) for id in ids if (entry := index.read_entry(connection, id))]

        return self._read_catalog(read) or []

    def cataloged_runs(self, namespace: str | None, wanted: RunFilter, after: Place, limit: int) -> list[CatalogedRun]:
        return self._read_catalog(lambda each: catalog.read_runs(each, wanted, after, limit, namespace)) or []

    def run_ids(self, start: str, limit: int) -> list[str]:
        return self._read_catalog(lambda each: catalog.read_run_ids(each, start, limit)) or []

    def cataloged(self, id: ObjectId) -> Contents | None:
        return self._read_catalog(lambda each: catalog.read_contents(each, id))

    def _read_catalog(self, reader: Callable[[sqlite3.Connection], T]) -> T | None:
        with self._unless_index_is_lost():
            return self._read_index(lambda connection: reader(connection) if catalog.is_filled(connection) else None)
        return None

    def classes(self) -> dict[str, list[str]]:
        with contextlib.suppress(OSError):
            return read_classes(self.path / CLASSES_FILE)
        return {}

    def known_namespaces(self) -> list[str]:
        return sorted(folder.name for folder in (self.path / OBJECTS_FOLDER).glob("*") if folder.is_dir())

    def ids(self) -> list[ObjectId]:
        return file_ids(self.path)

    def has(self, id: ObjectId) -> bool:
        return exists(self.file(id))

    def file(self, id: ObjectId) -> Path:
        return object_path(self.path, id)

    def sizes(self, ids: Sequence[ObjectId]) -> dict[ObjectId, int]:
        return {id: sum(size for size, _ in parts) for id, parts in self._stamps(ids)}

    def versions(self, ids: Sequence[ObjectId]) -> dict[ObjectId, Version]:
        return {
            id: Version(parts, all(abs(time.time_ns() - changed) >= FRESH_NANOSECONDS for _, changed in parts))
            for id, parts in self._stamps(ids)
        }

    def _stamps(self, ids: Sequence[ObjectId]) -> Iterator[tuple[ObjectId, _Stamp]]:
        folder = f"{self.path}/{OBJECTS_FOLDER}"  # A `Path` for each would take longer than its `stat`.
        return ((id, parts) for id in ids if (parts := _stamp(f"{folder}/{id.namespace}/{id.hex}.sqlite")))

    def reading_ahead(self, ids: Iterable[ObjectId]) -> Iterator[ObjectId]:
        return iter(ids)

    def find_at(self, namespace: str, name_or_id: str, when: Instant) -> NoReturn:
        raise InvalidInputError(
            f"{self.path} is a directory, which keeps no past states. --at is for a cluster's postgresql:// URL. "
            "Leave it out to restore from a backup."
        )

    def was_deleted(self, id: ObjectId, error: ActorHostError) -> bool:
        return isinstance(error.__cause__, FileNotFoundError) or not self.file(id).exists()

    def read(self, id: ObjectId, reader: Reader[T]) -> T:
        file = self.file(id)

        def once(lock: bool) -> T:
            with peek(file, lock=lock) as (connection, metadata), translating_json_errors(file):
                return reader(connection, metadata)

        return _read_consistently(file, once)

    def _read_index(self, reader: Callable[[sqlite3.Connection], T]) -> T:
        def once(lock: bool) -> T:
            with translating_errors(self.index_path), self._open_index(lock) as connection:
                return reader(connection)

        return _read_consistently(self.index_path, once)

    @contextlib.contextmanager
    def _open_index(self, lock: bool) -> Iterator[sqlite3.Connection]:
        check_size(self.index_path)
        with read_only(self.index_path, lock=lock) as connection:
            INDEX_FORMAT.version(connection, self.index_path)
            yield connection

    @contextlib.contextmanager
    def _unless_index_is_lost(self) -> Iterator[None]:
        """Suppress the error of a missing or damaged index, so that the caller goes on to ask the objects' files."""
        try:
            yield
        except ActorHostError as error:
            if self.index_path.exists() and not isinstance(error, CorruptFileError):
                raise

    def _survey(self) -> list[Listing]:
        """The listings according to the objects' files, for a directory that has no index, as a backup has none."""
        if self._surveyed is None:
            self._surveyed = list(survey(self.path))
        return self._surveyed


def _stamp(path: Path | str) -> _Stamp:
    """The size and the time of a database and of its WAL, which change whenever it does."""
    stamps = []
    for part in (path, f"{path}-wal"):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(part)
            stamps.append((status.st_size, status.st_mtime_ns))
    return tuple(stamps)


def _read_consistently(path: Path, read: Callable[[bool], T]) -> T:
    """A file without a WAL is read without locks, so that it is left without one. If it changed, read it with them."""
    before = _stamp(path)
    try:
        result = read(False)
    except Exception:
        if _stamp(path) == before:
            raise
    else:
        if _stamp(path)[:1] == before[:1]:  # A commit to the WAL alone cannot tear what was read.
            return result
    return read(True)
