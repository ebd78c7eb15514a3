"""Copies objects through SQLite's backup API, so that each copy is one state of its object."""

from __future__ import annotations

import contextlib
import shutil
import sqlite3
import tempfile
from collections.abc import Callable
from pathlib import Path

from actorhost.core.errors import ActorHostError, InvalidInputError
from actorhost.host.ids import ObjectId
from actorhost.host.store import file_ids, object_path
from actorhost.ops.directory import Directory
from actorhost.storage.disk import Disk, exists
from actorhost.storage.format import blaming


def copy_object(source: Directory, id: ObjectId, target: Path, disk: Disk) -> None:
    """Make `target` a durable copy, with no WAL."""

    def copy(connection: sqlite3.Connection, _: object) -> None:
        target.unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(target)) as destination:
            destination.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
            connection.backup(destination)

    source.read(id, copy)
    with blaming(target), target.open("rb+") as file:
        disk.flush(file.fileno())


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
    made = not destination.exists()
    with blaming(destination):
        disk.make_directory(destination)
        draft = Path(tempfile.mkdtemp(prefix="unfinished-", dir=destination))
    try:
        ids, copied, problems = file_ids(source.path), 0, []
        disk.make_directory(draft / "objects")
        for done, id in enumerate(ids, 1):
            target = object_path(draft, id)
            disk.make_directory(target.parent)
            try:
                copy_object(source, id, target, disk)
                copied += 1
            except ActorHostError as error:
                target.unlink(missing_ok=True)
                if exists(source.file(id)):  # Otherwise it was deleted meanwhile.
                    problems.append(str(error))
            progress(done, len(ids))
        for folder in (draft / "objects").iterdir():
            disk.sync_directory(folder)
        (draft / "objects").rename(destination / "objects")
        made = False
    finally:
        shutil.rmtree(destination if made else draft, ignore_errors=True)
    disk.sync_directory(destination)
    return copied, problems
