"""Where things are in a data directory."""

import contextlib
from pathlib import Path

from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId, parse_id
from actorhost.storage.errors import translating_errors

OBJECTS_FOLDER = "objects"
INDEX_FILE = "index.sqlite"
CLASSES_FILE = "classes.json"
LOCK_FILE = "host.lock"


def object_path(directory: Path, id: ObjectId) -> Path:
    return directory / f"{OBJECTS_FOLDER}/{id.namespace}/{id.hex}.sqlite"


def namespace_folders(directory: Path) -> list[Path]:
    return _children(directory / OBJECTS_FOLDER)


def file_ids(directory: Path) -> list[ObjectId]:
    """The objects that have files. Their names are inside those."""
    ids = []
    for folder in namespace_folders(directory):
        for path in _children(folder):
            if path.suffix == ".sqlite":
                with contextlib.suppress(InvalidInputError):
                    ids.append(parse_id(folder.name, path.stem))
    return ids


def _children(folder: Path) -> list[Path]:
    """`glob` would pass over a folder that cannot be read, and a backup or an index would lack its objects."""
    with translating_errors(folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
        return sorted(path for path in folder.iterdir() if path.name != "lost+found")
    return []
