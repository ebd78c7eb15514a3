"""Text, tables and fields for people to read, safe for a terminal and fitted to its width."""

from __future__ import annotations

import contextlib
import json
import shlex
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

import attrs
import click
from rich import filesize
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from actorhost.core.text import printable

CELL_CHARACTERS = 300
WHY_CHARACTERS = 800
"""One sentence may have two errors in it: why a run is being undone, and what holds that up."""
WIDEST_COLUMN = 36
"""When room is short, a wider cell does not widen its column: its row goes on in the next line."""
NARROWEST_PROSE = 30

_GAP = 2
_JSON = frozenset({"value", "payload", "input", "metadata", "result"})
_PROSE = frozenset({"why", "error", "problem", "value", "payload", "arguments"})
_LINKS = frozenset({"parent", "target", "to"})
_TIMES = frozenset(
    {"alarm", "created_at", "deadline", "due", "finished_at", "next_wake", "settled_at", "started_at", "wake_at"}
)
_COLOURS = {
    "completed": "green",
    "failed": "red",
    "errored": "red",
    "held": "red",
    "silent": "red",
    "compensating": "magenta",
    "draining": "yellow",
    "running": "cyan",
    "waiting": "yellow",
}


def say(text: str, style: str = "") -> None:
    Console().print(Text(printable(text), style), soft_wrap=True)


def tell(outcome: Mapping[str, Any]) -> None:
    """Show how a command that changes or copies something went."""
    say(outcome["message"])


@attrs.define
class Column:
    """Its texts are printable already."""

    heading: str
    cells: list[str]
    brief: list[str] | None = None
    """The same in fewer words."""
    prose: bool = False
    """It may be wrapped. Nothing else is, so that names and ids can be copied."""
    colours: Mapping[str, str] = attrs.field(factory=dict)
    width: int = attrs.field(init=False)

    def __attrs_post_init__(self) -> None:
        self.measure()

    def measure(self, widest: float = float("inf")) -> None:
        self.width = max([cell_len(self.heading), *(size for size in map(cell_len, self.cells) if size <= widest)])


def table(rows: Iterable[Mapping[str, Any]], columns: Sequence[str], *, title: str = "", empty: str = "") -> None:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    if not rows:
        return say(empty) if empty else None
    if title:
        say(title, "bold")
    shown = [column for column in columns if any(_present(row, column) for row in rows)] or list(columns)
    return grid(
        [
            Column(
                column.removesuffix("_at").replace("_", " "),
                [_cell(row, column) for row in rows],
                brief=[_distance(row[column]) if row.get(column) else "" for row in rows] if column in _TIMES else None,
                prose=column in _PROSE,
                colours=_COLOURS if column == "state" else {},
            )
            for column in shown
        ]
    )


def grid(columns: Sequence[Column]) -> None:
    """In a pipe each row is one line, so that it can be searched. On a terminal what does not fit goes below it."""
    console = Console()
    beside, below = _fit(list(columns), console.width) if console.is_terminal else (list(columns), [])
    lines = _row(console, beside, [(column.heading, "bold") for column in beside])
    for index in range(len(columns[0].cells)):
        lines += _row(console, beside, [(text := each.cells[index], each.colours.get(text, "")) for each in beside])
        for column in below:
            if text := column.cells[index]:
                labelled = Text.assemble((f"{column.heading}: ", "dim"), text)
                parts = _wrapped(console, labelled, console.width - 2 * _GAP) if column.prose else [labelled]
                lines += [Text(" " * 2 * _GAP) + part for part in parts]
    _print(console, lines)


def fields(view: Mapping[str, Any], names: Sequence[str]) -> None:
    console = Console()
    shown = [name for name in names if _present(view, name)]
    indent = max(map(len, shown), default=0) + _GAP
    lines = []
    for name in shown:
        text = Text(cell := _cell(view, name), _COLOURS.get(cell, "") if name == "state" else "")
        parts = _wrapped(console, text, console.width - indent) if name in _PROSE | _JSON else [text]
        for label, part in zip([name.replace("_", " "), *[""] * len(parts)], parts, strict=False):
            lines.append(Text.assemble((label.ljust(indent), "dim"), part))
    _print(console, lines)


def _fit(beside: list[Column], room: int) -> tuple[list[Column], list[Column]]:
    """The columns that stay side by side, and those that go below each row."""
    below: list[Column] = []

    def fits() -> bool:
        spare = room - sum(column.width + _GAP for column in beside[:-1])
        return spare >= min(beside[-1].width, NARROWEST_PROSE if beside[-1].prose else room + 1)

    def lower(column: Column) -> None:
        beside[:] = [each for each in beside if each is not column]
        below.append(column)

    for column in beside[1:]:
        if column.prose and not fits():
            lower(column)
    if not fits():
        for column in beside:
            column.cells = column.brief or column.cells
            column.measure(WIDEST_COLUMN)
    while len(beside) > 1 and not fits():
        lower(max(beside[1:], key=lambda column: column.width))
    return beside, below


def _row(console: Console, columns: Sequence[Column], cells: Sequence[tuple[str, str]]) -> list[Text]:
    lines, start, used = [Text()], 0, 0
    for column, (text, style) in zip(columns, cells, strict=True):
        wraps = column.prose and column is columns[-1]
        for part in _wrapped(console, Text(text), console.width - start) if wraps else [Text(text, style)]:
            if part:
                if used and used + _GAP > start:
                    lines.append(Text())
                    used = 0
                lines[-1].append(" " * (start - used)).append_text(part)
                used = start + part.cell_len
        start += column.width + _GAP
    return lines


def _wrapped(console: Console, text: Text, room: int) -> Sequence[Text]:
    return list(text.wrap(console, max(room, _GAP), overflow="fold")) if console.is_terminal else [text]


def _print(console: Console, lines: Sequence[Text]) -> None:
    for line in lines:
        line.rstrip()
    if console.is_terminal:
        console.print(Text("\n").join(lines), soft_wrap=True)
    else:
        click.echo("\n".join(line.plain for line in lines))


def _present(row: Mapping[str, Any], column: str) -> bool:
    return column in ("name", "value") or (row.get(column) is not None and row[column] is not False)


def _cell(row: Mapping[str, Any], column: str) -> str:
    value = row.get(column)
    if column == "name" and value is None:
        value = row.get("id")
    if not _present(row, column):
        text = ""
    elif column in _JSON:
        text = json.dumps(value, ensure_ascii=False)
    elif column in _TIMES:
        text = f"{datetime.fromisoformat(row[column]):%Y-%m-%d %H:%M:%S}Z ({_distance(row[column])})"
    elif column in _LINKS:
        return printable(as_arguments(row[column]))
    elif column == "size":
        text = filesize.decimal(row[column])
    elif column == "error":
        text = f"{row[column]['name']}: {row[column]['message']}"
    else:
        text = "yes" if value is True else str(value)
    most = WHY_CHARACTERS if column == "why" else CELL_CHARACTERS
    return printable(text if len(text) <= most or column == "file" else f"{text[:most]}...")


def as_arguments(link: Mapping[str, Any]) -> str:
    """An object, and its run if there is one, for a shell. Its id stands in for a name that could not be pasted."""
    name = link["name"]
    if name is None or not name.isprintable() or name.startswith("--") or len(name) > len(link["id"]):
        name = link["id"]
    return shlex.join([link["namespace"], name, *filter(None, [link.get("run_id")])])


def span(seconds: float) -> str:
    """A length of time, roughly."""
    size, unit = next((each for each in ((86_400, "d"), (3_600, "h"), (60, "m")) if seconds >= 2 * each[0]), (1, "s"))
    return f"{seconds / size:.0f}{unit}"


def _distance(time: str) -> str:
    seconds = (datetime.fromisoformat(time) - datetime.now(UTC)).total_seconds()
    return f"in {span(seconds)}" if seconds > 0 else f"{span(abs(seconds))} ago"


def show_rows(result: Mapping[str, Any]) -> None:
    """Nothing is cut short here: this is the way to see all of a value."""
    if not result["rows"]:
        return say("No rows.")
    return grid(
        [
            Column(printable(name), ["NULL" if cell is None else printable(str(cell)) for cell in cells])
            for name, *cells in zip(result["columns"], *result["rows"], strict=True)
        ]
    )


@contextlib.contextmanager
def progress_bar(doing: str) -> Iterator[Callable[[int, int], None]]:
    """Gives a function to call with how many are done, and of how many. Only a terminal shows it."""
    from rich.progress import MofNCompleteColumn, Progress  # No other command should pay for importing it.

    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # Older versions of rich print a line even for a bar that is disabled.
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(doing, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)
