"""The rows of `_ah_facts`: who an object is, when it is to wake, and the version of each schema in it.

Each wake source has a row for its wake, and another while it holds work that has lost its code. That one names the
*incarnation*, a random number for one life of a host, under which the work was held.
"""

import sqlite3
from pathlib import Path
from typing import Any, TypeAlias

from actorhost.core.errors import CorruptFileError
from actorhost.core.ids import ObjectId, name_to_column

Metadata: TypeAlias = dict[str, Any]

IDENTITY = ("namespace", "id", "name")
WAKE, HELD = "wake:", "held:"

SET_METADATA = "INSERT OR REPLACE INTO _ah_facts VALUES (?, ?)"
ALL_METADATA = "SELECT key, value FROM _ah_facts"


def identity_of(id: ObjectId) -> Metadata:
    """All the metadata of an object that has stored nothing."""
    name = {} if id.name is None else {"name": name_to_column(id.name)}
    return {"namespace": id.namespace, "id": id.hex, **name}


def read_metadata(connection: sqlite3.Connection, path: Path | str) -> Metadata:
    metadata = dict(connection.execute(ALL_METADATA))
    for key, value in metadata.items():
        # SQLite gives back whatever one changed byte has made of a value.
        if not isinstance(key, str) or not (_is_text(value) if key in IDENTITY else isinstance(value, int)):
            raise CorruptFileError(path, f"{key!r:.80} cannot be {value!r:.80}")
    return metadata


def metadata_of(digits: str, connection: sqlite3.Connection, path: Path | str) -> Metadata:
    """The metadata of a database, which must be that of the object whose id has these digits."""
    metadata = read_metadata(connection, path)
    if metadata.get("id") != digits:
        raise CorruptFileError(path, f"it holds another object, {metadata.get('id')!s:.80}")
    return metadata


def _is_text(value: object) -> bool:
    """A name that has a lone surrogate is kept as bytes."""
    try:
        return isinstance(value.decode(errors="surrogatepass") if isinstance(value, bytes) else value, str)
    except UnicodeDecodeError:
        return False


def wake_sources(metadata: Metadata) -> set[str]:
    return {key.partition(":")[2] for key in metadata if key.startswith((WAKE, HELD))}


def own_wake(metadata: Metadata, source: str) -> int | None:
    """A source's stored wake, leaving aside any work that it holds."""
    wake: int | None = metadata.get(WAKE + source)
    return wake


def wake_of(metadata: Metadata, source: str, incarnation: int | None) -> int | None:
    """A source's stored wake. Work that an earlier host held is due at once, since this one may have its code."""
    return own_wake(metadata, source) if metadata.get(HELD + source, incarnation) == incarnation else 0


def stored_wake(metadata: Metadata, incarnation: int | None) -> int | None:
    """The earliest `wake_of` any source."""
    earliest = None
    for source in wake_sources(metadata):
        wake = wake_of(metadata, source, incarnation)
        if earliest is None or (wake is not None and wake < earliest):
            earliest = wake
    return earliest


def next_stored_wake(metadata: Metadata) -> int | None:
    """The earliest `own_wake` of any source."""
    return min((wake for key, wake in metadata.items() if key.startswith(WAKE)), default=None)


def holds_work(metadata: Metadata) -> bool:
    return any(key.startswith(HELD) for key in metadata)
