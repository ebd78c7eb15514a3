"""The table of steps. All its SQL is here."""

from __future__ import annotations

import operator
from typing import Literal

import attrs

from actorhost.capabilities.tasks.errors import DuplicateTaskStepError, TaskReplayDivergedError
from actorhost.capabilities.tasks.snapshots import InterruptedStep, StepKind, StepState
from actorhost.core.errors import InvalidInputError
from actorhost.storage.tables import Tables

MAX_STEPS = 10_000


@attrs.define
class Entry:
    name: str
    kind: StepKind
    position: int
    """The moment at which it was first reached."""
    started_at: int
    state: StepState | Literal["new"] = "new"
    moment: int = 0
    """The moment at which it last changed. Moments count up through a run."""
    attempts: int = 0
    failures: int = 0
    until: int | None = None
    finished_at: int | None = None
    expired: int | None = None
    """If it was abandoned because one of the handler's own timeouts expired: which, counting from the innermost."""
    at_most_once: bool = False
    error: str | None = None
    result: str | None = None


_COLUMNS = [field.name for field in attrs.fields(Entry)]
_values = operator.attrgetter(*_COLUMNS)
_OF_RUN = "FROM _ah_steps WHERE id >= ? << 32 AND id < (? + 1) << 32"
_SAVE = f"INSERT OR REPLACE INTO _ah_steps (id, {', '.join(_COLUMNS)}) VALUES (?{', ?' * len(_COLUMNS)})"
_CLAIMED = _COLUMNS[: _COLUMNS.index("until")]
_claimed = operator.attrgetter(*_CLAIMED)
_CLAIM = (
    f"INSERT OR REPLACE INTO _ah_steps (id, {', '.join(_CLAIMED)}, at_most_once) VALUES (?{', ?' * len(_CLAIMED)}, ?)"
)
_COMPLETE = "UPDATE _ah_steps SET state = 'completed', moment = ?, finished_at = ?, result = ? WHERE id = ?"


def _row_id(run: int, entry: Entry) -> int:
    return (run << 32) + entry.position


def read_entries(tables: Tables, run: int, *, results: bool = True) -> list[Entry]:
    """In the order in which they were first reached."""
    columns = ", ".join(_COLUMNS if results else _COLUMNS[:-1])
    return [Entry(*row) for row in tables.read(f"SELECT {columns} {_OF_RUN} ORDER BY id", (run, run))]


def write_entry(tables: Tables, run: int, entry: Entry) -> None:
    tables.write(_SAVE, (_row_id(run, entry), *_values(entry)))


def remove_entries(tables: Tables, run: int) -> None:
    tables.write(f"DELETE {_OF_RUN}", (run, run))


class Journal:
    """One run's steps, read once for each attempt."""

    def __init__(self, tables: Tables, run: int) -> None:
        self._tables = tables
        self._run = run
        self.unmet = {entry.name: entry for entry in read_entries(tables, run)}
        """What earlier attempts wrote and this one has yet to reach."""
        self._met: set[str] = set()
        self.size = len(self.unmet)
        self._moment = max((entry.moment for entry in self.unmet.values()), default=0)

    def interrupted(self) -> InterruptedStep | None:
        """The step that started last of those that were running."""
        running = [entry for entry in self.unmet.values() if entry.state == "running"]
        latest = max(running, key=lambda entry: entry.moment, default=None)
        return InterruptedStep(latest.name, latest.attempts) if latest else None

    def meet(self, name: str, kind: StepKind, now: int) -> Entry:
        """The entry for a step that the handler has reached, which is new if no attempt has been this far."""
        if name in self._met:
            raise DuplicateTaskStepError(
                f"the step name {name!r} is used twice in one run. In a loop, add the index: f'{name}:{{i}}'."
            )
        entry = self.unmet.get(name)
        if entry is None:
            if kind != "sleep" and self.size >= MAX_STEPS:
                raise InvalidInputError(
                    f"a run can have at most {MAX_STEPS:,} steps. Batch them, or start another run."
                )
            self.size += 1
            self._moment += 1
            entry = Entry(name, kind, self._moment, now)
        elif entry.kind != kind:
            raise TaskReplayDivergedError(
                f"the step {name!r} was of the kind {entry.kind!r} and is now {kind!r}. "
                "Keep the old code for runs in flight, and register the new under a new name, such as '...@v2'."
            )
        else:
            del self.unmet[name]
        self._met.add(name)
        return entry

    def save(self, entry: Entry, state: StepState) -> None:
        self._moment += 1
        before, entry.state, entry.moment = entry.state, state, self._moment
        # Nearly every write is one of the first two kinds, which take half the time when they name fewer columns.
        if state == "running" and before == "new" and entry.error is None:
            self._tables.write(_CLAIM, (_row_id(self._run, entry), *_claimed(entry), int(entry.at_most_once)))
        elif state == "completed" and before == "running":
            self._tables.write(_COMPLETE, (entry.moment, entry.finished_at, entry.result, _row_id(self._run, entry)))
        else:
            write_entry(self._tables, self._run, entry)
