"""The record of which classes a directory has served, by which a host tells that one has been renamed."""

from __future__ import annotations

import contextlib
import json
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from actorhost.storage.errors import translating_errors
from actorhost.store.classes import ClassOutline, check_not_renamed
from actorhost.store.files.layout import CLASSES_FILE, OBJECTS_FOLDER

if TYPE_CHECKING:
    from actorhost.store.files.disk import Disk


def register(disk: Disk, directory: Path, classes: Mapping[str, ClassOutline], retired: Collection[str]) -> None:
    """Put `classes` on record, or refuse if one that is new here looks like one that has gone. This blocks."""
    known = check_classes(directory, classes, retired)
    current = {namespace: cls.methods for namespace, cls in classes.items()}
    if known | current != known:
        with contextlib.suppress(OSError):  # A disk that is full has no room for the new classes' objects either.
            disk.replace(directory / CLASSES_FILE, json.dumps(known | current, indent=1).encode())
            disk.sync_directory(directory)


def check_classes(
    directory: Path, classes: Mapping[str, ClassOutline], retired: Collection[str]
) -> dict[str, list[str]]:
    """Refuse a class that looks renamed. Gives the methods that are on record, by namespace."""
    folder = directory / OBJECTS_FOLDER
    with translating_errors(folder):
        known = read_classes(directory / CLASSES_FILE)
        if new := [name for name in classes if name not in known and not _has_objects(folder / name)]:
            for old in sorted(folder.glob("*")):
                if old.name not in classes and old.name not in retired and _has_objects(old):
                    check_not_renamed(old.name, str(old), known.get(old.name), [classes[name] for name in new])
    return known


def read_classes(path: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # It holds no data, and is made again.
        return {}


def _has_objects(folder: Path) -> bool:
    return any(folder.glob("*.sqlite"))
