"""A data directory, seen from outside its host. Nothing here writes to it."""

from __future__ import annotations

import contextlib
import errno
import json
import os
import socket
import sqlite3
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from actorhost.core.checks import suggest
from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError
from actorhost.core.ids import ObjectId, named_id, parse_id
from actorhost.core.versions import check_sqlite
from actorhost.remote.unix import find_sockets
from actorhost.storage.errors import translating_errors
from actorhost.storage.metadata import Metadata
from actorhost.store.api import Listing, WakeEntry
from actorhost.store.files.disk import exists
from actorhost.store.files.layout import INDEX_FILE, LOCK_FILE, OBJECTS_FOLDER, object_path
from actorhost.store.files.opening import check_size, peek
from actorhost.store.files.reading import read_only
from actorhost.store.local import index_table as index
from actorhost.store.local.index import survey
from actorhost.store.local.index_table import INDEX_FORMAT

T = TypeVar("T")


class Directory:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        check_sqlite()
        self.path = Path(path).expanduser().resolve()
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
            return self.index_path.is_file() and self.read_index(lambda connection: True)
        return False

    def is_stopped(self) -> bool:
        """Whether there is surely no host. One that was killed has left a socket that nobody listens on."""
        if len(stamp(self.index_path)) < 2:
            return True
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.setblocking(False)
            for address in find_sockets(self.path, (self.path / LOCK_FILE).stat().st_uid)[:1]:
                return probe.connect_ex(str(address)) == errno.ECONNREFUSED
        return False

    def namespaces(self) -> dict[str, int]:
        """How many objects each has."""
        with self._unless_index_is_lost():
            return self.read_index(index.count_entries)
        return dict(Counter(id.namespace for id, _ in self._survey()))

    def listings(self, namespace: str | None = None, after: str = "", limit: int = -1) -> list[Listing]:
        """In the order of their namespaces and ids. `after` is the digits of an id."""
        with self._unless_index_is_lost():
            return self.read_index(lambda connection: index.read_entries(connection, namespace, after, limit))
        found = [each for each in self._survey() if namespace in (None, each[0].namespace) and each[0].hex > after]
        return found if limit < 0 else found[:limit]

    def entry(self, id: ObjectId) -> WakeEntry | None:
        return self.read_index(lambda connection: index.read_entry(connection, id))

    def soonest(self, limit: int) -> list[Listing]:
        """The objects that the index will look at next. Those that are awake keep their own time."""
        with self._unless_index_is_lost():
            return self.read_index(lambda connection: index.read_soonest(connection, limit))
        return sorted(
            (each for each in self._survey() if each[1].wake is not None), key=lambda each: each[1].wake or 0
        )[:limit]

    def namespace(self, written: str) -> str:
        known = sorted(folder.name for folder in (self.path / OBJECTS_FOLDER).glob("*") if folder.is_dir())
        alike = [name for name in known if name == written] or [
            n for n in known if n.lower() == written.strip().lower()
        ]
        if len(alike) != 1:
            raise InvalidInputError(f"{self.path} has no namespace {written!r}. {suggest(written, known)}")
        return alike[0]

    def find(self, namespace: str, name_or_id: str) -> ObjectId:
        """An object that has a file, by its name or by the digits of its id."""
        id = named_id(self.namespace(namespace), name_or_id)
        if not exists(self.file(id)):
            with contextlib.suppress(InvalidInputError):
                id = parse_id(id.namespace, name_or_id)
        if not exists(self.file(id)):
            raise InvalidInputError(f"there is no {id.namespace} named {name_or_id!r}. `actorhost ls` lists them.")
        return id

    def file(self, id: ObjectId) -> Path:
        return object_path(self.path, id)

    def size(self, id: ObjectId) -> int:
        return sum(size for size, _ in stamp(self.file(id)))

    def sizes(self, namespace: str) -> dict[str, int]:
        """The `size` of each object that has a file, by the digits of its id. One pass over the folder finds them."""
        sizes: Counter[str] = Counter()
        with contextlib.suppress(FileNotFoundError), os.scandir(self.path / OBJECTS_FOLDER / namespace) as files:
            for file in files:
                digits, _, kind = file.name.partition(".")
                if kind in ("sqlite", "sqlite-wal"):
                    with contextlib.suppress(FileNotFoundError):
                        sizes[digits] += file.stat().st_size
        return sizes

    def was_deleted(self, id: ObjectId, error: ActorHostError) -> bool:
        """Whether that is why `read` raised `error`. The object may have been made again since."""
        return isinstance(error.__cause__, FileNotFoundError) or not self.file(id).exists()

    def read(self, id: ObjectId, reader: Callable[[sqlite3.Connection, Metadata], T]) -> T:
        """What `reader` makes of one state of an object's file."""
        file = self.file(id)

        def once(lock: bool) -> T:
            with peek(file, lock=lock) as (connection, metadata):
                try:
                    return reader(connection, metadata)
                except json.JSONDecodeError as error:
                    raise CorruptFileError(file, f"a stored value is not JSON: {error}") from error

        return _read_consistently(file, once)

    def read_index(self, reader: Callable[[sqlite3.Connection], T]) -> T:
        def once(lock: bool) -> T:
            with translating_errors(self.index_path):
                check_size(self.index_path)
                with read_only(self.index_path, lock=lock) as connection:
                    INDEX_FORMAT.version(connection, self.index_path)
                    return reader(connection)

        return _read_consistently(self.index_path, once)

    @contextlib.contextmanager
    def _unless_index_is_lost(self) -> Iterator[None]:
        """The files can tell all that a missing or damaged index would."""
        try:
            yield
        except ActorHostError as error:
            if self.index_path.exists() and not isinstance(error, CorruptFileError):
                raise

    def _survey(self) -> list[Listing]:
        """A backup has no index."""
        if self._surveyed is None:
            self._surveyed = list(survey(self.path))
        return self._surveyed


def stamp(path: Path) -> tuple[tuple[int, int], ...]:
    """The size and the time of a database and of its WAL, which change whenever it does."""
    stamps = []
    for part in (path, f"{path}-wal"):
        with contextlib.suppress(FileNotFoundError):
            status = os.stat(part)
            stamps.append((status.st_size, status.st_mtime_ns))
    return tuple(stamps)


def _read_consistently(path: Path, read: Callable[[bool], T]) -> T:
    """A file without a WAL is read without locks, so that it is left without one. If it changed, read it with them."""
    before = stamp(path)
    try:
        result = read(False)
    except Exception:
        if stamp(path) == before:
            raise
    else:
        if stamp(path)[:1] == before[:1]:  # A commit to the WAL alone cannot tear what was read.
            return result
    return read(True)
