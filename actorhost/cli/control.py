"""The commands that go through a running host."""

from __future__ import annotations

import json
from typing import Any

import click

from actorhost.cli.decorators import an_object, command
from actorhost.cli.output import fields, table, tell
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Kind, Message
from actorhost.ops.remote import ask, message
from actorhost.ops.site import Site
from actorhost.ops.views import View, duration_text, resident, run_id_of


def _ask(site: Site, sent: Message) -> Any:
    site.check_running()
    return ask(site.location, sent)


def _steer(site: Site, id: ObjectId, action: str, run: str, /, **args: Any) -> object:
    return _ask(site, message(Kind.COMMAND, id, "tasks", action, run_id_of(site.objects, id, run), **args))


@command("cancel", tell)
@an_object
@click.argument("run")
@click.option("--reason", default="cancelled by an operator", show_default=True)
def cancel(site: Site, id: ObjectId, run: str, reason: str) -> View:
    """Cancel a run."""
    return {"state": _steer(site, id, "cancel", run, reason=reason), "message": f"Cancelled {run}."}


@command("retry", tell)
@an_object
@click.argument("run")
def retry(site: Site, id: ObjectId, run: str) -> View:
    """Resume a failed run from its failed step."""
    return {"state": _steer(site, id, "retry", run), "message": f"Resumed {run}."}


@command("send-event", tell)
@an_object
@click.argument("run")
@click.argument("type")
@click.argument("payload", default="null")
@click.option("--id", "event_id", help="An event that is sent twice under one id counts once.")
def send_event(site: Site, id: ObjectId, run: str, type: str, payload: str, event_id: str | None) -> View:
    """Send a run an event. PAYLOAD is JSON."""
    try:
        value = json.loads(payload.lstrip("\N{BYTE ORDER MARK}"))
    except ValueError as error:
        raise InvalidInputError(
            f"""the payload is not JSON ({error}). Write true, 5, '"text"' or '{{"a": 1}}'."""
        ) from None
    sent = _steer(site, id, "send_event", run, type=type, payload=value, id=event_id)
    return {"sent": sent, "message": f"Sent {type} to {run}." if sent else f"{run} has had that event already."}


@command("evict", tell)
@an_object
def evict(site: Site, id: ObjectId) -> View:
    """Take an object out of memory."""
    evicted = _ask(site, message(Kind.EVICT, id))
    return {"evicted": evicted, "message": f"Evicted {id!r}." if evicted else f"{id!r} was not in memory."}


@command("delete", tell)
@an_object
@click.option("--yes", is_flag=True, help="Do not ask.")
def delete(site: Site, id: ObjectId, yes: bool) -> View:
    """Remove an object and all its data. This works without a host too."""
    if not yes:
        click.confirm(f"Delete {id!r} for good?", abort=True, err=True)
    site.delete(id)
    return {"deleted": True, "message": f"Deleted {id!r}."}


def _by_namespace(values: dict[str, Any]) -> str | None:
    return ", ".join(f"{namespace} {value}" for namespace, value in sorted(values.items())) or None


def _show_nodes(status: View) -> None:
    about = {"retention": duration_text(status["retention"]), "unowned_shards": _by_namespace(status["unowned"])}
    fields(status | about, ("location", "schema_version", "retention", "shards_per_namespace", "unowned_shards"))
    click.echo()
    rows = [
        {
            **node,
            "state": "silent" if not node["alive"] else "draining" if node["draining"] else "running",
            "shards": _by_namespace(node["shards"]) or "none",
            "code": _by_namespace({namespace: digest[:8] for namespace, digest in node["code"].items()}),
        }
        for node in status["nodes"]
    ]
    columns = ("address", "machine", "pid", "state", "shards", "code", "calls", "commits", "problem")
    table(rows, columns, title="Nodes", empty="No node is running.")


def _show_status(status: View) -> None:
    if "nodes" in status:
        _show_nodes(status)
        if all(node["problem"] for node in status["nodes"]):  # None has said what it has in memory.
            return
    else:
        fields(status, ("pid", "calls", "commits", "wakes", "sockets"))
    click.echo()
    rows = [resident(each) for each in status["residents"]]
    table(rows, ("namespace", "name", "why"), title="In memory", empty="No object is in memory.")


@command("status", _show_status)
def status(site: Site) -> View:
    """Show the running host, or a cluster's nodes and their shards; and which objects are awake and why."""
    return site.status()


COMMANDS = (status, cancel, retry, send_event, evict, delete)
