"""Creates the files of new objects, many at once."""

from __future__ import annotations

import functools
from pathlib import Path

import outcome
import trio

from actorhost.core.reply import Reply
from actorhost.storage.disk import SYNCS_AT_ONCE, Disk


class Creator:
    """The files that are asked for together are written side by side, and share one sync of their folder."""

    def __init__(self, disk: Disk, folder: Path) -> None:
        self._disk = disk
        self._folder = folder
        self._gathering: list[tuple[Path, bytes, Reply]] = []

    async def create(self, path: Path, image: bytes) -> None:
        """Return once the file would survive a power loss."""
        if not self._gathering or len(self._gathering) == SYNCS_AT_ONCE:
            self._gathering = []
            trio.lowlevel.spawn_system_task(self._create_all, self._gathering)
        self._gathering.append((path, image, created := Reply()))
        await created.wait()

    async def _create_all(self, batch: list[tuple[Path, bytes, Reply]]) -> None:
        if batch is self._gathering:
            self._gathering = []
        disk = self._disk
        try:
            await disk.run(self._make_folder)
            results = await disk.run_all([functools.partial(disk.create, path, image) for path, image, _ in batch])
            await disk.run(functools.partial(disk.sync_directory, self._folder))
        except OSError as error:
            for _, _, created in batch:
                created.release(error)
        else:
            for (_, _, created), result in zip(batch, results, strict=True):
                created.error = result.error if isinstance(result, outcome.Error) else None
                created.release(None)

    def _make_folder(self) -> None:
        self._disk.make_directory(self._folder.parent)
        self._disk.make_directory(self._folder)
