"""The receiver's half of `protocol`: the receipts of the messages that an object has run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import trio

from actorhost.host.messaging.protocol import Outcome, Purpose, Request, Status, holds_up_the_rest
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables
from actorhost.storage.transactions import Transactions

PART = "_ah_inbox"
MIGRATIONS = [["CREATE TABLE _ah_receipts (id TEXT NOT NULL UNIQUE, status TEXT NOT NULL, outcome TEXT NOT NULL)"]]

_ACKNOWLEDGED = "inbox:acknowledged"
"""The key in the metadata of the highest stamp that has been acknowledged."""
_INSERT = "INSERT INTO _ah_receipts VALUES (?, ?, ?)"
_DONE = Outcome(Status.RETURNED)


class Inbox:
    def __init__(self, file: ObjectFile, transactions: Transactions) -> None:
        self._file = file
        self._tables = Tables(file, transactions, PART, MIGRATIONS)
        self._running: dict[str, trio.Event | None] = {}
        """The messages that are running now, each with an event if a repeat of it waits."""

    async def receive(self, request: Request, run: Callable[[Request], Awaitable[Outcome]]) -> Outcome:
        """Run a message unless it has been run, and store its receipt in the turn in which `run` returns."""
        while request.id in self._running:
            ended = self._running[request.id] = self._running[request.id] or trio.Event()
            await ended.wait()
        if request.purpose is Purpose.ACKNOWLEDGEMENT:
            return self._forget(request)
        if found := self._tables.read("SELECT status, outcome FROM _ah_receipts WHERE id = ?", (request.id,)):
            return Outcome(Status(found[0][0]), found[0][1])
        if request.stamp <= self._acknowledged:
            return Outcome(Status.STALE, str(self._acknowledged))
        self._running[request.id] = None
        try:
            outcome = await run(request)
            # A method that has destroyed its object is still answered.
            if not (holds_up_the_rest(request, outcome) or self._file.revoked):
                self._tables.write(_INSERT, (request.id, str(outcome.status), outcome.text))
            return outcome
        finally:
            if (waiting := self._running.pop(request.id)) is not None:
                waiting.set()

    @property
    def _acknowledged(self) -> int:
        stamp: int = self._file.metadata.get(_ACKNOWLEDGED, 0)
        return stamp

    def _forget(self, request: Request) -> Outcome:
        if self._file.backing.exists or self._file.dirty:
            if self._tables.exist:
                self._tables.write("DELETE FROM _ah_receipts WHERE id = ?", (request.id,))
            self._file.set_metadata(_ACKNOWLEDGED, max(self._acknowledged, request.stamp))
        return _DONE

    def set_aside(self) -> Callable[[], None]:
        """Read all that is stored, and give a function that puts it back once the file has been wiped."""
        receipts: list[Any] = self._tables.read("SELECT id, status, outcome FROM _ah_receipts")
        acknowledged = self._acknowledged

        def put_back() -> None:
            for receipt in receipts:
                self._tables.write(_INSERT, receipt)
            self._file.set_metadata(_ACKNOWLEDGED, acknowledged or None)

        return put_back
