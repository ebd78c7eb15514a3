"""What an inbox stores."""

from __future__ import annotations

import attrs

PART = "_ah_inbox"
MIGRATIONS = [["CREATE TABLE _ah_receipts (id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, outcome TEXT NOT NULL)"]]
ACKNOWLEDGED = "inbox:acknowledged"
"""The key in the metadata of the highest stamp that has been acknowledged."""


@attrs.define
class Receipts:
    """All that an inbox has stored."""

    rows: list[tuple[str, str, str]] = attrs.Factory(list)
    acknowledged: int = 0
