"""The commands that only read. They wake nothing, and need neither a host nor the program's code."""

from __future__ import annotations

from typing import Any

import click

from actorhost.cli.common import an_object, command, fields, printable, say, table
from actorhost.core.checks import check_choice
from actorhost.core.errors import ActorHostError
from actorhost.host.ids import ObjectId
from actorhost.ops import views
from actorhost.ops.check import problems, rebuild_index
from actorhost.ops.directory import Directory
from actorhost.ops.views import View

_RUN_COLUMNS = ("run_id", "definition", "idempotency_key", "state", "why", "wake_at", "created_at")

_limit = click.option("--limit", default=views.SHOWN_ROWS, show_default=True, type=click.IntRange(1, 2**62))


def _show_listing(listing: View) -> None:
    if "namespaces" in listing:
        return table(
            listing["namespaces"], ("namespace", "objects", "size", "next_wake"), empty="There are no objects."
        )
    table(listing["objects"], ("name", "size", "next_wake", "held", "problem"), empty="There are no objects.")
    return say(f"For more, add: --after {listing['next']}", "dim") if listing["next"] else None


@command("ls", _show_listing)
@click.argument("namespace", required=False)
@_limit
@click.option("--after", default="", metavar="ID", help="Begin after this id.")
def ls(directory: Directory, namespace: str | None, limit: int, after: str) -> View:
    """List the namespaces, or the objects of one, with their sizes and next wakes."""
    if namespace is None:
        return {"namespaces": views.list_namespaces(directory)}
    listings = directory.listings(directory.namespace(namespace), after.strip().lower(), limit + 1)
    more = listings[limit - 1][0].hex if len(listings) > limit else None
    return {"objects": views.list_objects(directory, listings[:limit]), "next": more}


def _show_object(view: View) -> None:
    fields(view, ("namespace", "name", "id", "file", "size", "next_wake", "alarm", "held"))
    for part, columns in {
        "keys": ("key", "value"),
        "tables": ("table", "rows"),
        "schedules": ("id", "callback", "state", "due", "repeats", "payload", "error"),
        "runs": _RUN_COLUMNS,
        "streams": ("stream_id", "state", "tag", "chunks"),
        "jobs": ("capability", "name", "id", "state", "due", "error"),
    }.items():
        if rows := view[part]:
            total = view["counts"].get(part, len(rows))
            click.echo()
            table(rows, columns, title=part.title() + (f" ({len(rows):,} of {total:,})" if total > len(rows) else ""))


@command("show", _show_object)
@an_object
@_limit
def show(directory: Directory, id: ObjectId, limit: int) -> View:
    """Show one object's keys, tables, schedules, runs, streams and jobs. NAME may be an id."""
    return views.show_object(directory, id, limit)


def _show_runs(found: View) -> None:
    table(found["runs"], ("namespace", "name", *_RUN_COLUMNS), empty="No run matches.")
    if found["more"]:
        say("There are older ones. Raise --limit to see them.", "dim")
    for problem in found["problems"]:
        click.echo(f"Not read: {printable(problem)}", err=True)


@command("runs", _show_runs, failed=lambda found: found["problems"])
@click.argument("namespace", required=False)
@click.argument("name", required=False)
@click.option("--state", multiple=True, help=f"One of {', '.join(views.RUN_STATES)}. May be repeated.")
@click.option("--definition", help="The name of a task.")
@_limit
def runs(
    directory: Directory,
    namespace: str | None,
    name: str | None,
    state: tuple[str, ...],
    definition: str | None,
    limit: int,
) -> View:
    """List the newest runs, and why each is where it is: of all objects, of a namespace, or of one."""
    states = [check_choice(each, views.RUN_STATES, "--state") for text in state for each in text.split(",")]
    if namespace is not None and name is not None:
        ids = [directory.find(namespace, name)]
    else:
        ids = [id for id, _ in directory.listings(namespace and directory.namespace(namespace))]
    unread: list[str] = []

    def of(id: ObjectId) -> list[View]:
        try:
            return views.runs_of(directory, id, states or views.RUN_STATES, definition, limit + 1)
        except ActorHostError as error:
            unread.extend([str(error)] if directory.file(id).exists() else [])
            return []

    found = views.newest_runs((run for id in ids for run in of(id)), limit + 1)
    return {"runs": found[:limit], "more": len(found) > limit, "problems": unread}


def _show_run(run: View) -> None:
    details = ("settled_at", "deadline", "attempt", "status_message", "input", "metadata", "result")
    fields(run, ("namespace", "name", *_RUN_COLUMNS, *details))
    click.echo()
    steps = [
        {**step, "attempts": step["attempts"] or None, "cut_off": step["cut_off"] or None} for step in run["steps"]
    ]
    columns = ("name", "kind", "state", "attempts", "cut_off", "started_at", "finished_at", "wake_at", "error")
    table(steps, columns, title="Steps", empty="It has reached no step.")
    errors = [run["error"], *(step["error"] for step in reversed(steps) if step["state"] == "waiting")]
    for line in next((error["traceback"] for error in errors if error), "").splitlines():
        say(line, "red")


@command("steps", _show_run)
@an_object
@click.argument("run")
def steps(directory: Directory, id: ObjectId, run: str) -> View:
    """Show one run's steps, with their attempts, times and errors. RUN is its id or its idempotency key."""
    return views.show_run(directory, id, run)


def _show_rows(result: View) -> None:
    # The space keeps a user's column from being taken for one of ours, such as `size`.
    columns = [f"{column}{' ' * (position + 1)}" for position, column in enumerate(result["columns"])]
    rows: list[dict[str, Any]] = [
        {column: "NULL" if cell is None else cell for column, cell in zip(columns, row, strict=True)}
        for row in result["rows"]
    ]
    table(rows, columns, empty="No rows.")


@command("sql", _show_rows)
@an_object
@click.argument("query")
def sql(directory: Directory, id: ObjectId, query: str) -> View:
    """Run one statement that reads an object's file."""
    return views.query(directory, id, query)


def _show_check(result: View) -> None:
    if result["rebuilt"]:
        say("Rebuilt the index.")
    for problem in result["problems"]:
        say(problem, "red")
    if any("index" in problem for problem in result["problems"]):
        say("To mend the index, stop the host and add --rebuild.")
    if not result["problems"]:
        say("All files are sound, and everything that is to wake will.", "green")


@command("check", _show_check, failed=lambda result: result["problems"])
@click.option(
    "--rebuild", is_flag=True, help="First build the wake index again from the files. No host may be running."
)
def check(directory: Directory, rebuild: bool) -> View:
    """Verify every file, and the wake index."""
    if rebuild:
        rebuild_index(directory)
    return {"rebuilt": rebuild, "problems": list(problems(directory))}


COMMANDS = (ls, show, runs, steps, sql, check)
