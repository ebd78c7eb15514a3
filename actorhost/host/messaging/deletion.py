"""What becomes of an object's messages when it is emptied or deleted.

A message that has been sent is delivered, whatever happens to its sender. So a deleted object that has some leaves a
*tombstone*: a file with nothing but its outbox. So does one that expects a repeat, for its receipts. A tombstone
is woken without any of the object's code, and is removed once it is empty. A call to it finds an empty object, as after
any deletion.
"""

from __future__ import annotations

import contextlib
import math
import sqlite3
from collections.abc import AsyncIterator

from actorhost.core.errors import (
    ActorHostError,
    CorruptFileError,
    NewerFormatError,
    ObjectResetError,
    StorageFaultError,
)
from actorhost.core.events import Reporter
from actorhost.core.ids import ObjectId
from actorhost.core.reply import Reply
from actorhost.host.messaging import lanes
from actorhost.host.messaging.inbox import Inbox
from actorhost.host.messaging.protocol import Purpose
from actorhost.host.messaging.receipts import Receipts
from actorhost.host.messaging.table import MIGRATIONS, PART, OutboxTable, Row, State
from actorhost.host.messaging.tombstone import DELETED, is_deleted, is_tombstone
from actorhost.storage.metadata import WAKE
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables
from actorhost.storage.transactions import Transactions
from actorhost.store.api import Store
from actorhost.store.entries import WakeEntry


def is_spent(file: ObjectFile) -> bool:
    """Whether it is a tombstone that has nothing left to deliver or to remember."""
    return is_tombstone(file) and table_of(file).is_empty() and Inbox(file, Transactions(file)).is_empty()


def table_of(file: ObjectFile) -> OutboxTable:
    return OutboxTable(Tables(file, Transactions(file), PART, MIGRATIONS))


def put_back(table: OutboxTable, rows: list[Row], now: int) -> None:
    """Store messages again in a file that has been wiped. Those with a tag have lost their runs, and are withdrawn."""
    for row in rows:
        table.add(row)
    for row in rows:
        if row.tag is not None:
            lanes.withdraw(table, row, now)


def receipts_to_keep(file: ObjectFile, inbox: Inbox) -> Receipts:
    """Deleting a tombstone keeps none, since that is the way to be rid of one whose senders are gone."""
    is_needed = inbox.unanswered or (inbox.has_pending and not is_tombstone(file))
    return inbox.set_aside() if is_needed else Receipts()


async def delete(
    id: ObjectId, rows: list[Row] | None, receipts: Receipts, store: Store, reporter: Reporter, now: int
) -> None:
    """Remove an object that is closed, or leave its tombstone. `rows` is its outbox, if that has been read."""
    if rows is None:
        rows, receipts = await _read_messages(id, store, reporter)
    # What it has sent to itself goes with its other data.
    kept = [row for row in rows if row.state is not State.FAILED and row.digits != id.hex]
    own = {each for row in rows if row.digits == id.hex for each in row.ids}
    receipts.rows = [receipt for receipt in receipts.rows if receipt[0] not in own]
    if kept or receipts.rows:
        await _leave_tombstone(id, kept, receipts, store, now)
    else:
        await store.remove(id)
    for row in rows:
        if row.state is State.FAILED:
            reporter.report("message:dropped", id, row.summary, row.as_error())


async def _read_messages(id: ObjectId, store: Store, reporter: Reporter) -> tuple[list[Row], Receipts]:
    """Deleting is one way to mend a damaged file or a full disk, so neither may prevent it."""
    try:
        async with _opened(id, store) as file:
            return table_of(file).all(), receipts_to_keep(file, Inbox(file, Transactions(file)))
    except (CorruptFileError, NewerFormatError, StorageFaultError) as error:
        if isinstance(error, StorageFaultError) and not isinstance(error.__cause__, OSError | sqlite3.Error):
            raise
        lost = ActorHostError(f"{id!r} is deleted with any messages that it had yet to deliver, since {error}")
        reporter.report("message:dropped", id, {}, lost)
        return [], Receipts()


async def _leave_tombstone(id: ObjectId, rows: list[Row], receipts: Receipts, store: Store, now: int) -> None:
    store.index.put(id, WakeEntry(wake=0))
    store.index.when_durable((listed := Reply()).release)
    await listed.wait()
    async with _opened(id, store) as file:
        file.wipe()
        for row in rows:
            if row.purpose is Purpose.ACKNOWLEDGEMENT:
                row.time, row.due = now, row.due and now
        put_back(table_of(file), rows, now)
        file.set_metadata(DELETED, 1)
        file.set_metadata(WAKE + PART, 0 if rows else None)
        Inbox(file, Transactions(file)).put_back(receipts)
        await file.sync()


@contextlib.asynccontextmanager
async def _opened(id: ObjectId, store: Store) -> AsyncIterator[ObjectFile]:
    opened = await store.open(id, _NoOwner(), expect_write=False)
    try:
        yield opened.file
    finally:
        opened.file.revoke(ObjectResetError(f"{id!r} was deleted"))
        await store.close(opened, compact_up_to=math.inf if is_deleted(opened.file.metadata) else 0)


class _NoOwner:
    """The `FileOwner` of a file that no instance has."""

    busy = False

    def may_commit(self) -> bool:
        return True

    def file_failed(self, error: Exception) -> None:
        pass

    def probe(self, point: str) -> None:
        pass
