"""Tells a deleted object's file, which is kept for its messages alone, from a living one's."""

from __future__ import annotations

from typing import TYPE_CHECKING

from actorhost.host.messaging import receipts
from actorhost.host.messaging.table import PART
from actorhost.storage.metadata import HELD, IDENTITY, WAKE, Metadata

if TYPE_CHECKING:
    from actorhost.storage.object_file import ObjectFile

DELETED = "deleted"
"""The key in a tombstone's metadata."""
_TOMBSTONE_KEYS = {
    *IDENTITY,
    DELETED,
    f"schema:{PART}",
    WAKE + PART,
    HELD + PART,
    f"schema:{receipts.PART}",
    receipts.ACKNOWLEDGED,
}
_HAS_OTHER_DATA = """SELECT EXISTS (SELECT 1 FROM _ah_kv) OR EXISTS (
    SELECT 1 FROM sqlite_master WHERE tbl_name NOT IN ('_ah_facts', '_ah_kv', '_ah_outbox', '_ah_receipts'))"""


def is_deleted(metadata: Metadata) -> bool:
    """Whether it has been a tombstone. It may have been written since."""
    return DELETED in metadata


def is_tombstone(file: ObjectFile) -> bool:
    """Whether it is of a deleted object, and nothing has been stored in it since."""
    metadata = file.metadata
    return is_deleted(metadata) and metadata.keys() <= _TOMBSTONE_KEYS and not file.read(_HAS_OTHER_DATA)[0][0]
