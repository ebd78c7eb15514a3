"""Restoring or moving one object into a directory, and moving one out.

A copy is made in a draft folder of the destination, whose host adopts it by renaming it out of there. A move first puts
a note of the original beside the copy. So a note that has lost its copy shows that a killed move got that far.
"""

from __future__ import annotations

import contextlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from actorhost.core.errors import HostLockedError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Kind
from actorhost.opening import open_host
from actorhost.ops.copies import already_there, copy_object, fingerprint, make_durable
from actorhost.ops.local.backup import DRAFT_PREFIX, drafting
from actorhost.ops.local.directory import Directory
from actorhost.ops.local.host import ask_any_host, check_owner
from actorhost.ops.remote import message
from actorhost.ops.source import ObjectSource
from actorhost.store.files.disk import Disk
from actorhost.store.files.identity import exists
from actorhost.store.files.layout import object_path

_NOTE = ".moving"


def restore(source: ObjectSource, id: ObjectId, destination: Path, *, replace: bool) -> None:
    """Put a copy of one object into another directory, whose host may be running."""
    _check_destination(destination)
    with _drafted(source, id, destination, Disk(), replace=replace) as copy:
        _adopt(destination, id, copy, replace=replace)


def move_out(directory: Path, id: ObjectId, hand_over: Callable[[Callable[[], None]], None]) -> None:
    """Hold a stopped directory while `hand_over` runs. That is given the function that removes the object."""

    async def alone() -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                host = await stack.enter_async_context(open_host(directory, []))
            except HostLockedError:
                raise HostLockedError(f"a host is running on {directory}. Stop it, and then move {id!r}.") from None
            token = trio.lowlevel.current_trio_token()

            def remove() -> None:
                trio.from_thread.run(host.delete, id, trio_token=token)

            await trio.to_thread.run_sync(hand_over, remove)

    check_owner(directory)
    # A Ctrl-C between the copy and the removal would leave the object's work to be done in both places.
    trio.run(alone, restrict_keyboard_interrupt_to_checkpoints=True)


def move_in(
    source: ObjectSource, id: ObjectId, destination: Path, remove: Callable[[], None], *, replace: bool
) -> None:
    """If this is killed, calling it again finishes it, and keeps what the destination has written meanwhile."""
    _check_destination(destination)
    disk = Disk()
    if draft := _draft_of_killed_move(source, id, destination):
        disk.sync_directory(object_path(destination, id).parent)  # It may have been killed just before it did.
        remove()
        shutil.rmtree(draft, ignore_errors=True)
        return
    with _drafted(source, id, destination, disk, replace=replace) as copy:
        note = copy.with_suffix(_NOTE)
        try:
            disk.sync_directory(copy.parent)  # The note must never be there without its copy having been.
            note.write_bytes(fingerprint(source, id))
            make_durable(disk, note)
            for folder in (copy.parent, destination):
                disk.sync_directory(folder)
            _adopt(destination, id, copy, replace=replace)
            remove()
        finally:
            # It goes before a copy that was not adopted does.
            note.unlink(missing_ok=True)
            disk.sync_directory(copy.parent)


def _draft_of_killed_move(source: ObjectSource, id: ObjectId, destination: Path) -> Path | None:
    """The draft folder of a move that was killed after the adoption, unless the source has changed since."""
    if exists(object_path(destination, id)):
        for note in destination.glob(f"{DRAFT_PREFIX}*/{id.hex}{_NOTE}"):
            if note.read_bytes() == fingerprint(source, id) and not exists(note.with_suffix(".sqlite")):
                return note.parent
    return None


def _check_destination(destination: Path) -> None:
    """Raise unless it is new, or is a data directory of this user's."""
    if destination.exists():
        # A command that was killed may have left nothing but its draft in a new directory.
        held = destination.iterdir() if destination.is_dir() else None
        if held is None or any(not each.name.startswith(DRAFT_PREFIX) for each in held):
            Directory(destination)
    check_owner(destination)


@contextlib.contextmanager
def _drafted(source: ObjectSource, id: ObjectId, destination: Path, disk: Disk, *, replace: bool) -> Iterator[Path]:
    """A durable copy, for the length of a block."""
    if exists(object_path(destination, id)) and not replace:
        raise already_there(destination, id)
    with drafting(destination, disk) as draft:
        copy_object(source, id, copy := draft / object_path(destination, id).name)
        make_durable(disk, copy)
        yield copy


def _adopt(destination: Path, id: ObjectId, copy: Path, *, replace: bool) -> None:
    # The host may know the directory by another path, as in a container, so it is given the copy's place within it.
    ask_any_host(destination, message(Kind.RESTORE, id, "restore", copy.relative_to(destination), replace))
