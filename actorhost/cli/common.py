"""What the commands share: their arguments, their errors, and output that is safe for a terminal."""

from __future__ import annotations

import functools
import json
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import click
from rich import box, filesize
from rich.console import Console
from rich.table import Table
from rich.text import Text

from actorhost.core.errors import ActorHostError
from actorhost.core.events import logger
from actorhost.ops.directory import Directory

Show = Callable[[Any], object]

CELL_CHARACTERS = 300

_TIMES = frozenset(
    {"alarm", "created_at", "deadline", "due", "finished_at", "next_wake", "settled_at", "started_at", "wake_at"}
)
_COLOURS = {
    "completed": "green",
    "failed": "red",
    "errored": "red",
    "held": "red",
    "running": "cyan",
    "waiting": "yellow",
}


def command(
    name: str, show: Show, *, failed: Callable[[Any], object] = lambda result: False
) -> Callable[..., click.Command]:
    """Make a command of a function that takes a `Directory` and gives JSON values, which `show` prints for people.

    It exits with 1 on an error or if the result has `failed`, and with 2 if it is misused.
    """

    def decorate(function: Callable[..., object]) -> click.Command:
        @click.command(name)
        @click.argument("directory")
        @click.option("--json", "as_json", is_flag=True, help="Print JSON.")
        @functools.wraps(function)
        def run(directory: str, as_json: bool, **arguments: Any) -> None:
            logger.addHandler(logging.NullHandler())  # A host without classes would complain of all that it finds.
            try:
                result = function(Directory(directory), **arguments)
            except (ActorHostError, OSError, UnicodeError) as error:
                if as_json:
                    click.echo(json.dumps({"error": str(error)}))
                raise click.ClickException(printable(str(error))) from None
            click.echo(json.dumps(result, indent=2)) if as_json else show(result)
            if failed(result):
                raise SystemExit(1)

        return run

    return decorate


def an_object(function: Callable[..., object]) -> Callable[..., object]:
    """Adds the arguments NAMESPACE and NAME, and passes on the id that they mean."""

    @click.argument("namespace")
    @click.argument("name")
    @functools.wraps(function)
    def with_id(directory: Directory, namespace: str, name: str, **arguments: Any) -> object:
        return function(directory, directory.find(namespace, name), **arguments)

    return with_id


def printable(text: str) -> str:
    """Stored text must not move the cursor, set the title or reorder a line."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def say(text: str, style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], *, title: str = "", empty: str = "") -> None:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    if not rows:
        return say(empty) if empty else None
    shown = [column for column in columns if any(_present(row, column) for row in rows)] or list(columns)
    grid = Table(
        title=Text(title, "bold") if title else None, title_justify="left", box=box.SIMPLE_HEAD, pad_edge=False
    )
    for column in shown:
        grid.add_column(Text(printable(column.replace("_", " "))), overflow="fold")
    for row in rows:
        grid.add_row(*(_cell(row, column) for column in shown))
    return _console().print(grid)


def fields(view: Mapping[str, Any], names: Sequence[str]) -> None:
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim")
    grid.add_column(overflow="fold")
    for name in names:
        if _present(view, name):
            grid.add_row(name.replace("_", " "), _cell(view, name))
    _console().print(grid)


def _console() -> Console:
    console = Console()
    # In a pipe nothing is folded, so that a line can be searched.
    return console if console.is_terminal else Console(width=100_000)


def _present(row: Mapping[str, Any], column: str) -> bool:
    return column == "name" or (row.get(column) is not None and row[column] is not False)


def _cell(row: Mapping[str, Any], column: str) -> Text:
    value = row.get(column)
    if column == "name" and value is None:
        value = row.get("id")
    if column in ("value", "payload", "input", "metadata", "result"):
        text = json.dumps(value, ensure_ascii=False)
    elif value is None or value is False:
        text = ""
    elif column in _TIMES:
        text = _when(datetime.fromisoformat(value))
    elif column == "size":
        text = filesize.decimal(value)
    elif column == "error":
        text = f"{value['name']}: {value['message']}"
    else:
        text = "yes" if value is True else str(value)
    cut = text if len(text) <= CELL_CHARACTERS else f"{text[:CELL_CHARACTERS]}..."
    return Text(printable(cut), _COLOURS.get(text, "") if column == "state" else "")


def _when(time: datetime) -> str:
    seconds = (time - datetime.now(UTC)).total_seconds()
    size, unit = next(
        (each for each in ((86_400, "d"), (3_600, "h"), (60, "m")) if abs(seconds) >= 2 * each[0]), (1, "s")
    )
    distance = f"{abs(seconds) / size:.0f}{unit}"
    return f"{time:%Y-%m-%d %H:%M:%S}Z ({f'in {distance}' if seconds > 0 else f'{distance} ago'})"
