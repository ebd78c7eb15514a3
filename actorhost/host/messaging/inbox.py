"""The receiver's half of `protocol`: the receipts of the messages that an object has run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import attrs
import trio

from actorhost.host.messaging.protocol import Outcome, Purpose, Request, Status, holds_up_the_rest
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables
from actorhost.storage.transactions import Transactions

PART = "_ah_inbox"
MIGRATIONS = [["CREATE TABLE _ah_receipts (id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, outcome TEXT NOT NULL)"]]

ACKNOWLEDGED = "inbox:acknowledged"
"""The key in the metadata of the highest stamp that has been acknowledged."""
_INSERT = "INSERT INTO _ah_receipts VALUES (?, ?, ?)"
_DONE = Outcome(Status.RETURNED)


@attrs.define
class Receipts:
    """All that an inbox has stored."""

    rows: list[tuple[str, str, str]] = attrs.Factory(list)
    acknowledged: int = 0


class Inbox:
    def __init__(self, file: ObjectFile, transactions: Transactions) -> None:
        self._file = file
        self._tables = Tables(file, transactions, PART, MIGRATIONS)
        self._running: dict[str, trio.Event | None] = {}
        """The messages that are running now, each with an event if a repeat of it waits."""
        self._set_aside = Receipts()

    async def receive(self, request: Request, run: Callable[[Request], Awaitable[Outcome]]) -> Outcome:
        """Run a message unless it has been run, and store its receipt in the turn in which `run` returns."""
        while request.id in self._running:
            ended = self._running[request.id] = self._running[request.id] or trio.Event()
            await ended.wait()
        if (known := self.answer_without_running(request)) is not None:
            return known
        self._running[request.id] = None
        try:
            outcome = await run(request)
            if not holds_up_the_rest(request, outcome):
                receipt = request.id, str(outcome.status), outcome.text
                if self._file.revoked:  # It may have destroyed its object.
                    self._set_aside.rows.append(receipt)
                else:
                    self._tables.write(_INSERT, receipt)
            return outcome
        finally:
            if (waiting := self._running.pop(request.id)) is not None:
                waiting.set()

    def answer_without_running(self, request: Request) -> Outcome | None:
        """None for a message that has yet to be run."""
        acknowledged = self._file.metadata.get(ACKNOWLEDGED, 0)
        if request.purpose is Purpose.ACKNOWLEDGEMENT:
            if self._tables.exist:
                self._tables.write("DELETE FROM _ah_receipts WHERE id = ?", (request.id,))
            if self._file.backing.exists or self._file.dirty:
                self._file.set_metadata(ACKNOWLEDGED, max(acknowledged, request.stamp))
            return _DONE
        if found := self._tables.read("SELECT status, outcome FROM _ah_receipts WHERE id = ?", (request.id,)):
            return Outcome(Status(found[0][0]), found[0][1])
        return Outcome(Status.STALE, str(acknowledged)) if request.stamp <= acknowledged else None

    def is_empty(self) -> bool:
        return not self._tables.read("SELECT 1 FROM _ah_receipts LIMIT 1")

    def set_aside(self) -> Receipts:
        """Read it all, before the file is wiped. The receipt of a method that destroys its object is added later."""
        rows = self._tables.read("SELECT id, status, outcome FROM _ah_receipts")
        receipts = Receipts(rows, self._file.metadata.get(ACKNOWLEDGED, 0))
        self._set_aside = receipts
        return receipts

    def put_back(self, receipts: Receipts) -> None:
        self._set_aside = Receipts()
        for receipt in receipts.rows:
            self._tables.write(_INSERT, receipt)
        self._file.set_metadata(ACKNOWLEDGED, receipts.acknowledged or None)
