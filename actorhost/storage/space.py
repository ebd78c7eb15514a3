"""How much of a database is in use, and when it is worth rewriting to give the rest back."""

from __future__ import annotations

import sqlite3

import attrs

WORTH_SHRINKING_BYTES = 128 << 10
BUSY_SHRINKING_BYTES = 4 << 20
"""An object in memory keeps less free space than this for its next writes, and waits for no more to be copied."""


@attrs.frozen
class Space:
    """In bytes."""

    used: int
    free: int

    @classmethod
    def of(cls, connection: sqlite3.Connection) -> Space:
        pages, free, size = (pragma(connection, name) for name in ("page_count", "freelist_count", "page_size"))
        return cls((pages - free) * size, free * size)

    @property
    def worth_shrinking(self) -> bool:
        """Shrinking copies what is used, so it never costs more than writing what has been freed did."""
        return self.free > max(self.used, WORTH_SHRINKING_BYTES)

    @property
    def worth_shrinking_while_busy(self) -> bool:
        return self.free > BUSY_SHRINKING_BYTES >= self.used


def pragma(connection: sqlite3.Connection, name: str) -> int:
    value: int = connection.execute(f"PRAGMA {name}").fetchall()[0][0]
    return value
