"""What must hold of the runtime itself, whatever the scenario."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

from actorhost.core.events import Event
from actorhost.ops.check import problems
from actorhost.ops.local.directory import Directory
from actorhost.storage.errors import translating_errors
from actorhost.store.files.layout import INDEX_FILE

T = TypeVar("T")

_WATCHED = ("task:step:started", "task:step:completed")


class Invariants:
    def __init__(self, directory: Path, journals: Mapping[tuple[str, str], str]) -> None:
        self.watching_crashes = False
        self.checks: list[Callable[[], Iterable[str]]] = []
        """More to look at in the end, beside the directory."""
        self._directory = directory
        self._violations: list[str] = []
        self._journals = journals
        self._completed: set[tuple[str | None, str]] = set()

    def notice_event(self, event: Event) -> None:
        """Events are sent once they are durable, so a step that is said to have completed has."""
        if event.type not in _WATCHED or event.id is None:
            return
        run_id, name = event.payload["run_id"], event.payload["step"]
        step = self._journals.get((event.id, run_id)), name
        if event.type == "task:step:completed":
            self._completed.add(step)
        elif step in self._completed:
            self._violations.append(f"the step {name!r} of the run {run_id!r} had completed, and ran again")

    def look_after_crash(self) -> None:
        """A later call would mend a lost wake, so the files are looked at just as the crash has left them."""
        if self.watching_crashes:
            self._violations.extend(self._look(thorough=False))

    def violations(self) -> list[str]:
        """All that has been found wrong. No host may be open."""
        more = (problem for check in self.checks for problem in check())
        return list(dict.fromkeys([*self._violations, *self._look(thorough=True), *more]))

    def _look(self, *, thorough: bool) -> Iterator[str]:
        if (self._directory / INDEX_FILE).exists():
            with contextlib.ExitStack() as stack:
                yield from problems(_StillDirectory(self._directory, stack), thorough=thorough)


class _StillDirectory(Directory):
    """Nothing writes to it meanwhile, so its index is opened only once. It is closed with `stack`."""

    def __init__(self, path: Path, stack: contextlib.ExitStack) -> None:
        self._stack = stack
        self._index: sqlite3.Connection | None = None
        super().__init__(path)

    def _read_index(self, reader: Callable[[sqlite3.Connection], T]) -> T:
        with translating_errors(self.index_path):
            self._index = self._index or self._stack.enter_context(self._open_index(lock=False))
            return reader(self._index)
