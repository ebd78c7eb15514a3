"""The Unix socket at which the host of a directory is reached, by its own user alone."""

from __future__ import annotations

import contextlib
import os
import socket
import struct
import sys
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path

import trio

from actorhost.core.clock import time_is_mocked
from actorhost.core.errors import UsageError
from actorhost.core.events import logger
from actorhost.remote.addresses import find_sockets, socket_path
from actorhost.remote.link import Pipe
from actorhost.remote.sockets import BACKLOG, SocketPipe, accept_each, owning
from actorhost.store.files.identity import exists
from actorhost.store.files.layout import LOCK_FILE

LOOK_SECONDS = 1
"""How often a host looks whether its socket is still there. Systems clean old files out of /tmp."""

SAME_TMP = "If it runs in a container or with a private /tmp, this process has to see the same /tmp."


def peer_user(connection: socket.socket) -> int:
    if sys.platform == "linux":
        credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    else:
        credentials = connection.getsockopt(0, socket.LOCAL_PEERCRED, 76)
    user: int = struct.unpack_from("4xI", credentials)[0]
    return user


@contextlib.contextmanager
def dial(directory: Path, *, as_operator: bool = False) -> Iterator[SocketPipe]:
    """Connect to the host of `directory`, or raise `OSError` with the reason why there is none to be reached.

    Each end runs whatever the other has pickled, so both must be one user's. An operator unpickles only plain data,
    and so may be root.
    """
    if not exists(directory / LOCK_FILE):
        raise FileNotFoundError("no host has ever opened it" if exists(directory) else "there is no such directory")
    user = os.geteuid()
    if as_operator and user == 0:
        user = (directory / LOCK_FILE).stat().st_uid
    if not (addresses := find_sockets(directory, user)):
        _check_user(directory, (directory / LOCK_FILE).stat().st_uid, user)
        raise FileNotFoundError(f"none is running. {SAME_TMP}")
    with owning(connection := socket.socket(socket.AF_UNIX)):
        try:
            connection.connect(str(addresses[0]))
        except ConnectionRefusedError:
            raise ConnectionRefusedError("the last one has died or stopped") from None
        _check_user(directory, peer_user(connection), user)
        yield SocketPipe(connection)


def _check_user(directory: Path, found: int, wanted: int) -> None:
    if found != wanted:
        raise UsageError(f"the host of {directory} runs as user {found}. Run this as that user.")


class UnixListener:
    """The `Listener` at a directory's address. Whoever makes one holds the directory's lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._path: Path | None = None
        self._socket: socket.socket | None = None
        try:
            self._socket, self._path = listen(directory)
        except OSError as error:
            logger.warning("no other process can reach this host, which has no socket: %s", error)

    def close(self, *, has_successor: bool) -> None:
        # A successor replaces the socket. Until then it tells the commands that a host is worth waiting for.
        if self._path is not None and not has_successor:
            with contextlib.suppress(OSError):
                self._path.unlink()

    async def accept(self, serve: Callable[[Pipe], Awaitable[None]], nursery: trio.Nursery) -> None:
        async def serve_own_user(connection: socket.socket) -> None:
            with owning(connection):
                if peer_user(connection) in (os.geteuid(), 0):
                    await serve(SocketPipe(connection))

        while True:
            listening, self._socket = self._socket, None
            with contextlib.nullcontext() if listening is None else owning(listening):
                async with trio.open_nursery() as accepting:
                    if listening is not None:
                        accepting.start_soon(accept_each, listening, serve_own_user, nursery)
                    await self._listen_again_once_removed()
                    accepting.cancel_scope.cancel()

    async def _listen_again_once_removed(self) -> None:
        while self._socket is None:
            # A clock that skips idle time would never stop looking.
            await (trio.sleep_forever() if time_is_mocked() else trio.sleep(LOOK_SECONDS))
            await trio.lowlevel.checkpoint_if_cancelled()
            with contextlib.suppress(OSError):
                if self._path is None or not exists(self._path):
                    self._socket, self._path = listen(self._directory)


def listen(directory: Path) -> tuple[socket.socket, Path]:
    """Take over the directory's address. The caller holds its lock."""
    path = socket_path(directory)
    path.unlink(missing_ok=True)
    return socket.create_server(str(path), family=socket.AF_UNIX, backlog=BACKLOG), path
