"""A write whose only purpose is to show that a data directory can take one."""

import tempfile
from pathlib import Path

from actorhost.store.files.disk import Disk

SCRATCH_BYTES = 4096


def write_scratch(disk: Disk, directory: Path) -> None:
    """Make, write and sync a file that has no name, and so is never left behind. This blocks, and raises `OSError`.

    A write to the index would prove less: on a full disk, its WAL may have room where a new object has none.
    """
    disk.check_lock()
    with tempfile.TemporaryFile(dir=directory) as file:
        file.write(bytes(SCRATCH_BYTES))
        file.flush()
        disk.flush(file.fileno())
