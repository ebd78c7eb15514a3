"""The `Site` of a data directory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from actorhost.core.errors import HostLockedError
from actorhost.core.ids import ObjectId
from actorhost.host.calling.message import Kind
from actorhost.ops.local import host, transfer
from actorhost.ops.local.backup import back_up
from actorhost.ops.local.directory import Directory
from actorhost.ops.remote import PATIENCE_SECONDS, ask, message
from actorhost.ops.site import Progress
from actorhost.ops.source import ObjectSource
from actorhost.store.files.disk import Disk
from actorhost.store.local.rebuilding import rebuild
from actorhost.store.local.store import locked


class DirectorySite:
    def __init__(self, path: Path) -> None:
        self.location = path
        self.identity = self._path = path.resolve()
        self.shown = str(self._path)

    @functools.cached_property
    def objects(self) -> Directory:
        return Directory(self._path)

    def check_running(self) -> None:
        host.check_running(self.objects.path)

    def served(self, greeted: Collection[str]) -> Collection[str]:
        return greeted

    def stats(self, patience: float) -> dict[str, Any]:
        self.check_running()
        stats: dict[str, Any] = ask(self._path, message(Kind.STATS), patience=patience)
        return stats

    def status(self) -> dict[str, Any]:
        return self.stats(PATIENCE_SECONDS)

    def delete(self, id: ObjectId) -> None:
        host.delete(self._path, id)

    def rebuild_index(self) -> None:
        disk, path = Disk(), self.objects.path
        try:
            with locked(path, disk):
                rebuild(disk, path)
        except HostLockedError:
            raise HostLockedError(f"a host has {path} open. Stop it before you rebuild the index.") from None

    def fill(self, source: ObjectSource, progress: Progress) -> tuple[int, list[str]]:
        return back_up(source, self._path, progress)

    def restore(self, source: ObjectSource, id: ObjectId, *, replace: bool) -> None:
        transfer.restore(source, id, self._path, replace=replace)

    def move_out(self, id: ObjectId, hand_over: Callable[[Callable[[], None]], None]) -> None:
        transfer.move_out(self._path, id, hand_over)

    def move_in(self, source: ObjectSource, id: ObjectId, remove: Callable[[], None], *, replace: bool) -> None:
        transfer.move_in(source, id, self._path, remove, replace=replace)

    def close(self) -> None:
        """It keeps nothing open."""
