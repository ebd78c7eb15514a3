"""The record of which classes a directory has served, by which a host tells that one has been renamed.

A class's name is its namespace unless that is pinned, so after a rename every one of its objects would look empty.
"""

from __future__ import annotations

import contextlib
import hashlib
import inspect
import json
from collections.abc import Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from actorhost.core.checks import check_text
from actorhost.core.errors import InvalidInputError, UsageError
from actorhost.core.events import logger
from actorhost.host.methods import reachable_names
from actorhost.host.object import HOOKS, DurableObject, overrides
from actorhost.host.store import OBJECTS_FOLDER
from actorhost.storage.disk import Disk
from actorhost.storage.format import blaming

CLASSES_FILE = "classes.json"

Registered: TypeAlias = Mapping[str, type[DurableObject[Any]]]


def check_retired(retired: Iterable[str], classes: Registered) -> frozenset[str]:
    several = isinstance(retired, Iterable) and not isinstance(retired, str)
    names = frozenset(check_text(name, "a retired namespace") for name in (retired if several else [retired]))
    if claimed := sorted(names & classes.keys()):
        raise InvalidInputError(f"{claimed[0]!r} cannot be retired: it is the namespace of {classes[claimed[0]]!r}")
    return names


def register(disk: Disk, directory: Path, classes: Registered, retired: Collection[str]) -> None:
    """Put `classes` on record, or refuse if one that is new here looks like one that has gone. This blocks."""
    folder = directory / OBJECTS_FOLDER
    with blaming(folder):
        known = _read(directory / CLASSES_FILE)
        current = {namespace: _public_methods(cls) for namespace, cls in classes.items()}
        if new := [name for name in current if name not in known and not _has_objects(folder / name)]:
            for old in sorted(folder.glob("*")):
                if old.name not in classes and old.name not in retired and _has_objects(old):
                    _check_not_renamed(old, known.get(old.name), {classes[name]: current[name] for name in new})
    if known | current != known:
        with contextlib.suppress(OSError):  # A disk that is full has no room for the new classes' objects either.
            disk.replace(directory / CLASSES_FILE, json.dumps(known | current, indent=1).encode())
            disk.sync_directory(directory)


def _check_not_renamed(old: Path, methods: list[str] | None, new: Mapping[type, list[str]]) -> None:
    for cls in new:
        advice = (
            f'If {cls.__name__} is that class renamed, keep its objects with `namespace="{old.name}"` in its class '
            f'statement. If not, pass `retired=["{old.name}"]` to open_host.'
        )
        if methods is None:  # Its objects are older than the record.
            logger.warning("%s has objects and no class. %s", old, advice)
            return
        if methods and methods == new[cls]:
            raise UsageError(
                f"{old} has objects and no class, and the new class {cls.__name__} has the same methods. {advice}"
            )


def _public_methods(cls: type[DurableObject[Any]]) -> list[str]:
    """What stubs can call. A class that has none of its own is known by its hooks, and roughly what is in them."""
    own = [name for name in reachable_names(cls) if not getattr(cls, name).__module__.startswith("actorhost.")]
    return own or [f"{hook}: {_words_in(getattr(cls, hook))}" for hook in HOOKS if overrides(cls, hook)]


def _words_in(function: Any) -> str:
    """A digest of the names and the texts in a function's code."""
    code = getattr(inspect.unwrap(function), "__code__", _words_in.__code__)
    words = sorted({*code.co_names, *(constant for constant in code.co_consts if isinstance(constant, str))})
    return hashlib.blake2s(ascii(words).encode(), digest_size=6).hexdigest()


def _read(path: Path) -> dict[str, list[str]]:
    try:
        return dict(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, TypeError):  # It holds no data, and is made again.
        return {}


def _has_objects(folder: Path) -> bool:
    return any(folder.glob("*.sqlite"))
