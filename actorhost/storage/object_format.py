"""The tables that every object's database has, and the names that are kept for ours."""

from __future__ import annotations

import itertools
import sqlite3

from actorhost.storage.metadata import Metadata
from actorhost.storage.migrations import Format

# Not WITHOUT ROWID, which would read whole values to compare keys.
CREATE_KV = "CREATE TABLE _ah_kv (key TEXT NOT NULL UNIQUE, value TEXT NOT NULL)"
OBJECT_FORMAT = Format(
    "object",
    application_id=int.from_bytes(b"AHob"),
    migrations=[
        [
            "CREATE TABLE _ah_facts (key TEXT PRIMARY KEY, value NOT NULL) WITHOUT ROWID",
            CREATE_KV,
        ]
    ],
)


def create_blank(connection: sqlite3.Connection, identity: Metadata) -> None:
    """Make a database that is in memory that of an object which has stored nothing."""
    OBJECT_FORMAT.create(connection)
    rows = ", ".join(["(?, ?)"] * len(identity))
    connection.execute(f"INSERT INTO _ah_facts VALUES {rows}", [*itertools.chain(*identity.items())])


RESERVED_PREFIX = "_ah_"


def is_reserved(name: str | None) -> bool:
    return name is not None and name.lower().startswith(RESERVED_PREFIX)


def reserved_refusal(name: str | None) -> str:
    return f"{name!r} is not yours to use: names that start with {RESERVED_PREFIX} are reserved for actorhost"
