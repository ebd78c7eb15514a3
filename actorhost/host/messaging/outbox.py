"""The sender's half of `protocol`: it stores an object's messages, and delivers each until it has an outcome."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from random import Random
from typing import Protocol, cast

import attrs
import trio

from actorhost.core.errors import ErrorInfo, UsageError, is_transient
from actorhost.core.ids import ObjectId, name_to_column
from actorhost.core.retry import Policy, outage_wait, with_jitter
from actorhost.core.times import DAY, SECOND, id_prefix
from actorhost.host.calling.caller import Caller
from actorhost.host.calling.calls import Call
from actorhost.host.calling.client import Client
from actorhost.host.calling.message import Kind, Message
from actorhost.host.messaging import lanes
from actorhost.host.messaging.deletion import is_spent
from actorhost.host.messaging.protocol import Outcome, Purpose, Status, holds_up_the_rest
from actorhost.host.messaging.table import MIGRATIONS, PART, OutboxTable, Row, State
from actorhost.storage.object_file import ObjectFile
from actorhost.storage.tables import Tables
from actorhost.storage.transactions import Transactions

SEND_RETRY = Policy(limit=5, delay=SECOND, backoff="exponential", max_delay=DAY)
REPORTED_OUTAGE = 60 * SECOND
LONGEST_HOLD = 3600 * SECOND
MAX_DELIVERIES = 1_000
"""How many one object has in flight at once."""
MAX_WAITING_DELIVERIES = 500
"""Beyond these, no answer is held back, so that a fan-out leaves room for other messages."""
DELIVERIES_PER_TURN = 128
BATCH_MESSAGES = 128
BATCH_BYTES = 1 << 20


class Sender(Caller, Protocol):
    """The instance whose outbox it is."""

    file: ObjectFile
    transactions: Transactions
    random: Random
    chance: Callable[[str], float]
    is_tombstone: bool
    now: Callable[[], int]

    @property
    def on_outcome(self) -> Callable[[Row, Outcome], None] | None: ...

    def call_soon(self, fn: Callable[[], None]) -> None: ...

    def keep_awake(self) -> None: ...

    def let_sleep(self) -> None: ...

    def progressed(self) -> None: ...

    def emit(self, type: str, payload: Mapping[str, object], error: BaseException | None = None) -> None: ...


class Slot(Protocol):
    def attach(self, source: Outbox) -> None: ...

    @property
    def held_by_earlier_host(self) -> bool: ...

    @property
    def stored(self) -> int | None: ...

    @property
    def may_begin(self) -> bool: ...

    def store(self, when: int | None, *, held: bool = False) -> None: ...

    def changed(self) -> None: ...


def _new_id(now: int, random: Random) -> str:
    """It begins with the millisecond, so that the receipts of one commit share a page of their index."""
    return id_prefix(now) + random.randbytes(8).hex()


class _Delivery(Call):
    """A batch on its way. No task waits for it, since thousands may be in flight."""

    def __init__(self, client: Client, batch: list[Row], answered: Callable[[_Delivery], None]) -> None:
        super().__init__(client)
        self.batch = batch
        self._answered = answered

    @trio.lowlevel.enable_ki_protection
    def release(self, reason: Exception | None) -> None:
        if not self.done:
            super().release(reason)
            self._answered(self)


class Outbox:
    """A wake source that any object has once it has sent a message.

    A message is a row, so it commits with its turn. A delivery takes the first of a lane and those behind it, and
    leaves through the output gate like any call. The outcomes come back in order, and may be fewer than the messages.
    """

    def __init__(self, sender: Sender, slot: Slot, client: Client) -> None:
        self.client = client
        self._sender = sender
        self._slot = slot
        self.table = OutboxTable(Tables(sender.file, sender.transactions, PART, MIGRATIONS))
        self._deliveries = 0
        self._in_flight: dict[str, _Delivery] = {}
        """By the ids of the messages."""
        self._answers: list[_Delivery] = []
        """Those whose outcomes have come, and have yet to be recorded."""
        self._acknowledged_through = 0
        self._earliest: tuple[int | None, bool] | None = None

    def resume(self) -> None:
        """Take up the messages that an earlier activation has left."""
        self._slot.attach(self)
        self.table.make_ready(State.SENDING, self._sender.now())
        if self._slot.held_by_earlier_host:
            self.table.make_ready(State.HELD, self._sender.now())
        self.save()
        self._changed()

    # What is asked of it

    def add(
        self,
        purpose: Purpose,
        to: ObjectId,
        method: str,
        arguments: str,
        *,
        tag: str | None = None,
        after: int | None = 0,
        withdrawn: bool = False,
    ) -> str:
        """Store a message, and give its id. With None for `after`, it is delivered only once it is withdrawn."""
        id = _new_id(now := self._sender.now(), self._sender.random)
        time = None if after is None else now + after
        row = Row(None, id, now, purpose, to.namespace, to.hex, name_to_column(to.name), method, tag, time)
        row.withdrawn, row.arguments = withdrawn, arguments
        self._slot.attach(self)
        if after != 0:
            row.due, row.standing = time, tag is not None
            self.table.add(row)
            self._changed()
        elif lanes.lane_of(purpose, row.digits) is None and self._may_send_now():
            self.table.add_sending(row)
            self._send([row])
            self._slot.changed()
        else:
            lanes.join(self.table, row, now)
            self._changed()
        return id

    def _may_send_now(self) -> bool:
        return self._slot.may_begin and self._deliveries < MAX_DELIVERIES and not self._sender.transactions.active

    def withdraw(self, rows: list[Row]) -> None:
        """Each is still delivered, so that its outcome says whether it had begun."""
        for row in rows:
            if not row.withdrawn:
                lanes.withdraw(self.table, row, self._sender.now())
                self._changed()
                self._tell_if_in_flight(row)

    def _tell_if_in_flight(self, row: Row) -> None:
        """A command's answer may be held back, and what it has begun is to stop now. If this is lost, that is later."""
        if row.purpose is Purpose.COMMAND and row.id in self._in_flight:
            self._hand_to_gate([row], call := Call(self.client))
            call.abandon()

    def close(self, tag: str) -> list[Row]:
        """Stop following the messages with a tag, and give them. Those that were delayed are never sent.

        Nor is any still withdrawn, which could stop what a later message with the tag has begun.
        """
        for row in (rows := self.table.with_tag(tag)):
            if row.state is State.DELAYED:
                self.table.remove(row)
            else:
                self.table.save(attrs.evolve(row, tag=None, withdrawn=False))
            self._changed()
        return rows

    def retry(self, row: Row) -> None:
        """Try a message now. One that had failed goes to the end of its lane."""
        now = self._sender.now()
        if row.state in (State.FAILED, State.DELAYED):
            lanes.rejoin(self.table, row, now)
        elif (first := self.table.first_of(row.lane) if row.lane else row) and first.state is not State.SENDING:
            self.table.set_state(first, State.READY, now)
        self._changed()

    def cancel(self, row: Row) -> bool:
        """Remove a message, unless it is in flight."""
        if row.id in self._in_flight:
            return False
        self.table.remove(row)
        lanes.advance(self.table, row.lane)
        if row.state not in (State.DELAYED, State.FAILED):
            self._acknowledge(row)
        self._changed()
        if row.tag is not None and self._sender.on_outcome is not None:
            self._sender.on_outcome(row, Outcome.of_error(UsageError(f"its message to {row.to!r} was cancelled")))
        return True

    def _changed(self) -> None:
        self._earliest = None
        self._slot.changed()

    # As a wake source

    async def start(self) -> None:
        pass

    def next_wake(self) -> int | None:
        return None if self._deliveries >= MAX_DELIVERIES else self._times()[0]

    def _times(self) -> tuple[int | None, bool]:
        """This is asked at each commit that has moved any wake, and is only asked outside of transactions."""
        if self._earliest is None:
            self._earliest = self.table.earliest()
        return self._earliest

    def start_due_work(self) -> None:
        now = self._sender.now()
        for row in self.table.due(now, min(DELIVERIES_PER_TURN, MAX_DELIVERIES - self._deliveries)):
            if row.state is State.DELAYED:
                lanes.rejoin(self.table, row, now)
            else:
                self._deliver(row, now)
        self._changed()

    def save(self) -> None:
        wake, held = self._times()
        if self._deliveries:  # They are due for as long as they are in flight, and any time that has passed says so.
            now, stored = self._sender.now(), self._slot.stored
            wake = now if stored is None else min(stored, now)
        elif wake is None and is_spent(self._sender.file):
            wake = 0  # All that is left to do is to remove the file, which a crash must not prevent.
        self._slot.store(wake, held=held)

    def wiped(self) -> None:
        for row in self.table.under_tag(""):
            self._tell_if_in_flight(row)
        self._changed()

    def stop(self, ending: object) -> None:
        for delivery in dict.fromkeys(self._in_flight.values()):
            delivery.abandon()
        # The turn may have been rolled back.
        self._earliest, self._deliveries = None, self.table.count_sending()

    # One delivery

    def _deliver(self, first: Row, now: int) -> None:
        batch = [first]
        if first.lane is not None and first.failing_since is None:
            batch += self.table.behind(first, now, BATCH_MESSAGES - 1, BATCH_BYTES)
        self.table.set_state(first, State.SENDING, first.due)
        if first.purpose is Purpose.ACKNOWLEDGEMENT:
            self._acknowledged_through = max(self._acknowledged_through, *(row.time or 0 for row in batch))
        self._send(batch)

    def _send(self, batch: list[Row]) -> None:
        delivery = _Delivery(self.client, batch, self._answered)
        self._sender.keep_awake()
        self._hand_to_gate(batch, delivery)
        self._deliveries += 1
        for row in batch:
            self._in_flight[row.id] = delivery

    def _hand_to_gate(self, batch: list[Row], call: Call) -> None:
        # Only a call has code waiting for it, and so gets in where others wait for room.
        is_call = batch[0].purpose in (Purpose.CALL, Purpose.EFFECT)
        may_wait = batch[0].lane is None and self._deliveries < MAX_WAITING_DELIVERIES
        requests = tuple([row.request(may_wait) for row in batch])
        message = Message(batch[0].to, Kind.DELIVERY, "delivery", requests, is_call)
        self._sender.file.when_durable(lambda dropped: call.release(dropped) if dropped else call.send_now(message))

    def _answered(self, delivery: _Delivery) -> None:
        """This is in the midst of another object's commit, so the outcomes are left for later."""
        if not self._answers:
            self._sender.call_soon(self._record_answers)
        self._answers.append(delivery)
        self._sender.let_sleep()

    def _record_answers(self) -> None:
        answers, self._answers, file = self._answers, [], self._sender.file
        try:
            for delivery in answers:
                self._deliveries -= 1
                for row in delivery.batch:
                    self._in_flight.pop(row.id, None)
                self._record(delivery.batch, cast("list[Outcome] | Exception", delivery.error or delivery.value))
        except Exception as error:
            if not file.revoked:  # Otherwise the messages would count as in flight for as long as it stayed in memory.
                file.fail_for(error, "the outcome of a message could not be recorded")

    def _record(self, batch: list[Row], answer: list[Outcome] | Exception) -> None:
        if isinstance(answer, Exception):
            self._put_off(batch[0], answer)
            # Any of them may be what resets the receiver, so from now on each goes alone.
            for row in filter(None, map(self.table.reread, batch[1:])):
                row.failing_since = self._sender.now()
                self.table.save(row)
        elif batch[0].purpose is Purpose.ACKNOWLEDGEMENT:
            self.table.remove_through(batch[len(answer) - 1])
            self._sender.progressed()
        else:
            for sent, outcome in zip(batch, answer, strict=False):
                if outcome.status is Status.STALE:
                    self._restamp(batch, int(outcome.text))
                elif outcome.status is Status.INTERRUPTED:
                    self._put_off(sent, ErrorInfo._from_json(outcome.text))
                elif holds_up_the_rest(sent.purpose, outcome):
                    self._count_failure(sent, outcome)
                else:
                    self._finish(sent, outcome)
        if batch[0].lane is not None:
            lanes.advance(self.table, batch[0].lane)
            self._earliest = None
        self._slot.changed()

    def _finish(self, row: Row, outcome: Outcome) -> None:
        sender = self._sender
        if row.tag is not None and sender.on_outcome is None and not sender.is_tombstone:
            self._put_off(row, UsageError(f"{sender.id!r} no longer installs what has sent it"))
            return
        if not self.table.remove_unless_changed(row):
            sent, row = row, self._reread(row)
            if outcome.status is Status.PENDING and row.withdrawn and not sent.withdrawn:
                lanes.rejoin(self.table, row, sender.now())  # What it has begun has yet to hear.
                self._changed()
                return
            self.table.remove(row)
        self._acknowledge(row)
        sender.progressed()
        if row.tag is not None and sender.on_outcome is not None:
            sender.on_outcome(row, outcome)

    def _acknowledge(self, row: Row) -> None:
        if lanes.acknowledge(self.table, row, self._sender.now(), self._acknowledged_through):
            self._changed()

    def _reread(self, sent: Row) -> Row:
        row = self.table.reread(sent)
        assert row is not None
        return row

    def _restamp(self, batch: list[Row], acknowledged: int) -> None:
        now = self._sender.now()
        for row in filter(None, map(self.table.reread, batch)):
            row.stamp = max(row.stamp, now, acknowledged + SECOND)
            row.state = State.READY if row.state is State.SENDING else row.state
            self.table.save(row)
        self._changed()

    def _put_off(self, sent: Row, error: Exception | ErrorInfo) -> None:
        """The receiver has not answered. That spends no retry, and the wait grows with the length of the outage."""
        row, now = self._reread(sent), self._sender.now()
        self._changed()
        if row.purpose is Purpose.COMMAND and row.lane is None:
            lanes.line_up(self.table, row)
            if row.state is State.QUEUED:
                return
        row.failing_since = row.failing_since or now
        lasted = now - row.failing_since
        row.error = (ErrorInfo._of(error) if isinstance(error, Exception) else error)._to_json()
        row.standing = isinstance(error, Exception) and not is_transient(error)
        if row.standing:
            wait, row.state = min(max(lasted, SECOND), LONGEST_HOLD), State.HELD
        else:
            wait, row.state = outage_wait(lasted), State.READY
        row.due = now + with_jitter(wait, self._sender.chance(self._sender.id.hex + row.digits))
        if not row.reported and (row.standing or lasted >= REPORTED_OUTAGE):
            row.reported = True
            self._report("message:held", row, error if isinstance(error, Exception) else row.as_error())
        self.table.save(row)

    def _count_failure(self, sent: Row, outcome: Outcome) -> None:
        """The method of a `ctx.send` has raised. Its lane waits for it until it is out of attempts."""
        row = self._reread(sent)
        row.failures, row.error = row.failures + 1, outcome.text
        row.failing_since, row.standing, row.reported = None, False, False
        if (wait := outcome.retry_wait(row.failures, SEND_RETRY)) is not None:
            row.state, row.due = State.READY, self._sender.now() + wait
            self.table.save(row)
        elif self._sender.is_tombstone:
            self.table.remove(row)
            self._report("message:dropped", row, row.as_error())
        else:
            row.state, row.lane, row.due = State.FAILED, None, None
            self.table.save(row)
            self._report("message:failed", row, row.as_error())

    def _report(self, type: str, row: Row, error: Exception) -> None:
        self._sender.emit(type, row.summary, error)
