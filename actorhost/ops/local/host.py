"""Finds the host of a directory, or stands in for it."""

from __future__ import annotations

import contextlib
import os
from pathlib import Path
from typing import Any

import trio

from actorhost.core.errors import HostClosedError, HostLockedError, StorageFaultError, UsageError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.message import Kind, Message
from actorhost.host.handle import Host, client_of
from actorhost.host.settings import check_settings
from actorhost.opening import hosting
from actorhost.ops.local.directory import Directory
from actorhost.ops.remote import PATIENCE_SECONDS, ask, message
from actorhost.ops.views.messages import outbox_rows
from actorhost.remote.unix import SAME_TMP, dial
from actorhost.storage.errors import translating_errors
from actorhost.store.files.disk import Disk
from actorhost.store.files.identity import exists
from actorhost.store.files.layout import LOCK_FILE, object_path
from actorhost.store.local.rebuilding import rebuild
from actorhost.store.local.store import locked

TAKEOVER_SECONDS = 0.5
"""How long a command waits for a successor, where a host has left its socket behind."""


def check_running(directory: Path) -> None:
    trio.run(_check_running, directory)


async def _check_running(directory: Path) -> None:
    with trio.move_on_after(TAKEOVER_SECONDS), contextlib.suppress(FileNotFoundError):
        while True:
            with contextlib.suppress(ConnectionRefusedError), dial(directory, as_operator=True):
                return
            await trio.sleep(TAKEOVER_SECONDS / 25)
    raise HostClosedError(f"no host is running on {directory}. Start the program, and ask again. {SAME_TMP}")


def stats(directory: Path, patience: float = PATIENCE_SECONDS) -> dict[str, Any]:
    check_running(directory)
    answer: dict[str, Any] = ask(directory, message(Kind.STATS), patience=patience)
    return answer


def ask_any_host(directory: Path, message: Message) -> Any:
    """Send a message that runs none of the program's code. If no host is running, open one with no classes for it."""

    async def alone() -> Any:
        async with _host_without_classes(directory) as host:
            return await make_call(client_of(host), message)

    with contextlib.suppress(HostClosedError):
        check_running(directory)
        return ask(directory, message)
    check_owner(directory)
    try:
        return trio.run(alone)
    except HostLockedError:
        raise HostLockedError(
            f"a host has {directory} open and cannot be reached. If it is starting or stopping, ask again. {SAME_TMP}"
        ) from None


def _host_without_classes(directory: Path) -> contextlib.AbstractAsyncContextManager[Host]:
    """It has no socket, since clients that are waiting for the program must not find it."""
    return hosting(directory, check_settings([]), reachable=False)


def delete(directory: Path, id: ObjectId) -> None:
    """Remove an object. On a full disk no host can start, and this is how an operator makes room."""
    try:
        ask_any_host(directory, message(Kind.DELETE, id))
    except StorageFaultError as fault:
        disk, path = Disk(), object_path(directory, id)
        with locked(directory, disk), translating_errors(path):
            if exists(path) and outbox_rows(Directory(directory), id):
                raise StorageFaultError(
                    f"{id!r} has messages for other objects, which would be lost, since no host can start to keep "
                    f"them ({fault}). Nothing was deleted. Make room in another way, and ask again."
                ) from None
            disk.remove(path)
        with contextlib.suppress(StorageFaultError, HostLockedError):  # An entry without a file does no harm.
            trio.run(_forget, directory, id)


async def _forget(directory: Path, id: ObjectId) -> None:
    async with _host_without_classes(directory) as host:
        if not exists(host.path(id)):
            await host.delete(id)


def rebuild_index(directory: Path) -> None:
    try:
        with locked(directory, disk := Disk()):
            rebuild(disk, directory)
    except HostLockedError:
        raise HostLockedError(f"a host has {directory} open. Stop it before you rebuild the index.") from None


def check_owner(directory: Path) -> None:
    """Refuse any user but the host's. Root could go ahead, and would leave files that the host cannot open."""
    with contextlib.suppress(FileNotFoundError):
        if (owner := (directory / LOCK_FILE).stat().st_uid) != os.geteuid():
            raise UsageError(f"the host of {directory} runs as user {owner}. Run this command as that user.")
