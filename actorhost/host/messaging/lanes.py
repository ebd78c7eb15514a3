"""How a message moves through the outbox's table: into its lane, to the front, and out."""

from __future__ import annotations

import attrs

from actorhost.core.times import SECOND
from actorhost.host.messaging.protocol import Purpose
from actorhost.host.messaging.table import OutboxTable, Row, State

ACKNOWLEDGED_EVERY = 4 * SECOND
"""Well within the default `hibernate_after`, so that neither end has to be woken for it."""

_LANES = {Purpose.SEND: "s", Purpose.NOTICE: "n", Purpose.ACKNOWLEDGEMENT: "a"}
"""A call or a command has no lane: it waits for no other, and so they can go round in a cycle."""


def lane_of(purpose: Purpose, digits: str) -> str | None:
    return _LANES[purpose] + digits[:32] if purpose in _LANES else None


def join(table: OutboxTable, row: Row, when: int) -> None:
    """Store a message at the end of its lane. Only the first of a lane is ever due, so a backlog costs nothing."""
    row.number, row.time, row.standing, row.lane = None, when, False, lane_of(row.purpose, row.digits)
    row.state, row.due = (State.QUEUED, None) if row.lane and table.has_lane(row.lane) else (State.READY, when)
    table.add(row)


def rejoin(table: OutboxTable, row: Row, now: int) -> None:
    """The same, for one that is stored and in no lane."""
    table.remove(row)
    join(table, attrs.evolve(row, stamp=max(row.stamp, now), failures=0, failing_since=None, reported=False), now)


def line_up(table: OutboxTable, row: Row) -> None:
    """Move a command whose receiver does not answer to a lane, so that only one of many is tried."""
    table.remove(row)
    row.number, row.lane = None, "c" + row.digits[:32]
    if table.has_lane(row.lane):
        row.state, row.due = State.QUEUED, None
    table.add(row)


def advance(table: OutboxTable, lane: str | None) -> None:
    """Make the first of a lane due, now that those before it have left."""
    if lane is not None and (first := table.first_of(lane)) is not None and first.state is State.QUEUED:
        table.set_state(first, State.READY, first.time)


def acknowledge(table: OutboxTable, row: Row, now: int, sent_through: int) -> bool:
    """Have the receipt of a message that has left the table removed. Say whether that took a new row.

    This is put off, so that acknowledgements travel together, and so that the messages which were stamped before this
    one have arrived. It would otherwise make them stale. Those for times up to `sent_through` may be on their way.
    """
    when = now - now % ACKNOWLEDGED_EVERY + ACKNOWLEDGED_EVERY + SECOND
    if when > sent_through and table.append_id(lane_of(Purpose.ACKNOWLEDGEMENT, row.digits) or "", when, row):
        return False
    to = row.namespace, row.digits, row.name
    join(table, Row(None, row.id, row.stamp, Purpose.ACKNOWLEDGEMENT, *to, arguments=row.id), when)
    return True


def withdraw(table: OutboxTable, row: Row, now: int) -> None:
    """Have a message delivered as withdrawn. One that is delayed goes now."""
    row.withdrawn = True
    if row.state is State.DELAYED:
        rejoin(table, row, now)
    else:
        table.save(row)
