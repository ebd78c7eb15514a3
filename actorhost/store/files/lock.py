"""The lock that gives a data directory to one host, and the check that its path still leads there."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
from collections.abc import Iterator
from pathlib import Path

from actorhost.core.forking import closed_in_children
from actorhost.store.files.identity import Identity, identity
from actorhost.store.files.layout import LOCK_FILE


class DirectoryLock:
    """Held on the directory itself as well as on a file in it, so removing that file lets no second host in."""

    def __init__(self, directory: Path, locked: Identity | None) -> None:
        # The next host will follow the path as it was given, and this one uses it with its links resolved.
        self._paths = list(dict.fromkeys(map(str, (directory, directory.resolve()))))
        self._locked = locked
        self.through_links = len(self._paths) > 1

    @classmethod
    @contextlib.contextmanager
    def take(cls, directory: Path) -> Iterator[DirectoryLock]:
        """Raises `BlockingIOError` if it is taken. The lock dies with the process."""
        # What a path only passes through on its way up, such as the working directory, may be moved.
        if ups := [count for count, part in enumerate(directory.parts, 1) if part == ".."]:
            directory = Path(*directory.parts[: ups[-1]]).resolve().joinpath(*directory.parts[ups[-1] :])
        with _flock(directory, os.O_RDONLY) as folder, _flock(directory / LOCK_FILE, os.O_RDWR | os.O_CREAT):
            yield cls(directory, identity(folder))

    def check(self) -> None:
        """Raise unless the directory's path still leads to what was locked. Otherwise no later host sees our writes."""
        for path in self._paths:
            if identity(path) != self._locked:
                reason = f"{path} has been moved, removed or replaced since this host opened it. Restart the host."
                raise OSError(errno.ESTALE, reason)


@contextlib.contextmanager
def _flock(path: Path, flags: int) -> Iterator[int]:
    descriptor = os.open(path, flags, 0o600)
    try:
        with closed_in_children(descriptor):
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                yield descriptor
            finally:
                fcntl.flock(descriptor, fcntl.LOCK_UN)  # A child that is being started may still share the descriptor.
    finally:
        os.close(descriptor)
