"""The commands that copy objects."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from pathlib import Path

import click
from rich.console import Console

from actorhost.cli.decorators import an_object, command
from actorhost.cli.output import say, tell
from actorhost.core.ids import ObjectId
from actorhost.ops import transfer
from actorhost.ops.backup import back_up
from actorhost.ops.directory import Directory
from actorhost.ops.views import View

_destination = click.argument("destination", type=click.Path(path_type=Path))
_replace = click.option("--replace", is_flag=True, help="If the destination has the object, lose that one.")


@contextlib.contextmanager
def _tidy_on_sigterm() -> Iterator[None]:
    """Take SIGTERM as Ctrl-C, so that a half-made copy is cleared away."""
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            before = signal.signal(signal.SIGTERM, signal.default_int_handler)
            stack.callback(signal.signal, signal.SIGTERM, before)
        yield


def _show_backup(outcome: View) -> None:
    for problem in outcome["problems"]:
        say(f"Not copied: {problem}", "red")
    tell(outcome)


@command("backup", _show_backup, failed=lambda outcome: outcome["problems"])
@_destination
def backup(directory: Directory, destination: Path) -> View:
    """Copy every object to a new directory, while the host runs or not. The copy opens as a host's directory."""
    from rich.progress import Progress  # No other command should pay for importing it.

    console = Console(stderr=True)
    console.quiet = not console.is_terminal  # Older versions of rich print a line even for a bar that is disabled.
    with _tidy_on_sigterm(), Progress(console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task("Copying")
        copied, problems = back_up(
            directory, destination, lambda done, total: bar.update(task, completed=done, total=total)
        )
    message = f"Copied {copied:,} object{'s' * (copied != 1)} to {destination}."
    return {"copied": copied, "problems": problems, "message": message}


@command("restore", tell)
@an_object
@_destination
@_replace
def restore(directory: Directory, id: ObjectId, destination: Path, replace: bool) -> View:
    """Copy one object from DIRECTORY, such as a backup, to DESTINATION, whose host may be running."""
    transfer.restore(directory, id, destination, replace=replace)
    return {"message": f"Restored {id!r} to {destination}."}


@command("move", tell)
@an_object
@_destination
@_replace
def move(directory: Directory, id: ObjectId, destination: Path, replace: bool) -> View:
    """Like restore, and then remove the object from DIRECTORY, whose host must be stopped.

    If it is killed, run it again before starting that host.
    """
    transfer.move(directory, id, destination, replace=replace)
    return {"message": f"Moved {id!r} to {destination}."}


COMMANDS = (backup, restore, move)
