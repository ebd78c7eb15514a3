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
from actorhost.host.ids import ObjectId
from actorhost.host.store import OBJECTS_FOLDER, file_ids, object_path
from actorhost.ops.directory import Directory
from actorhost.storage.disk import THREADS, Disk, exists
from actorhost.storage.format import blaming
from actorhost.storage.reading import read_only

DRAFT_PREFIX = "unfinished-"
BATCH = 256
"""How many copies are made before they are synced side by side."""

_WRITE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_CANTOPEN)


class CopyNotWrittenError(StorageFaultError):
    """The fault is with the destination, and not with the object that was being copied."""


def copy_object(source: Directory, id: ObjectId, target: Path) -> None:
    """Make `target` a sound copy, with no WAL, that nobody can read who could not read the original."""

    def copy(connection: sqlite3.Connection, _: object) -> None:
        mode, group = _mode_of_copy(source, id), source.file(id).stat().st_gid
        with _writing(target):
            target.unlink(missing_ok=True)
            target.touch(mode)
            if target.stat().st_gid != group:
                target.chmod(target.stat().st_mode & 0o707)
            with contextlib.closing(sqlite3.connect(target)) as destination:
                destination.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
                connection.backup(destination)
        _check_pages(target, source.file(id))

    source.read(id, copy)


def make_durable(disk: Disk, target: Path) -> None:
    with _writing(target), target.open("rb+") as file:
        disk.flush(file.fileno())


def _mode_of_copy(source: Directory, id: ObjectId) -> int:
    """A file is as private as the folders above it make it. Its owner must write it, even if a backup is read-only."""
    file = source.file(id)
    mode = file.stat().st_mode & 0o066
    for folder in (file.parent, file.parent.parent, source.path):
        mode &= (folder.stat().st_mode & 0o011) * 0o7
    return 0o600 | mode


def _check_pages(copy: Path, original: Path) -> None:
    """The backup API copies damaged pages as readily as sound ones."""
    # An OperationalError is not damage: a table may depend on a function that only its object defines.
    with read_only(copy) as connection, contextlib.suppress(sqlite3.OperationalError):
        connection.execute("PRAGMA ignore_check_constraints=ON")
        if (finding := connection.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
            raise CorruptFileError(original, " ".join(finding.split()))


@contextlib.contextmanager
def _writing(target: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, OSError) or getattr(error, "sqlite_errorcode", None) in _WRITE_FAULTS:
            raise CopyNotWrittenError(f"{target} could not be written: {error}") from error
        raise


@contextlib.contextmanager
def drafting(source: Directory, destination: Path, disk: Disk) -> Iterator[Path]:
    """A private folder in `destination`, for the length of a block. Folders made for it go too, if they stay empty."""
    missing = [folder for folder in (destination, *destination.parents) if not folder.exists()]
    try:
        with blaming(destination):
            if missing:
                disk.make_directory(destination.parent)
                destination.mkdir(0o700 | source.path.stat().st_mode & 0o077, exist_ok=True)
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
    with drafting(source, destination, disk) as draft, ThreadPoolExecutor(THREADS) as syncing:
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
    disk.sync_directory(destination)
    return copied, problems
