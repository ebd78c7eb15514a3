"""Fills a new directory with copies of objects."""

from __future__ import annotations

import contextlib
import functools
import itertools
import json
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.ops.copies import copy_each, make_durable
from actorhost.ops.site import Progress
from actorhost.ops.source import ObjectSource
from actorhost.storage.errors import translating_errors
from actorhost.store.files.disk import THREADS, Disk
from actorhost.store.files.layout import CLASSES_FILE, OBJECTS_FOLDER, object_path

DRAFT_PREFIX = "unfinished-"
BATCH = 256
"""How many copies are made before they are synced side by side."""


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


def back_up(source: ObjectSource, destination: Path, progress: Progress) -> tuple[int, list[str]]:
    """Copy every object. Gives how many were, and why each other was not.

    The destination appears whole or not at all. It has no index, which its first host builds from the files.
    """

    def target_of(id: ObjectId) -> Path:
        disk.make_directory((target := object_path(draft, id)).parent)
        return target

    disk, copied, classes = Disk(), 0, source.classes()
    problems: list[str] = []
    if destination.is_relative_to(source.location):
        raise InvalidInputError(f"{destination} is inside the directory that is to be copied")
    if destination.exists() and (not destination.is_dir() or any(destination.iterdir())):
        raise InvalidInputError(f"{destination} is there already. A backup goes to a new or empty directory.")
    with drafting(destination, disk) as draft, ThreadPoolExecutor(THREADS) as syncing:
        disk.make_directory(draft / OBJECTS_FOLDER)
        copies = (target for _, target in copy_each(source, target_of, problems, progress))
        while unsynced := list(itertools.islice(copies, BATCH)):
            copied += len(list(syncing.map(functools.partial(make_durable, disk), unsynced)))
        for folder in (draft / OBJECTS_FOLDER).iterdir():
            disk.sync_directory(folder)
        (draft / OBJECTS_FOLDER).rename(destination / OBJECTS_FOLDER)
        if classes:
            with contextlib.suppress(OSError):  # The objects are whole without it, and a first host writes it again.
                disk.replace(draft / CLASSES_FILE, json.dumps(classes, indent=1).encode())
                (draft / CLASSES_FILE).rename(destination / CLASSES_FILE)
    disk.sync_directory(destination)
    return copied, problems
