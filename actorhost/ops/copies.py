"""Copies objects through SQLite's backup API, so that each copy is one state of its object."""

from __future__ import annotations

import contextlib
import json
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path

from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError, StorageFaultError
from actorhost.core.ids import ObjectId, name_from_column
from actorhost.ops.integrity import damaged_pages
from actorhost.ops.site import Progress
from actorhost.ops.source import ObjectSource, place_of
from actorhost.storage.contents import has_contents
from actorhost.storage.metadata import SET_METADATA, Metadata, stored_wake
from actorhost.storage.space import Space
from actorhost.store.entries import Listing, WakeEntry
from actorhost.store.files.disk import Disk, draft_of
from actorhost.store.files.reading import read_only

_WRITE_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_WRITE, sqlite3.SQLITE_CANTOPEN)


class CopyNotWrittenError(StorageFaultError):
    """The fault is with the destination, and not with the object that was being copied."""


def copy_object(source: ObjectSource, id: ObjectId, target: Path) -> Listing:
    """Make `target` a sound copy, with no WAL, that only its user can read."""

    def copy(connection: sqlite3.Connection, metadata: Metadata) -> Listing:
        with _writing(target):
            target.unlink(missing_ok=True)
            target.touch(0o600)
            with contextlib.closing(sqlite3.connect(target)) as destination:
                destination.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF; PRAGMA temp_store=MEMORY")
                connection.backup(destination)
        # The backup API copies damaged pages as readily as sound ones, and free ones too.
        with read_only(target) as copied:
            if findings := damaged_pages(copied):
                raise CorruptFileError(place_of(source, id), findings[0])
            if Space.of(copied).worth_shrinking:
                _shrink(copied, target)
        return listing_of(id, metadata)

    return source.read(id, copy)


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


def listing_of(id: ObjectId, metadata: Metadata) -> Listing:
    """An object with its name, and the entry that it needs in an index that has never seen it."""
    named = ObjectId(id.namespace, id.hex, name_from_column(metadata.get("name")))
    return named, WakeEntry(wake=0 if has_contents(metadata) else stored_wake(metadata, incarnation=None))


def copy_each(
    source: ObjectSource, target_of: Callable[[ObjectId], Path], problems: list[str], progress: Progress
) -> Iterator[tuple[Listing, Path]]:
    """Copy every object in turn. Why one could not be read is added to `problems`."""
    ids = source.ids()
    for done, id in enumerate(source.reading_ahead(ids), 1):
        target = target_of(id)
        try:
            listing = copy_object(source, id, target)
        except CopyNotWrittenError:
            raise
        except ActorHostError as error:
            target.unlink(missing_ok=True)
            if not source.was_deleted(id, error):
                problems.append(str(error))
        else:
            yield listing, target
        progress(done, len(ids))


def fingerprint(source: ObjectSource, id: ObjectId) -> bytes:
    """Stands for the present state of an object in this one source."""
    version = source.versions([id]).get(id)
    return json.dumps([str(place_of(source, id)), version and version.mark]).encode()


def add_fact(copy: Path, key: str, value: int) -> None:
    with _writing(copy), contextlib.closing(sqlite3.connect(copy, isolation_level=None)) as connection:
        connection.execute("PRAGMA synchronous=OFF")
        connection.execute(SET_METADATA, (key, value))


def already_there(destination: Path | str, id: ObjectId) -> InvalidInputError:
    return InvalidInputError(f"{destination} has {id!r} already. To lose that one, pass --replace.")
