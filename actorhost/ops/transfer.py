"""Restoring or moving one object to another directory.

A copy is made in a draft folder of the destination, whose host adopts it by renaming it out of there. A move first puts
a note of the original beside the copy. So a note that has lost its copy shows that a killed move got that far.
"""

from __future__ import annotations

import contextlib
import json
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

import trio

from actorhost.core.errors import HostLockedError, InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Kind
from actorhost.opening import open_host
from actorhost.ops.backup import DRAFT_PREFIX, copy_object, drafting, make_durable
from actorhost.ops.directory import Directory, stamp
from actorhost.ops.remote import ask_any_host, check_owner, message
from actorhost.store.files.disk import Disk, exists
from actorhost.store.files.layout import object_path

_NOTE = ".moving"


def restore(source: Directory, id: ObjectId, destination: Path, *, replace: bool) -> None:
    """Put a copy of one object into another directory, whose host may be running."""
    destination = _checked(source, destination)
    with _drafted(source, id, destination, Disk(), replace=replace) as copy:
        _adopt(destination, id, copy, replace=replace)


def move(source: Directory, id: ObjectId, destination: Path, *, replace: bool) -> None:
    """The source's host must be stopped, or it could acknowledge writes that the copy lacks.

    If this is killed, calling it again finishes it, and keeps what the destination has written meanwhile.
    """

    async def alone() -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                host = await stack.enter_async_context(open_host(source.path, []))
            except HostLockedError:
                raise HostLockedError(f"a host is running on {source.path}. Stop it, and then move {id!r}.") from None
            token = trio.lowlevel.current_trio_token()

            def remove() -> None:
                trio.from_thread.run(host.delete, id, trio_token=token)

            await trio.to_thread.run_sync(_move, source, id, _checked(source, destination), replace, remove)

    check_owner(source.path)
    # A Ctrl-C between the copy and the removal would leave the object's work to be done in both places.
    trio.run(alone, restrict_keyboard_interrupt_to_checkpoints=True)


def _move(source: Directory, id: ObjectId, destination: Path, replace: bool, remove: Callable[[], None]) -> None:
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
            note.write_bytes(_fingerprint(source, id))
            make_durable(disk, note)
            for folder in (copy.parent, destination):
                disk.sync_directory(folder)
            _adopt(destination, id, copy, replace=replace)
            remove()
        finally:
            # It goes before a copy that was not adopted does.
            note.unlink(missing_ok=True)
            disk.sync_directory(copy.parent)


def _draft_of_killed_move(source: Directory, id: ObjectId, destination: Path) -> Path | None:
    """If the destination has adopted the object just as the source still has it."""
    if exists(object_path(destination, id)):
        for note in destination.glob(f"{DRAFT_PREFIX}*/{id.hex}{_NOTE}"):
            if note.read_bytes() == _fingerprint(source, id) and not exists(note.with_name(source.file(id).name)):
                return note.parent
    return None


def _fingerprint(source: Directory, id: ObjectId) -> bytes:
    return json.dumps([str(source.file(id)), stamp(source.file(id))]).encode()


def _checked(source: Directory, destination: Path) -> Path:
    destination = destination.expanduser().resolve()
    if destination == source.path:
        raise InvalidInputError("the object is to come from one directory and go to another")
    if destination.exists():
        # A command that was killed may have left nothing but its draft in a new directory.
        held = destination.iterdir() if destination.is_dir() else None
        if held is None or any(not each.name.startswith(DRAFT_PREFIX) for each in held):
            Directory(destination)
    check_owner(destination)
    return destination


@contextlib.contextmanager
def _drafted(source: Directory, id: ObjectId, destination: Path, disk: Disk, *, replace: bool) -> Iterator[Path]:
    """A durable copy, for the length of a block."""
    if exists(object_path(destination, id)) and not replace:
        raise InvalidInputError(f"{destination} has {id!r} already. To lose that one, pass --replace.")
    with drafting(destination, disk) as draft:
        copy_object(source, id, copy := draft / source.file(id).name)
        make_durable(disk, copy)
        yield copy


def _adopt(destination: Path, id: ObjectId, copy: Path, *, replace: bool) -> None:
    # The host may know the directory by another path, as in a container, so it is given the copy's place within it.
    ask_any_host(destination, message(Kind.RESTORE, id, "restore", copy.relative_to(destination), replace))
