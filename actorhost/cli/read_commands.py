"""The commands that only read. They wake nothing, and need neither a host nor the program's code."""

from __future__ import annotations

from datetime import datetime

import click

from actorhost.cli.decorators import an_object, command
from actorhost.cli.output import Column, fields, grid, say, span, table
from actorhost.core.checks import check_choice
from actorhost.core.errors import InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.core.text import printable
from actorhost.ops.check import IndexProblem, problems
from actorhost.ops.query import run_query
from actorhost.ops.site import Site
from actorhost.ops.source import find_namespace, find_object
from actorhost.ops.views.common import SHOWN_ROWS, View
from actorhost.ops.views.messages import arguments_text
from actorhost.ops.views.objects import list_namespaces, page_of_objects, show_object
from actorhost.ops.views.runs import RUN_STATES, list_runs, show_run

_RUN_COLUMNS = (
    "run_id",
    "definition",
    "idempotency_key",
    "state",
    "round",
    "queue",
    "parent",
    "created_at",
    "wake_at",
    "why",
)
_MESSAGE_COLUMNS = ("id", "to", "what", "state", "behind", "due", "failures", "run_id", "step", "arguments", "error")

_limit = click.option(
    "--limit",
    default=SHOWN_ROWS,
    type=click.IntRange(1, 2**62),
    metavar="N",
    help="How many rows to show.",
    show_default=True,
)


def _show_listing(listing: View) -> None:
    if "namespaces" in listing:
        return table(
            listing["namespaces"], ("namespace", "objects", "size", "next_wake"), empty="There are no objects."
        )
    by_name = sorted(listing["objects"], key=lambda each: (each["name"] is None, each["name"] or each["id"]))
    table(by_name, ("name", "size", "next_wake", "held", "deleted", "problem"), empty="There are no objects.")
    return say(f"For more, add: --after {listing['next']}", "dim") if listing["next"] else None


@command("ls", _show_listing, tells_if_stopped=True)
@click.argument("namespace", required=False)
@_limit
@click.option("--after", default="", metavar="ID", help="Begin after this id.")
def ls(site: Site, namespace: str | None, limit: int, after: str) -> View:
    """List the namespaces, or the objects of one, with their sizes and next wakes."""
    if namespace is None:
        return {"namespaces": list_namespaces(site.objects)}
    return page_of_objects(site.objects, find_namespace(site.objects, namespace), after.strip().lower(), limit)


def _show_object(view: View) -> None:
    fields(view, ("namespace", "name", "id", "file", "size", "next_wake", "alarm", "held"))
    if view["deleted"]:
        say("It has been deleted, and is still delivering its messages. It goes once they have arrived.", "yellow")
    messages = [
        {**each, "arguments": arguments_text(each), "failures": each["failures"] or None} for each in view["messages"]
    ]
    view = {**view, "messages": messages}
    for part, columns in {
        "keys": ("key", "value"),
        "tables": ("table", "rows"),
        "schedules": ("id", "callback", "state", "due", "repeats", "payload", "error"),
        "runs": _RUN_COLUMNS,
        "messages": _MESSAGE_COLUMNS,
        "streams": ("stream_id", "state", "tag", "chunks"),
        "jobs": ("capability", "name", "id", "state", "due", "error"),
    }.items():
        if rows := view[part]:
            total = view["counts"].get(part, len(rows))
            click.echo()
            table(rows, columns, title=part.title() + (f" ({len(rows):,} of {total:,})" if total > len(rows) else ""))


@command("show", _show_object, tells_if_stopped=True)
@an_object
@_limit
def show(site: Site, id: ObjectId, limit: int) -> View:
    """Show one object's keys, tables, schedules, runs, undelivered messages, streams and jobs. NAME may be an id."""
    return show_object(site.objects, id, limit)


def _show_runs(found: View) -> None:
    table(found["runs"], ("namespace", "name", *_RUN_COLUMNS), empty="No run matches.")
    if found["more"]:
        say("There are older ones. Raise --limit to see them.", "dim")
    for problem in found["problems"]:
        click.echo(f"Not read: {printable(problem)}", err=True)


def _states(context: click.Context, option: click.Parameter, given: tuple[str, ...]) -> list[str]:
    try:
        return [check_choice(each, RUN_STATES, "a state") for text in given for each in text.split(",")]
    except InvalidInputError as error:
        raise click.BadParameter(printable(str(error))) from None


@command("runs", _show_runs, failed=lambda found: found["problems"], tells_if_stopped=True)
@click.argument("namespace", required=False)
@click.argument("name", required=False)
@click.option("--state", multiple=True, callback=_states, help=f"One of {', '.join(RUN_STATES)}. May be repeated.")
@click.option("--definition", help="The name of a task.")
@_limit
def runs(
    site: Site,
    namespace: str | None,
    name: str | None,
    state: list[str],
    definition: str | None,
    limit: int,
) -> View:
    """List the newest runs, and why each is where it is: of all objects, of a namespace, or of one."""
    if namespace is not None and name is not None:
        ids = [find_object(site.objects, namespace, name)]
    else:
        ids = [
            id
            for id, _ in site.objects.listings(None if namespace is None else find_namespace(site.objects, namespace))
        ]
    return list_runs(site.objects, ids, state or RUN_STATES, definition, limit)


def _took(step: View) -> str | None:
    if step["finished_at"] is None:
        return None
    seconds = (datetime.fromisoformat(step["finished_at"]) - datetime.fromisoformat(step["started_at"])).total_seconds()
    return f"{seconds * 1000:.0f}ms" if seconds < 2 else span(seconds)


def _step_row(step: View) -> View:
    """Of a compensation, the journal has when it was registered and not when it began."""
    is_compensation = step["kind"] == "compensation"
    return {
        **step,
        **({"started_at": None} if is_compensation else {"took": _took(step), "finished_at": None}),
        "attempts": step["attempts"] or None,
        "cut_off": step["cut_off"] or None,
        "method": step["target"] and step["target"]["method"],
    }


def _show_run(run: View) -> None:
    who = ("namespace", "name", "run_id", "definition", "idempotency_key", "parent", "queue", "round")
    where = ("state", "why", "status_message", "attempt", "created_at", "wake_at", "settled_at", "deadline")
    fields(run, (*who, *where, "input", "metadata", "result"))
    click.echo()
    steps = [_step_row(step) for step in run["steps"]]
    what, when = ("name", "kind", "state", "attempts", "cut_off"), ("started_at", "took", "finished_at", "wake_at")
    table(steps, (*what, *when, "target", "method", "error"), title="Steps", empty="It has reached no step.")
    errors = [run["error"], *(step["error"] for step in reversed(run["steps"]) if step["finished_at"] is None)]
    if error := next(filter(None, [*errors, run["cause"] and run["cause"]["error"]]), None):
        click.echo()
        for line in (error["traceback"] or f"{error['name']}: {error['message']}").rstrip().split("\n"):
            say(line.rstrip(" "), "red")


@command("steps", _show_run, tells_if_stopped=True)
@an_object
@click.argument("run")
def steps(site: Site, id: ObjectId, run: str) -> View:
    """Show one run's steps: their attempts, times, targets and errors. RUN is its id or its idempotency key."""
    return show_run(site.objects, id, run)


def _show_rows(result: View) -> None:
    """Nothing is cut short here: this is the way to see all of a value."""
    if not result["rows"]:
        return say("No rows.")
    return grid(
        [
            Column(printable(name), ["NULL" if cell is None else printable(str(cell)) for cell in cells])
            for name, *cells in zip(result["columns"], *result["rows"], strict=True)
        ]
    )


@command("sql", _show_rows)
@an_object
@click.argument("query")
def sql(site: Site, id: ObjectId, query: str) -> View:
    """Run one statement that reads an object's database."""
    return run_query(site.objects, id, query)


def _show_check(result: View) -> None:
    if result["rebuilt"]:
        say("Rebuilt the index.")
    for problem in result["problems"]:
        say(problem, "red")
    if any(isinstance(problem, IndexProblem) for problem in result["problems"]):
        say("To mend the index, stop the host and add --rebuild.")
    if not result["problems"]:
        say("All files are sound, and everything that is to wake will.", "green")


@command("check", _show_check, failed=lambda result: result["problems"])
@click.option(
    "--rebuild", is_flag=True, help="First build the wake index again from the objects. No host may be running."
)
def check(site: Site, rebuild: bool) -> View:
    """Verify every object, and the wake index."""
    if rebuild:
        site.rebuild_index()
    return {"rebuilt": rebuild, "problems": list(problems(site.objects))}


COMMANDS = (ls, show, runs, steps, sql, check)
