"""`ctx.messages`: what an object has sent, and has yet to have delivered."""

from __future__ import annotations

import builtins
from datetime import datetime
from typing import Literal, TypeAlias

import attrs

from actorhost.core.checks import check_count, check_text
from actorhost.core.errors import ErrorInfo
from actorhost.core.ids import ObjectId
from actorhost.core.times import to_datetime
from actorhost.host.messaging.outbox import Outbox
from actorhost.host.messaging.table import Row, State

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
        state=_SHOWN.get(row.state, "pending"),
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
