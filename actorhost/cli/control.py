"""The commands that go through the running host."""

from __future__ import annotations

import json
from typing import Any

import click

from actorhost.cli.decorators import an_object, command
from actorhost.cli.output import fields, table, tell
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Kind
from actorhost.ops import remote
from actorhost.ops.directory import Directory
from actorhost.ops.remote import ask, message
from actorhost.ops.views import View, resident, run_id_of


def _steer(directory: Directory, id: ObjectId, action: str, run: str, /, **args: Any) -> object:
    return ask(directory.path, message(Kind.COMMAND, id, "tasks", action, run_id_of(directory, id, run), **args))


@command("cancel", tell)
@an_object
@click.argument("run")
@click.option("--reason", default="cancelled by an operator", show_default=True)
def cancel(directory: Directory, id: ObjectId, run: str, reason: str) -> View:
    """Cancel a run."""
    return {"state": _steer(directory, id, "cancel", run, reason=reason), "message": f"Cancelled {run}."}


@command("retry", tell)
@an_object
@click.argument("run")
def retry(directory: Directory, id: ObjectId, run: str) -> View:
    """Resume a failed run from its failed step."""
    return {"state": _steer(directory, id, "retry", run), "message": f"Resumed {run}."}


@command("send-event", tell)
@an_object
@click.argument("run")
@click.argument("type")
@click.argument("payload", default="null")
@click.option("--id", "event_id", help="An event that is sent twice under one id counts once.")
def send_event(directory: Directory, id: ObjectId, run: str, type: str, payload: str, event_id: str | None) -> View:
    """Send a run an event. PAYLOAD is JSON."""
    try:
        value = json.loads(payload.lstrip("\N{BYTE ORDER MARK}"))
    except ValueError as error:
        raise InvalidInputError(
            f"""the payload is not JSON ({error}). Write true, 5, '"text"' or '{{"a": 1}}'."""
        ) from None
    sent = _steer(directory, id, "send_event", run, type=type, payload=value, id=event_id)
    return {"sent": sent, "message": f"Sent {type} to {run}." if sent else f"{run} has had that event already."}


@command("evict", tell)
@an_object
def evict(directory: Directory, id: ObjectId) -> View:
    """Take an object out of memory."""
    evicted = ask(directory.path, message(Kind.EVICT, id))
    return {"evicted": evicted, "message": f"Evicted {id!r}." if evicted else f"{id!r} was not in memory."}


@command("delete", tell)
@an_object
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(directory: Directory, id: ObjectId, yes: bool) -> View:
    """Remove an object and all its data. This works without a host too."""
    if not yes:
        click.confirm(f"Delete {id!r} for good?", abort=True, err=True)
    remote.delete(directory.path, id)
    return {"deleted": True, "message": f"Deleted {id!r}."}


def _show_status(stats: View) -> None:
    fields(stats, ("pid", "calls", "commits", "wakes", "sockets"))
    click.echo()
    rows = [resident(each) for each in stats["residents"]]
    table(rows, ("namespace", "name", "why"), title="In memory", empty="No object is in memory.")


@command("status", _show_status)
def status(directory: Directory) -> object:
    """Show what the running host has done, and which objects are awake and why."""
    return ask(directory.path, message(Kind.STATS))


COMMANDS = (status, cancel, retry, send_event, evict, delete)
