"""The operator's end of a host's control socket."""

from __future__ import annotations

import contextlib
import json
import os
import socket
from pathlib import Path
from typing import Any

import trio

from actorhost.core.errors import ActorHostError, HostClosedError, HostLockedError, InvalidInputError, UsageError
from actorhost.host.control import carry_out, check_private, socket_path
from actorhost.host.host import open_host
from actorhost.host.ids import ObjectId
from actorhost.host.store import LOCK_FILE, object_path
from actorhost.ops.backup import copy_object, drafting
from actorhost.ops.directory import Directory
from actorhost.storage.disk import Disk, exists

PATIENCE_SECONDS = 60

_SAME_TMP = "If it runs in a container or with a private /tmp, run this command there."


class CommandFailedError(ActorHostError):
    """The host refused a command, or could not carry it out."""


def ask(
    directory: Path, command: str, id: ObjectId | None = None, /, *, patience: float = PATIENCE_SECONDS, **args: object
) -> Any:
    """Have the running host do something. `HostClosedError` means that there is none."""
    try:
        user = (directory / LOCK_FILE).stat().st_uid
        address = socket_path(directory, user)
        check_private(address.parent, user)
        with socket.socket(socket.AF_UNIX) as connection:
            connection.settimeout(patience)
            connection.connect(str(address))
            connection.sendall(json.dumps(_request(command, id, args)).encode())
            connection.shutdown(socket.SHUT_WR)
            with connection.makefile("rb") as answers:
                text = answers.read()
    except (FileNotFoundError, ConnectionRefusedError):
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
            return await carry_out(host, _request(command, id, args))

    with contextlib.suppress(HostClosedError):
        return ask(directory, command, id, **args)
    _check_owner(directory)
    try:
        return trio.run(alone)
    except HostLockedError:
        raise HostLockedError(
            f"a host has {directory} open and cannot be reached. If it is starting or stopping, ask again. {_SAME_TMP}"
        ) from None


def restore(source: Directory, id: ObjectId, destination: Path, *, replace: bool) -> None:
    """Put a copy of one object into another directory, whose host may be running."""
    destination, disk = destination.expanduser().resolve(), Disk()
    if destination == source.path:
        raise InvalidInputError("the object is to come from one directory and go to another")
    if destination.exists() and any(destination.iterdir() if destination.is_dir() else [destination]):
        Directory(destination)
    if exists(object_path(destination, id)) and not replace:
        raise InvalidInputError(f"{destination} has {id!r} already. To lose that one, pass --replace.")
    _check_owner(destination)
    with drafting(source, destination, disk) as draft:
        copy_object(source, id, draft / source.file(id).name, disk)
        ask_any_host(destination, "adopt", id, folder=draft.name, replace=replace)


def move(source: Directory, id: ObjectId, destination: Path, *, replace: bool) -> None:
    """The source's host must be stopped, or it could acknowledge writes that the copy lacks."""

    async def alone() -> None:
        async with contextlib.AsyncExitStack() as stack:
            try:
                host = await stack.enter_async_context(open_host(source.path, []))
            except HostLockedError:
                raise HostLockedError(f"a host is running on {source.path}. Stop it, and then move {id!r}.") from None
            await trio.to_thread.run_sync(lambda: restore(source, id, destination, replace=replace))
            await host.delete(id)

    _check_owner(source.path)
    # A Ctrl-C between the copy and the removal would leave the object's work to be done in both places.
    trio.run(alone, restrict_keyboard_interrupt_to_checkpoints=True)


def _check_owner(directory: Path) -> None:
    """Root could go ahead, and would leave files that the host cannot open."""
    with contextlib.suppress(FileNotFoundError):
        if (owner := (directory / LOCK_FILE).stat().st_uid) != os.geteuid():
            raise UsageError(f"the host of {directory} runs as user {owner}. Run this command as that user.")


def _request(command: str, id: ObjectId | None, args: dict[str, object]) -> dict[str, Any]:
    return {"command": command, "object": id and [id.namespace, id.hex, id.name], "args": args}
