"""Group commit: one task ends the turns of all files, and has them synced side by side."""

from __future__ import annotations

import trio

from actorhost.storage.disk import Disk
from actorhost.storage.file import File, Flush


class Committer:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._dirty: dict[File, None] = {}
        self.commits = 0
        self._groups_syncing = 0
        self._sleeper: trio.lowlevel.Task | None = None

    def ask(self, file: File) -> None:
        """Commit `file` soon."""
        self._dirty[file] = None
        if (sleeper := self._sleeper) is not None:
            self._sleeper = None
            trio.lowlevel.reschedule(sleeper)

    def _stop_sleeping(self, _: object) -> trio.lowlevel.Abort:
        self._sleeper = None
        return trio.lowlevel.Abort.SUCCEEDED

    @trio.lowlevel.enable_ki_protection
    async def run(self) -> None:
        async with trio.open_nursery() as nursery:
            while True:
                if self._dirty:
                    await trio.lowlevel.checkpoint()
                else:
                    self._sleeper = trio.lowlevel.current_task()
                    await trio.lowlevel.wait_task_rescheduled(self._stop_sleeping)
                group = self._end_turns()
                if len(group) == 1 and not self._groups_syncing and group[0][1].small and self._disk.may_block():
                    file, flush = group[0]
                    flush.run()
                    file.finish_flush(flush)
                elif group:
                    self._groups_syncing += 1
                    nursery.start_soon(self._sync, group)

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
    async def _sync(self, group: list[tuple[File, Flush]]) -> None:
        await self._disk.run_all([flush.run for _, flush in group])
        self._groups_syncing -= 1
        for file, flush in group:
            file.finish_flush(flush)
