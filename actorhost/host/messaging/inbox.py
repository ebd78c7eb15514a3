"""The receiver's half of `protocol`: the receipts of the messages that an object has run."""

from __future__ import annotations

from collections.abc import Awaitable, Callable

import attrs
import trio

from actorhost.host.messaging.protocol import ABSENT, DONE, Outcome, Purpose, Request, Status, holds_up_the_rest
from actorhost.host.messaging.receipts import ACKNOWLEDGED, MIGRATIONS, PART, Receipts
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables
from actorhost.storage.transactions import Transactions

_INSERT = "INSERT INTO _ah_receipts VALUES (?, ?, ?)"
_CONCLUDE = f"UPDATE _ah_receipts SET status = ?, outcome = ? WHERE id = ? AND status = '{Status.PENDING}'"


@attrs.define
class Arrival:
    """What a command is told of its message."""

    id: str
    withdrawn: bool
    may_wait: bool
    is_repeat: bool
    """The command has run for it before, and gave `PENDING`."""


class HeldAnswer:
    """The outcome of a command, which is yet to be given."""

    def __init__(self) -> None:
        self._outcome: Outcome | None = None
        self._takers: list[Callable[[Outcome], None]] = []

    def when_given(self, take: Callable[[Outcome], None]) -> None:
        self._takers.append(take) if self._outcome is None else take(self._outcome)

    def give(self, outcome: Outcome) -> None:
        self._outcome = outcome
        for take in self._takers:
            take(outcome)


class Inbox:
    def __init__(self, file: ObjectFile, transactions: Transactions) -> None:
        self._file = file
        self._transactions = transactions
        self._tables = Tables(file, transactions, PART, MIGRATIONS)
        self._running: dict[str, trio.Event | None] = {}
        """The messages that are running now, each with an event if a repeat of it waits."""
        self._held: dict[str, HeldAnswer] = {}
        self.unanswered: set[object] = set()
        """The deliveries that have begun, and whose answers have yet to leave."""
        self._set_aside = Receipts()

    async def receive(
        self, request: Request, run: Callable[[Request, bool], Awaitable[Outcome]]
    ) -> Outcome | HeldAnswer:
        """Run a message unless it has been run, and store its receipt in the turn in which `run` returns.

        `run` is also told whether this is a repeat of a command that is pending.
        """
        while request.id in self._running:
            ended = self._running[request.id] = self._running[request.id] or trio.Event()
            await ended.wait()
        if (known := self._known_outcome(request)) is not None and known.status is not Status.PENDING:
            return known
        self._running[request.id], held = None, self._held.get(request.id)
        try:
            outcome = await run(request, known is not None)
            if known is not None:
                self._conclude(request.id, outcome)
            elif not holds_up_the_rest(request.purpose, outcome):
                receipt = request.id, str(outcome.status), outcome.text
                if self._file.revoked:  # It may have destroyed its object.
                    self._set_aside.rows.append(receipt)
                else:
                    self._tables.write(_INSERT, receipt)
        finally:
            if (waiting := self._running.pop(request.id)) is not None:
                waiting.set()
        return held or self._held.get(request.id) or outcome

    def hold_answer(self, id: str) -> None:
        """For a command that is about to give `PENDING`: have its delivery wait for `answer`."""
        self._held[id] = HeldAnswer()

    @property
    def has_pending(self) -> bool:
        return bool(self._tables.read(f"SELECT 1 FROM _ah_receipts WHERE status = '{Status.PENDING}' LIMIT 1"))

    def answer(self, id: str, outcome: Outcome) -> None:
        """Store the outcome of a command whose answer is held, and let that go."""

        def give() -> None:
            if (held := self._held.pop(id, None)) is not None:
                held.give(outcome)

        self._conclude(id, outcome)
        self._transactions.unless_undone(give)

    def _conclude(self, id: str, outcome: Outcome) -> None:
        if outcome.status not in (Status.PENDING, Status.INTERRUPTED):
            self._tables.write(_CONCLUDE, (str(outcome.status), outcome.text, id))

    def answer_without_object(self, request: Request) -> Outcome | None:
        """For an object that does not exist. None for a message that is to bring it into being."""
        if (known := self._known_outcome(request)) is None:
            return ABSENT if request.purpose is Purpose.NOTICE else None
        return ABSENT if known.status is Status.PENDING else known

    def _known_outcome(self, request: Request) -> Outcome | None:
        """None for a message that has yet to be run."""
        acknowledged = self._file.metadata.get(ACKNOWLEDGED, 0)
        if request.purpose is Purpose.ACKNOWLEDGEMENT:
            for id in request.arguments.split() if self._tables.exist else ():
                self._tables.write("DELETE FROM _ah_receipts WHERE id = ?", (id,))
            if self._file.backing.exists or self._file.dirty:
                self._file.set_metadata(ACKNOWLEDGED, max(acknowledged, request.stamp))
            return DONE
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
