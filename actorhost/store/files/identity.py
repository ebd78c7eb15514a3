"""Tells which file a path leads to."""

from __future__ import annotations

import ctypes
import os
import struct
import sys
from pathlib import Path
from typing import TypeAlias

Identity: TypeAlias = tuple[int, int]
"""A file's device and inode, which no other file can have while this one is open."""

Identities: TypeAlias = tuple[Identity | None, Identity | None]
"""Those of a database's main file and of its WAL, as far as they are in use."""

_statx = getattr(ctypes.CDLL(None), "statx", None) if sys.platform == "linux" else None
_AT_FDCWD = -100
_INODE_AND_SIZE = 0x300
_STATX = struct.Struct("=I28xQQ88xII112x")
"""Of Linux's `struct statx`: which fields were filled, the inode, the size, and the two halves of the device."""
_StatxBuffer = ctypes.c_char * _STATX.size


def identity(path: str | Path | int) -> Identity | None:
    """None if there is no such file."""
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_dev, status.st_ino


def identities(path: Path) -> Identities:
    return identity(path), identity(f"{path}-wal")


def identity_and_size(path: str) -> tuple[Identity, int]:
    """Look up a file that is written and synced all the time, without asking for its times if that can be avoided.

    Since Linux 6.13, a file whose times have been asked for gets new ones at its next write. Its inode then has to be
    written too, which can make that write and its sync a third slower. `os.stat` always asks.
    """
    buffer = _StatxBuffer()
    if _statx is not None and _statx(_AT_FDCWD, os.fsencode(path), 0, _INODE_AND_SIZE, buffer) == 0:
        filled, inode, size, major, minor = _STATX.unpack(buffer)
        if filled & _INODE_AND_SIZE == _INODE_AND_SIZE:
            return (os.makedev(major, minor), inode), size
    status = os.stat(path)
    return (status.st_dev, status.st_ino), status.st_size


def exists(path: str | Path) -> bool:
    """`Path.exists` also says no to some errors, and a file that is taken to be missing is made anew."""
    try:
        os.stat(path)
    except FileNotFoundError:
        return False
    return True
