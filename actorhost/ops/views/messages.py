"""The messages that an object has yet to deliver."""

from __future__ import annotations

import contextlib
import json

from actorhost.capabilities.tasks.attempt.requests import REPORT, REPORT_TAG, START, WATCH, Tag
from actorhost.capabilities.tasks.tables.runs import RunReader
from actorhost.core.errors import ActorHostError, CorruptFileError, InvalidInputError, NewerFormatError
from actorhost.core.ids import ObjectId
from actorhost.host.messaging.messages import snapshot
from actorhost.host.messaging.protocol import Purpose, Status, unpack_arguments
from actorhost.host.messaging.table import Row, State
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import OpenObject, read_object
from actorhost.ops.views.common import ShowValue, View, error_view, id_view, time_text, value_view

_KINDS = {START: "start", WATCH: "watch", REPORT: "report"}
_ENDINGS = {
    Status.RETURNED: "has completed",
    Status.RAISED: "has failed",
    Status.WITHDRAWN: "was cancelled",
    Status.ABSENT: "is gone",
}


def message_view(row: Row, runs: RunReader, show: ShowValue = value_view) -> View:
    """One that is `behind` goes after an earlier one to the same object. One with a `step` is that step's request."""
    shown, request = snapshot(row), _request_of(row)
    run = request and runs.by_number(request.number)
    is_current = request and run and (run.token, run.generation) == (request.token, request.generation)
    return {
        "id": row.id,
        "to": id_view(row.to),
        **(_command(row, show) if row.method in _KINDS else _method_call(row, show)),
        "state": shown.state,
        "behind": row.state is State.QUEUED,
        "withdrawn": request is not None and bool(row.withdrawn),
        "due": time_text(row.due),
        "failures": shown.failures,
        "error": error_view(shown.error),
        "run_id": run.run_id if run and is_current else None,
        "step": request.step if request and is_current else None,
    }


def _request_of(row: Row) -> Tag | None:
    return None if row.tag is None or row.tag.startswith(REPORT_TAG) else Tag.parse(row.tag)


def _method_call(row: Row, show: ShowValue) -> View:
    kind = "send" if row.purpose is Purpose.SEND else "call"
    texts, named = unpack_arguments(row.arguments)
    arguments, keywords = list(map(show, texts)), {name: show(each) for name, each in named.items()}
    return {
        "kind": kind,
        "method": row.method,
        "what": f"{'withdraw the call of' if row.withdrawn else kind} {row.method}()",
        "arguments": arguments,
        "keywords": keywords,
    }


def _command(row: Row, show: ShowValue) -> View:
    """A message between a parent and its child."""
    given, arguments = json.loads(row.arguments), []
    if row.method == START:
        child = f"the task {given['definition'] or given['function']!r} as {given['run_id']}"
        what, arguments = f"{'do not start' if row.withdrawn else 'start'} {child}", [show(given["input"])]
    elif row.method == WATCH:
        what = f"{'cancel' if row.withdrawn else 'check on'} the child {given['run_id']}"
    else:
        child = (row.tag or "").removeprefix(REPORT_TAG) or "a child"
        what = f"tell the parent that {child} {_ENDINGS[Status(given['status'])]}"
    return {"kind": _KINDS[row.method], "method": None, "what": what, "arguments": arguments, "keywords": {}}


def arguments_text(message: View) -> str | None:
    """In JSON, as `actorhost call` would take them, but with commas."""
    named = [("", each) for each in message["arguments"]] + [(f"{k}=", v) for k, v in message["keywords"].items()]
    return ", ".join(name + json.dumps(value, ensure_ascii=False) for name, value in named) or None


def find_message(source: ObjectSource, id: ObjectId, message_id: str) -> View:
    def read(opened: OpenObject) -> View:
        wanted = message_id.strip().lower()
        if not wanted.isascii() or (row := opened.outbox.by_id(wanted)) is None:
            raise InvalidInputError(f"{id!r} has no undelivered message {message_id!r}. `actorhost show` lists them.")
        return message_view(row, opened.runs)

    return read_object(source, id, read)


def outbox_rows(source: ObjectSource, id: ObjectId) -> list[Row]:
    """An object's outbox. That of one that cannot be read counts as empty, so that it can still be deleted."""
    with contextlib.suppress(CorruptFileError, NewerFormatError):
        return read_object(source, id, lambda opened: opened.outbox.all())
    return []


def messages_if_deleted(source: ObjectSource, id: ObjectId) -> dict[str, int]:
    """How many messages would still be delivered and would be dropped, and how many requests would be withdrawn."""
    rows: list[Row] = []
    with contextlib.suppress(ActorHostError):  # The deletion itself says if it cannot go on.
        rows = [row for row in outbox_rows(source, id) if row.purpose is not Purpose.ACKNOWLEDGEMENT]
    kept = [row for row in rows if row.state is not State.FAILED and row.digits != id.hex]
    return {
        "to_deliver": sum(_request_of(row) is None for row in kept),
        "dropped": sum(row.state is State.FAILED for row in rows),
        "withdrawn": len({row.tag for row in kept if _request_of(row)}),
    }
