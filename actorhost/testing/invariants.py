"""What must hold of the runtime itself, whatever the scenario."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from actorhost.core.errors import ActorHostError
from actorhost.core.events import Event
from actorhost.host.node import Node
from actorhost.ops.check import problems
from actorhost.ops.local.directory import Directory
from actorhost.storage.errors import translating_errors
from actorhost.store.files.layout import INDEX_FILE

T = TypeVar("T")

_WATCHED = ("task:step:started", "task:step:completed", "task:attempt:started")
_TOKEN_OF_ROUND = "SELECT token || '/' || generation FROM _ah_runs WHERE run_id = ?"


class Invariants:
    def __init__(self, directory: Path) -> None:
        self.watching_crashes = False
        self.checks: list[Callable[[], Iterable[str]]] = []
        """More to look at in the end, beside the directory."""
        self._directory = directory
        self._violations: list[str] = []
        self._tokens: dict[tuple[str, str], str] = {}
        self._completed: set[tuple[str | None, str]] = set()

    def notice_event(self, event: Event, node: Node) -> None:
        """Events are sent once they are durable, so a step that is said to have completed has."""
        if event.type not in _WATCHED or event.id is None:
            return
        run = event.id, event.payload["run_id"]
        if event.type == "task:step:completed":
            self._completed.add((self._tokens.get(run), event.payload["step"]))
        elif event.type == "task:step:started":
            if (token := self._tokens.get(run)) and (token, name := event.payload["step"]) in self._completed:
                self._violations.append(f"the step {name!r} of the run {run[1]!r} had completed, and ran again")
        elif (instance := node.activations[event.id].instance) is not None:
            self._tokens.pop(run, None)  # Ids can be used again. Tokens cannot.
            with contextlib.suppress(ActorHostError):
                instance.file.connection()  # Its attempt is about to write, and would have to open another.
                for (token,) in instance.file.read(_TOKEN_OF_ROUND, run[1:]):
                    self._tokens[run] = token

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
