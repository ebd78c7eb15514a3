"""Where the host of a data directory keeps its Unix socket."""

from __future__ import annotations

import contextlib
import os
import stat
import tempfile
from pathlib import Path

from actorhost.store.files.identity import exists

SOCKETS_ROOT = Path("/tmp")


def socket_path(directory: Path) -> Path:
    """Where a host of `directory` is to listen. Its folder is made if need be."""
    user = os.geteuid()
    with contextlib.suppress(FileExistsError):
        (SOCKETS_ROOT / f"actorhost-{user}").mkdir(0o700)
    folders = _private_folders(user) or [Path(tempfile.mkdtemp(prefix=f"actorhost-{user}.", dir=SOCKETS_ROOT))]
    return folders[0] / _socket_name(directory)


def find_sockets(directory: Path, user: int) -> list[Path]:
    """Where hosts of `directory` that ran as `user` have left a socket, the latest first."""
    found = [path for folder in _private_folders(user) if exists(path := folder / _socket_name(directory))]
    return sorted(found, key=lambda path: -path.stat().st_mtime)


def _socket_name(directory: Path) -> str:
    """Name the socket by the directory's inode.

    It is kept outside the directory, whose path may be too long for a socket's, and which tools must be able to copy.
    """
    status = directory.stat()
    return f"{status.st_dev}-{status.st_ino}"


def _private_folders(user: int) -> list[Path]:
    """The folders for `user`'s sockets that only that user can enter.

    Anyone can make a folder of any name in /tmp. If the usual name is another user's, a host takes a random ending.
    """
    usual = SOCKETS_ROOT / f"actorhost-{user}"
    return [folder for folder in (usual, *sorted(SOCKETS_ROOT.glob(f"{usual.name}.*"))) if _is_private(folder, user)]


def _is_private(folder: Path, user: int) -> bool:
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return False
    return stat.S_ISDIR(status.st_mode) and status.st_uid == user and not status.st_mode & 0o077
