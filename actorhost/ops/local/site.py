"""The `Site` of a data directory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from actorhost.core.ids import ObjectId
from actorhost.ops.local.directory import Directory
from actorhost.ops.site import Progress
from actorhost.ops.source import ObjectSource


class DirectorySite:
    """Its methods import what they need. Most commands only read `objects`, and start in half the time without trio."""

    def __init__(self, path: Path) -> None:
        self.location = path
        self.identity = self._path = path.resolve()
        self.shown = str(self._path)

    @functools.cached_property
    def objects(self) -> Directory:
        return Directory(self._path)

    def check_running(self) -> None:
        from actorhost.ops.local import host

        host.check_running(self.objects.path)

    def served(self, greeted: Collection[str]) -> Collection[str]:
        return greeted

    def stats(self, patience: float) -> dict[str, Any]:
        from actorhost.ops.local import host

        return host.stats(self.objects.path, patience)

    def status(self) -> dict[str, Any]:
        from actorhost.ops.local import host

        return host.stats(self.objects.path)

    def delete(self, id: ObjectId) -> None:
        from actorhost.ops.local import host

        host.delete(self._path, id)

    def rebuild_index(self) -> None:
        from actorhost.ops.local import host

        host.rebuild_index(self.objects.path)

    def fill(self, source: ObjectSource, progress: Progress) -> tuple[int, list[str]]:
        from actorhost.ops.local.backup import back_up

        return back_up(source, self._path, progress)

    def restore(self, source: ObjectSource, id: ObjectId, *, replace: bool) -> None:
        from actorhost.ops.local import transfer

        transfer.restore(source, id, self._path, replace=replace)

    def move_out(self, id: ObjectId, hand_over: Callable[[Callable[[], None]], None]) -> None:
        from actorhost.ops.local import transfer

        transfer.move_out(self._path, id, hand_over)

    def move_in(self, source: ObjectSource, id: ObjectId, remove: Callable[[], None], *, replace: bool) -> None:
        from actorhost.ops.local import transfer

        transfer.move_in(source, id, self._path, remove, replace=replace)

    def close(self) -> None:
        """It keeps nothing open."""
