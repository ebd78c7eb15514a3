"""Copies objects through SQLite's backup API, so that each copy is one state of its object."""

from __future__ import annotations

import contextlib
import functools
import sqlite3
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError, StorageFaultError
from actorhost.core.ids import ObjectId
from actorhost.ops.directory import Directory
from actorhost.ops.integrity import damaged_pages
from actorhost.storage.errors import translating_errors
from actorhost.storage.space import Space
from actorhost.store.files.disk import THREADS, Disk, draft_of, exists
from actorhost.store.files.layout import CLASSES_FILE, OBJECTS_FOLDER, file_ids, object_path
from actorhost.store.files.reading import read_only

DRAFT_PREFIX = "unfinished-"
BATCH = 256
"""How many copies are made before they are synced side by side."""

_WRITE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_CANTOPEN)


class CopyNotWrittenError(StorageFaultError):
    """The fault is with the destination, and not with the object that was being copied."""


def copy_object(source: Directory, id: ObjectId, target: Path) -> None:
    """Make `target` a sound copy, with no WAL, that only its user can read."""

    def copy(connection: sqlite3.Connection, _: object) -> None:
        with _writing(target):
            target.unlink(missing_ok=True)
            target.touch(0o600)
            with contextlib.closing(sqlite3.connect(target)) as destination:
                destination.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY")
                connection.backup(destination)
        # The backup API copies damaged pages as readily as sound ones, and free ones too.
        with read_only(target) as copied:
            if findings := damaged_pages(copied):
                raise CorruptFileError(source.file(id), findings[0])
            if Space.of(copied).worth_shrinking:
                _shrink(copied, target)

    source.read(id, copy)


def _shrink(connection: sqlite3.Connection, target: Path) -> None:
    draft = draft_of(target)
    with contextlib.suppress(OSError, sqlite3.OperationalError):  # Then the larger copy will do.
        draft.touch(0o600)
        connection.execute("VACUUM INTO ?", (str(draft),))
        draft.replace(target)
    draft.unlink(missing_ok=True)


def make_durable(disk: Disk, target: Path) -> None:
    with _writing(target), target.open("rb+") as file:
        disk.flush(file.fileno())


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", None) in _WRITE_FAULTS:
            raise CopyNotWrittenError(f"{target} could not be written: {error}") from error
        raise


@contextlib.contextmanager
def drafting(destination: Path, disk: Disk) -> Iterator[Path]:
    """A private folder in `destination`, for the length of a block. Folders made for it go too, if they stay empty."""
    missing = [folder for folder in (destination, *destination.parents) if not folder.exists()]
    try:
        with translating_errors(destination):
            disk.make_directory(destination)
            draft = tempfile.TemporaryDirectory(prefix=DRAFT_PREFIX, dir=destination, ignore_cleanup_errors=True)
        with draft:
            yield Path(draft.name)
    finally:
        for folder in missing:
            with contextlib.suppress(OSError):
                folder.rmdir()


def back_up(
    source: Directory, destination: Path, progress: Callable[[int, int], None] = lambda done, total: None
) -> tuple[int, list[str]]:
    """Copy every object. Gives how many were, and why each other was not.

    The destination appears whole or not at all. It has no index, which its first host builds from the files.
    """
    destination, disk = destination.expanduser().resolve(), Disk()
    if destination.is_relative_to(source.path):
        raise InvalidInputError(f"{destination} is inside the directory that is to be copied")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InvalidInputError(f"{destination} is there already. A backup goes to a new or empty directory.")
    with drafting(destination, disk) as draft, ThreadPoolExecutor(THREADS) as syncing:
        ids, copied, problems = file_ids(source.path), 0, []
        disk.make_directory(draft / OBJECTS_FOLDER)
        unsynced: list[Path] = []
        for done, id in enumerate(ids, 1):
            target = object_path(draft, id)
            disk.make_directory(target.parent)
            try:
                copy_object(source, id, target)
                unsynced.append(target)
            except CopyNotWrittenError:
                raise
            except ActorHostError as error:
                target.unlink(missing_ok=True)
                if exists(source.file(id)):  # Otherwise it was deleted meanwhile.
                    problems.append(str(error))
            if len(unsynced) == BATCH or done == len(ids):
                copied += len(list(syncing.map(functools.partial(make_durable, disk), unsynced)))
                unsynced.clear()
            progress(done, len(ids))
        for folder in (draft / OBJECTS_FOLDER).iterdir():
            disk.sync_directory(folder)
        (draft / OBJECTS_FOLDER).rename(destination / OBJECTS_FOLDER)
        with contextlib.suppress(OSError):  # The objects are whole without it, and a first host writes it again.
            disk.replace(draft / CLASSES_FILE, (source.path / CLASSES_FILE).read_bytes())
            (draft / CLASSES_FILE).rename(destination / CLASSES_FILE)
    disk.sync_directory(destination)
    return copied, problems
