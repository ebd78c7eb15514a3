"""Group commit: one task ends the turns of all files, and has them synced side by side."""

from __future__ import annotations

import functools

import trio

from actorhost.core.nap import Nap
from actorhost.storage.disk import Disk
from actorhost.storage.file import File, Flush


class Committer:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._dirty: dict[File, None] = {}
        self.commits = 0
        self._syncing = 0
        self._nap = Nap()

    def ask(self, file: File) -> None:
        """Commit `file` soon."""
        self._dirty[file] = None
        self._nap.end()

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        while True:
            await (trio.lowlevel.checkpoint() if self._dirty else self._nap.take())
            group = self._end_turns()
            if len(group) == 1 and not self._syncing and group[0][1].small and self._disk.may_block():
                file, flush = group[0]
                flush.run()
                file.finish_flush(flush)
            else:
                self._syncing += len(group)
                for file, flush in group:
                    self._disk.start_sync(flush.run, functools.partial(self._synced, file, flush))

    def _end_turns(self) -> list[tuple[File, Flush]]:
        files, self._dirty = self._dirty, {}
        group = []
        for file in files:
            # A file that is still syncing asks again when it is done, so its writes gather meanwhile.
            if not file.dirty or file.flush is not None or not file.owner.may_commit():
                continue
            file.owner.probe("commit:before")
            if file.dirty:
                self.commits += 1
                group.append((file, file.start_flush()))
                file.owner.probe("commit:after")
        return group

    @trio.lowlevel.enable_ki_protection
    def _synced(self, file: File, flush: Flush) -> None:
        self._syncing -= 1
        file.finish_flush(flush)
