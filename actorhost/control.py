"""The control socket: an operator's commands to a running host. One JSON request and one answer for each connection."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import attrs
import trio

from actorhost.core.clock import time_is_mocked
from actorhost.core.errors import InvalidInputError
from actorhost.core.events import logger
from actorhost.core.forking import closed_in_children
from actorhost.core.ids import ObjectId, parse_id
from actorhost.host.calling.calls import make_call
from actorhost.host.calling.encoding import encode_arguments
from actorhost.host.calling.message import Kind, Message
from actorhost.host.handle import Host, client_of, node_of
from actorhost.store.files.disk import exists
from actorhost.store.files.opening import peek

SOCKETS_ROOT = Path("/tmp")
MAX_REQUEST_BYTES = 8 << 20
REQUEST_SECONDS = 10
LOOK_SECONDS = 1
"""How often a host looks whether its socket is still there. Systems clean old files out of /tmp."""


def find_sockets(directory: Path, user: int) -> list[Path]:
    """Where hosts of `directory` that ran as `user` have left a socket, the latest first."""
    found = [path for folder in _private_folders(user) if exists(path := folder / _socket_name(directory))]
    return sorted(found, key=lambda path: -path.stat().st_mtime)


def _socket_name(directory: Path) -> str:
    """The socket is outside the directory, whose path may be too long for one, and which tools must be able to copy."""
    status = directory.stat()
    return f"{status.st_dev}-{status.st_ino}"


def _private_folders(user: int) -> list[Path]:
    """Anyone can make a folder of any name in /tmp, so neither end trusts one unseen.

    If the usual name is another user's, a host takes one with a random ending.
    """
    usual = SOCKETS_ROOT / f"actorhost-{user}"
    return [folder for folder in (usual, *sorted(SOCKETS_ROOT.glob(f"{usual.name}.*"))) if _is_private(folder, user)]


def _is_private(folder: Path, user: int) -> bool:
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == user and not status.st_mode & 0o077


@contextlib.contextmanager
def listening(host: Host, directory: Path) -> Iterator[None]:
    """Only the host's own user can reach the socket. A host that cannot have one runs without."""
    server = _Server(host, directory)
    try:
        yield
    finally:
        server.close()


class _Server:
    def __init__(self, host: Host, directory: Path) -> None:
        self._host = host
        self._directory = directory
        self._name = _socket_name(directory)
        self._scope = trio.CancelScope()
        self._path: Path | None = None
        try:
            listener = self._listen()
        except OSError as error:
            logger.warning("the actorhost command cannot control this host, which has no socket: %s", error)
        else:
            trio.lowlevel.spawn_system_task(self._run, listener, context=node_of(host).context.copy())

    def close(self) -> None:
        self._scope.cancel()
        if self._path is not None:
            with contextlib.suppress(OSError):
                self._path.unlink()

    def _listen(self) -> socket.socket:
        user = os.geteuid()
        with contextlib.suppress(FileExistsError):
            (SOCKETS_ROOT / f"actorhost-{user}").mkdir(0o700)
        folders = _private_folders(user) or [Path(tempfile.mkdtemp(prefix=f"actorhost-{user}.", dir=SOCKETS_ROOT))]
        self._path = path = folders[0] / self._name
        path.unlink(missing_ok=True)
        return socket.create_server(str(path), family=socket.AF_UNIX)

    async def _run(self, listener: socket.socket) -> None:
        with self._scope:
            async with trio.open_nursery() as answering:
                while True:
                    with trio.socket.from_stdlib_socket(listener) as own, closed_in_children(own.fileno()):
                        async with trio.open_nursery() as accepting:
                            serve = functools.partial(trio.serve_listeners, handler_nursery=answering)
                            accepting.start_soon(serve, self._answer, [trio.SocketListener(own)])
                            listener = await self._listen_again_once_removed()
                            accepting.cancel_scope.cancel()

    async def _listen_again_once_removed(self) -> socket.socket:
        while True:
            # A clock that skips idle time would never stop looking.
            await (trio.sleep_forever() if time_is_mocked() else trio.sleep(LOOK_SECONDS))
            await trio.lowlevel.checkpoint_if_cancelled()
            with contextlib.suppress(OSError):
                if self._path is None or not exists(self._path):
                    return self._listen()

    async def _answer(self, stream: trio.SocketStream) -> None:
        try:
            text = bytearray()
            with trio.fail_after(REQUEST_SECONDS):
                async for data in stream:
                    text += data
                    if len(text) > MAX_REQUEST_BYTES:
                        raise InvalidInputError("the command is too large")
            answer = json.dumps({"result": await carry_out(self._host, self._directory, json.loads(text))})
        except Exception as error:
            answer = json.dumps({"error": str(error) or type(error).__name__})
        with trio.move_on_after(REQUEST_SECONDS), contextlib.suppress(trio.BrokenResourceError):
            await stream.send_all(answer.encode())


async def carry_out(host: Host, directory: Path, request: dict[str, Any]) -> Any:
    command, args, client = request["command"], request["args"], client_of(host)
    if command == "stats":
        return attrs.asdict(host.stats())
    namespace, digits, name = request["object"]
    id = attrs.evolve(parse_id(namespace, digits), name=name)
    if command == "adopt":
        return await _adopt(host, directory, id, **args)
    if not (host.is_resident(id) or exists(host.path(id))):
        raise InvalidInputError(f"there is no {id!r}")
    if command == "evict":
        was_resident = host.is_resident(id)
        await host.evict(id)
        return was_resident
    if command == "delete":
        return await host.delete(id)
    return await make_call(client, Message(id, Kind.COMMAND, command, encode_arguments((), args, client, command)))


async def _adopt(host: Host, directory: Path, id: ObjectId, folder: str, replace: bool) -> None:
    client = client_of(host)
    client.check_open()
    if not replace and exists(host.path(id)):
        raise InvalidInputError(f"{id!r} is there already")
    file = directory / Path(folder).name / host.path(id).name
    with peek(file):  # Nothing is stopped for a copy that this host could not open, such as one of a newer format.
        pass
    await make_call(
        client, Message(id, Kind.RESTORE, "restore", encode_arguments((file, replace), {}, client, "restore"))
    )
