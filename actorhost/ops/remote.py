"""The operator's end of a host's control socket."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

import trio

from actorhost.control import carry_out, find_sockets
from actorhost.core.errors import ActorHostError, HostClosedError, HostLockedError, StorageFaultError, UsageError
from actorhost.core.ids import ObjectId
from actorhost.opening import open_host
from actorhost.storage.errors import translating_errors
from actorhost.store.files.disk import Disk, exists
from actorhost.store.files.layout import LOCK_FILE, object_path
from actorhost.store.local.store import locked

PATIENCE_SECONDS = 60

_SAME_TMP = "If it runs in a container or with a private /tmp, run this command there."


class CommandFailedError(ActorHostError):
    """The host refused a command, or could not carry it out."""


def ask(
    directory: Path, command: str, id: ObjectId | None = None, /, *, patience: float = PATIENCE_SECONDS, **args: object
) -> Any:
    """Have the running host do something. `HostClosedError` means that there is none."""
    try:
        address = find_sockets(directory, (directory / LOCK_FILE).stat().st_uid)[0]
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience)
            connection.connect(str(address))
            connection.sendall(json.dumps(_request(command, id, args)).encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as answers:
                text = answers.read()
    except (IndexError, FileNotFoundError, ConnectionRefusedError):
        raise HostClosedError(
            f"no host is running on {directory}. Start the program, and ask again. {_SAME_TMP}"
        ) from None
    except PermissionError:
        raise UsageError(f"only the user who runs the host on {directory} may control it") from None
    except OSError:
        text = b""
    try:
        answer = json.loads(text)
    except ValueError:
        raise CommandFailedError("the host did not answer. The command may or may not have been carried out.") from None
    if "error" in answer:
        raise CommandFailedError(answer["error"])
    return answer["result"]


def ask_any_host(directory: Path, command: str, id: ObjectId, **args: Any) -> Any:
    """For a command that runs none of the program's code: if no host is running, one with no classes will do."""

    async def alone() -> Any:
        async with open_host(directory, []) as host:
            return await carry_out(host, directory, _request(command, id, args))

    with contextlib.suppress(HostClosedError):
        return ask(directory, command, id, **args)
    check_owner(directory)
    try:
        return trio.run(alone)
    except HostLockedError:
        raise HostLockedError(
            f"a host has {directory} open and cannot be reached. If it is starting or stopping, ask again. {_SAME_TMP}"
        ) from None


def delete(directory: Path, id: ObjectId) -> None:
    """Remove an object. On a full disk no host can start, and this is how an operator makes room."""
    try:
        ask_any_host(directory, "delete", id)
    except StorageFaultError:
        disk, path = Disk(), object_path(directory, id)
        with locked(directory, disk), translating_errors(path):
            disk.remove(path)
        with contextlib.suppress(StorageFaultError, HostLockedError):  # An entry without a file does no harm.
            trio.run(_forget, directory, id)


async def _forget(directory: Path, id: ObjectId) -> None:
    async with open_host(directory, []) as host:
        if not exists(host.path(id)):
            await host.delete(id)


def check_owner(directory: Path) -> None:
    """Root could go ahead, and would leave files that the host cannot open."""
    with contextlib.suppress(FileNotFoundError):
        if (owner := (directory / LOCK_FILE).stat().st_uid) != os.geteuid():
            raise UsageError(f"the host of {directory} runs as user {owner}. Run this command as that user.")


def _request(command: str, id: ObjectId | None, args: dict[str, object]) -> dict[str, Any]:
    return {"command": command, "object": id and [id.namespace, id.hex, id.name], "args": args}
