"""The control socket: an operator's commands to a running host. One JSON request and one answer for each connection."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import attrs
import trio

from actorhost.core.errors import InvalidInputError, UsageError
from actorhost.core.events import logger
from actorhost.core.forking import closed_in_children
from actorhost.host.calls import make_call
from actorhost.host.current import current_activation
from actorhost.host.ids import ObjectId
from actorhost.host.methods import Method
from actorhost.storage.disk import exists
from actorhost.storage.object_file import peek

if TYPE_CHECKING:
    from actorhost.host.host import Host

MAX_REQUEST_BYTES = 8 << 20
REQUEST_SECONDS = 10


def socket_path(directory: Path, user: int) -> Path:
    """Outside the directory, whose path may be too long for a socket, and which tools must be able to copy."""
    status = directory.stat()
    return Path(f"/tmp/actorhost-{user}", f"{status.st_dev}-{status.st_ino}")


def check_private(folder: Path, user: int) -> None:
    """Anyone can make a folder in /tmp, so neither end trusts it unseen."""
    status = folder.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != user or status.st_mode & 0o077:
        raise PermissionError(f"{folder} must be a folder that only user {user} can enter")


@contextlib.contextmanager
def listening(host: Host) -> Iterator[None]:
    """Only the host's own user can reach the socket. A host that cannot have one runs without."""
    path = socket_path(host.settings.directory, os.geteuid())
    listener = socket.socket(socket.AF_UNIX)
    try:
        path.parent.mkdir(0o700, exist_ok=True)
        check_private(path.parent, os.geteuid())
        path.unlink(missing_ok=True)
        listener.bind(str(path))
        listener.listen()
    except OSError as error:
        listener.close()
        logger.warning("the actorhost command cannot control this host, which has no socket: %s", error)
        scope = None
    else:
        scope = trio.CancelScope()
        trio.lowlevel.spawn_system_task(_serve, host, listener, scope, context=host.runtime.context.copy())
    try:
        yield
    finally:
        if scope is not None:
            scope.cancel()
            path.unlink(missing_ok=True)


async def _serve(host: Host, listener: socket.socket, scope: trio.CancelScope) -> None:
    with scope, trio.socket.from_stdlib_socket(listener) as own, closed_in_children(own.fileno()):
        await trio.serve_listeners(functools.partial(_answer, host), [trio.SocketListener(own)])


async def _answer(host: Host, stream: trio.SocketStream) -> None:
    try:
        text = bytearray()
        with trio.fail_after(REQUEST_SECONDS):
            async for data in stream:
                text += data
                if len(text) > MAX_REQUEST_BYTES:
                    raise InvalidInputError("the command is too large")
        answer = json.dumps({"result": await carry_out(host, json.loads(text))})
    except Exception as error:
        answer = json.dumps({"error": str(error) or type(error).__name__})
    with trio.move_on_after(REQUEST_SECONDS), contextlib.suppress(trio.BrokenResourceError):
        await stream.send_all(answer.encode())


async def carry_out(host: Host, request: dict[str, Any]) -> Any:
    command, args = request["command"], request["args"]
    if command == "stats":
        return attrs.asdict(host.stats())
    namespace, digits, name = request["object"]
    id = attrs.evolve(ObjectId.from_string(namespace, digits), name=name)
    if command == "adopt":
        return await _adopt(host, id, **args)
    if not exists(host.path(id)):
        raise InvalidInputError(f"there is no {id!r}")
    if command == "evict":
        was_resident = host.is_resident(id)
        await host.evict(id)
        return was_resident
    if command == "delete":
        return await host.delete(id)
    if namespace not in host.settings.classes:
        raise UsageError(f"the running host has no class for the namespace {namespace!r}")
    return await make_call(host, id, _COMMAND, (command, args), {})


async def _adopt(host: Host, id: ObjectId, folder: str, replace: bool) -> None:
    host.runtime.check_open()
    if not replace and (exists(host.path(id)) or id.hex in host.runtime.activations):
        raise InvalidInputError(f"{id!r} is there already")
    file = host.settings.directory / Path(folder).name / host.path(id).name
    with peek(file):  # Nothing is stopped for a copy that this host could not open, such as one of a newer format.
        pass
    activation = host.runtime.activation(id)
    activation.replace(file)
    await activation.closed.wait()
    if activation.disposal.error is not None:
        raise activation.disposal.error


async def _obey(instance: object, command: str, args: dict[str, Any]) -> object:
    activation = current_activation.get()
    if activation is None or command not in activation.commands:
        raise UsageError(f"{type(instance).__name__} has no {command} installed")
    return activation.commands[command](**args)


_COMMAND = Method("command", _obey, streams=False, instant=False, copies=False)
