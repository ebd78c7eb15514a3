"""Group commit: one task ends the turns of all files, and has them synced side by side."""

from __future__ import annotations

import contextvars
import functools
import itertools
from collections import OrderedDict
from collections.abc import Iterable
from typing import TypeAlias

import trio

from actorhost.core.nap import Nap
from actorhost.storage.disk import Disk
from actorhost.storage.file import File
from actorhost.storage.flush import Flush

Group: TypeAlias = list[tuple[File, Flush]]


class Committer:
    def __init__(self, disk: Disk) -> None:
        self._disk = disk
        self._dirty: OrderedDict[File, None] = OrderedDict()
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
            ready = self._dirty and self._syncing < self._disk.syncs_at_once
            await (trio.lowlevel.checkpoint() if ready else self._nap.take())
            group = self._end_turns()
            if len(group) == 1 and not self._syncing and not group[0][1].large and self._disk.may_block():
                file, flush = group[0]
                flush.run()
                file.finish_flush(flush)
            else:
                self._syncing += len(group)
                for batch in _batches(group):
                    then = functools.partial(contextvars.copy_context().run, self._synced, batch)
                    self._disk.start_syncs([flush.run for _, flush in batch], then)

    def _end_turns(self) -> Group:
        group: Group = []
        for file in list(itertools.islice(self._dirty, self._disk.syncs_at_once - self._syncing)):
            del self._dirty[file]
            # A file that is still syncing asks again when it is done, so its writes gather meanwhile.
            if not file.dirty or file.flush is not None or not file.owner.may_commit():
                continue
            file.owner.probe("commit:before")
            if file.dirty:
                try:
                    group.append((file, file.start_flush()))
                except Exception as error:
                    file.fail_for(error, "its turn could not be ended")
                    continue
                self.commits += 1
                file.owner.probe("commit:after")
        return group

    @trio.lowlevel.enable_ki_protection
    def _synced(self, batch: Group) -> None:
        self._syncing -= len(batch)
        for file, flush in batch:
            file.finish_flush(flush)
        if self._dirty:
            self._nap.end()


def _batches(group: Group) -> Iterable[Group]:
    """A batch ends together, so its flushes should take about as long as each other."""
    alike: dict[object, Group] = {}
    for file, flush in group:
        alike.setdefault(flush if flush.large else flush.commit_syncs, []).append((file, flush))
    return alike.values()
