"""`ctx.messages`: what an object has sent, and has yet to have delivered."""

from __future__ import annotations

import builtins
from datetime import datetime
from typing import TYPE_CHECKING, Literal, TypeAlias

import attrs

from actorhost.core.checks import check_choice, check_count, check_text
from actorhost.core.errors import ErrorInfo, UsageError
from actorhost.core.ids import ObjectId
from actorhost.core.times import to_datetime
from actorhost.host.messaging.protocol import Purpose
from actorhost.host.messaging.table import Row, State

if TYPE_CHECKING:
    from actorhost.host.messaging.outbox import Outbox

MessageState: TypeAlias = Literal["delayed", "pending", "held", "failed"]

_SHOWN: dict[State, MessageState] = {State.DELAYED: "delayed", State.HELD: "held", State.FAILED: "failed"}


@attrs.frozen(kw_only=True)
class UndeliveredMessage:
    id: str
    to: ObjectId
    method: str
    state: MessageState
    """A held one's receiver cannot start, and it is still being tried. A failed one's method has kept raising."""
    due: datetime | None
    """When it is next tried. None if it has failed, or waits behind another."""
    failures: int
    error: ErrorInfo | None


def snapshot(row: Row) -> UndeliveredMessage:
    return UndeliveredMessage(
        id=row.id,
        to=row.to,
        method=row.method,
        state=_SHOWN.get(row.state, "held" if row.reported else "pending"),
        due=None if row.due is None else to_datetime(row.due),
        failures=row.failures,
        error=None if row.error is None else ErrorInfo._from_json(row.error),
    )


class Messages:
    """Those of `ctx.send`, and those that carry the calls and the children of the object's runs."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox

    def list(self, *, limit: int = 100) -> builtins.list[UndeliveredMessage]:
        """Those that have failed, and then the others, oldest first."""
        return [snapshot(row) for row in self._outbox.table.undelivered(check_count(limit, "limit"))]

    def retry(self, id: str) -> bool:
        """Try one now, with all its attempts if it had failed. False if it is not there."""
        if (row := self._find(id)) is not None:
            self._outbox.retry(row)
        return row is not None

    def cancel(self, id: str) -> bool:
        """Remove one. False if it is not there, or is being delivered just now. A step that waits for it fails."""
        row = self._find(id)
        return row is not None and self._outbox.cancel(row)

    def _find(self, id: str) -> Row | None:
        return self._outbox.table.by_id(check_text(id, "a message's id").strip())


def run_command(outbox: Outbox, action: str, id: str = "") -> tuple[int, int] | None:
    """Carry out an operator's command."""
    action, messages = check_choice(action, ("retry", "retry_all", "cancel"), "the action"), Messages(outbox)
    if action == "retry_all":
        return _retry_all(outbox)
    if messages._find(id) is None:
        raise UsageError(f"the message {id} has been delivered or cancelled meanwhile")
    if not (messages.retry(id) if action == "retry" else messages.cancel(id)):
        raise UsageError(f"the message {id} is being delivered just now, and cannot be cancelled")
    return None


def _retry_all(outbox: Outbox) -> tuple[int, int]:
    """Try the messages that are in trouble, and send the notices that are only due later. Gives how many of each.

    Any other delayed message keeps its time. So does a notice that has none, which is not true until it is withdrawn.
    """
    retried = notices = 0
    for row in outbox.table.all():
        if row.state is State.DELAYED and row.purpose is Purpose.NOTICE and row.due is not None:
            outbox.retry(row)
            notices += 1
        elif row.error is not None:
            outbox.retry(row)
            retried += row.purpose is not Purpose.ACKNOWLEDGEMENT
    return retried, notices
