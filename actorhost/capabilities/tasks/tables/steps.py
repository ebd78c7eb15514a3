"""The table of steps."""

from __future__ import annotations

import enum
import json
import operator
from typing import NamedTuple

import attrs

from actorhost.capabilities.tasks.errors import TaskSerializationError
from actorhost.capabilities.tasks.snapshots import StepKind
from actorhost.core.values import Codec
from actorhost.storage.tables import Tables

DDL = {
    1: [
        # The id is (run << 32) + position. An index would cost each commit a page, and WITHOUT ROWID reads whole
        # results to compare keys.
        """CREATE TABLE _ah_steps (
            id INTEGER PRIMARY KEY, name TEXT NOT NULL, kind TEXT NOT NULL, position INTEGER NOT NULL,
            started_at INTEGER NOT NULL, state TEXT NOT NULL, moment INTEGER NOT NULL,
            attempts INTEGER NOT NULL, failures INTEGER NOT NULL, until INTEGER, finished_at INTEGER, expired INTEGER,
            at_most_once INTEGER NOT NULL, error TEXT, result TEXT
        )""",
    ]
}
ADDED_COLUMNS = {2: {"target": None, "history": None}}
KEPT_ATTEMPTS = 20
"""Of a step's attempts, its history has the first and the latest, this many in all."""

RESULT = Codec("the step's result", "the callback's return annotation or in returns=", error=TaskSerializationError)


class StepState(enum.StrEnum):
    NEW = "new"
    """Reached but not begun. It is stored only for a compensation, and for a step that `retry` has reopened."""
    RUNNING = "running"
    WAITING = "waiting"
    ABANDONED = "abandoned"
    """Cancelled by one of the handler's own cancel scopes."""
    COMPLETED = "completed"
    FAILED = "failed"


_STATES = {state.value: state for state in StepState}


def _state(text: str) -> StepState:
    return _STATES.get(text) or StepState(text)  # Calling an enum is slow, so that is left to raise the error.


class TimedAttempt(NamedTuple):
    """One call of a step's callback."""

    number: int
    started_at: int
    failed_at: int | None = None
    error: str | None = None
    """Its name, and the start of its message."""


@attrs.define(on_setattr=attrs.setters.NO_OP)
class StepRecord:
    """A step's row. Its methods are the step's transitions, which change it in place; `Journal` calls and stores them.

    Each run has one counter, which goes up whenever a step is first reached or changes. `position` and `sequence` are
    values of that counter, so they can be compared with each other and across the run's steps.
    """

    name: str
    kind: StepKind
    position: int
    """The counter when the step was first reached."""
    started_at: int
    state: StepState = attrs.field(default=StepState.NEW, converter=_state)
    sequence: int = 0
    """The counter when the step last changed."""
    attempts: int = 0
    failures: int = 0
    until: int | None = None
    """When its sleep ends, its retry is due or its wait for an event times out."""
    finished_at: int | None = None
    expired: int | None = None
    """If it was abandoned because one of the handler's own timeouts expired: which, as `expired_timeout` says."""
    at_most_once: bool = False
    error: str | None = None
    result: str | None = None
    target: str | None = None
    """For a call or a child, its `Link` as JSON."""
    history: str | None = None
    """Its `timed_attempts` as JSON. None for as long as `started_at` and `finished_at` tell it all."""

    def timed_attempts(self) -> list[TimedAttempt]:
        if self.history is None:
            return [TimedAttempt(1, self.started_at)] if self.attempts and self.kind != "compensation" else []
        return [TimedAttempt(*each) for each in json.loads(self.history) if each[0] <= self.attempts]

    def claim(self, sequence: int) -> None:
        self.state, self.sequence = StepState.RUNNING, sequence
        self.attempts += 1

    def wait(self, sequence: int, until: int | None) -> None:
        self.state, self.sequence, self.until = StepState.WAITING, sequence, until

    def abandon(self, sequence: int, expired: int | None) -> None:
        self.state, self.sequence, self.expired = StepState.ABANDONED, sequence, expired

    def complete(self, sequence: int, now: int, result: str) -> None:
        self.state, self.sequence, self.finished_at, self.result = StepState.COMPLETED, sequence, now, result

    def fail(self, sequence: int, now: int) -> None:
        self.state, self.sequence, self.finished_at = StepState.FAILED, sequence, now

    # These change no state, and are stored with the next transition.

    def set_at_most_once(self, at_most_once: bool) -> None:
        self.at_most_once = at_most_once

    def note_request(self, target: str) -> None:
        self.target = target
        self.attempts += 1

    def note_error(self, error: str, *, counts: bool) -> None:
        self.error = error
        self.failures += counts

    def note_start(self, now: int) -> None:
        """Just before `claim`."""
        self._keep([*self.timed_attempts(), TimedAttempt(self.attempts + 1, now)])

    def note_failure(self, now: int, error: str) -> None:
        *earlier, last = self.timed_attempts()
        self._keep([*earlier, last._replace(failed_at=now, error=error)])

    def _keep(self, attempts: list[TimedAttempt]) -> None:
        del attempts[1 : 1 - KEPT_ATTEMPTS]
        self.history = json.dumps(attempts, separators=(",", ":"))

    def uncount_attempt(self) -> None:
        self.attempts -= 1


_COLUMN_OF = {field.name: field.name for field in attrs.fields(StepRecord)} | {"sequence": "moment"}
_COLUMNS = ", ".join(_COLUMN_OF.values())
_values = operator.attrgetter(*_COLUMN_OF)
_OF_RUN = "FROM _ah_steps WHERE id >= ? << 32 AND id < (? + 1) << 32"
_SAVE = f"INSERT OR REPLACE INTO _ah_steps (id, {_COLUMNS}) VALUES (?{', ?' * len(_COLUMN_OF)})"
_SAVE_FIRST_CLAIM = f"""INSERT OR REPLACE INTO _ah_steps
    (id, name, kind, position, started_at, moment, attempts, at_most_once, failures, state)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, '{StepState.RUNNING}')"""
_SAVE_FIRST_REQUEST = f"""INSERT OR REPLACE INTO _ah_steps
    (id, name, kind, position, started_at, moment, target, attempts, at_most_once, failures, state)
    VALUES (?, ?, ?, ?, ?, ?, ?, 1, 0, 0, '{StepState.WAITING}')"""
_SAVE_COMPLETION = f"""UPDATE _ah_steps
    SET moment = ?, finished_at = ?, result = ?, state = '{StepState.COMPLETED}' WHERE id = ?"""


class Steps:
    def __init__(self, tables: Tables) -> None:
        self._tables = tables

    def read(self, run: int, *, results: bool = True) -> list[StepRecord]:
        """A run's steps, in the order in which they were first reached."""
        columns = _COLUMNS if results else _COLUMNS.replace("result", "NULL")
        return [StepRecord(*row) for row in self._tables.read(f"SELECT {columns} {_OF_RUN} ORDER BY id", (run, run))]

    def result(self, run: int, step: StepRecord) -> str | None:
        """Of one that was read without it."""
        result: str | None = self._tables.read("SELECT result FROM _ah_steps WHERE id = ?", (_row_id(run, step),))[0][0]
        return result

    def save(self, run: int, step: StepRecord) -> None:
        self._tables.write(_SAVE, (_row_id(run, step), *_values(step)))

    # Nearly every write is one of these three. They do what `save` would, but bind only integers and texts, which
    # sqlite3 does much faster than None or an enum. That is about a twentieth of the cost of a step.

    def save_first_claim(self, run: int, step: StepRecord) -> None:
        """Save a step that has gone from `NEW` to `RUNNING`, and has never had an error."""
        self._tables.write(
            _SAVE_FIRST_CLAIM,
            (
                _row_id(run, step),
                step.name,
                step.kind,
                step.position,
                step.started_at,
                step.sequence,
                step.attempts,
                int(step.at_most_once),
            ),
        )

    def save_first_request(self, run: int, step: StepRecord) -> None:
        """Save a call or a child that has gone from `NEW` to `WAITING`, with no timeout."""
        fields = step.name, step.kind, step.position, step.started_at, step.sequence, step.target
        self._tables.write(_SAVE_FIRST_REQUEST, (_row_id(run, step), *fields))

    def save_completion(self, run: int, step: StepRecord) -> None:
        """Save a step whose only change since it was last saved is `complete`."""
        self._tables.write(_SAVE_COMPLETION, (step.sequence, step.finished_at, step.result, _row_id(run, step)))

    def remove_all(self, run: int) -> None:
        self._tables.write(f"DELETE {_OF_RUN}", (run, run))


def _row_id(run: int, step: StepRecord) -> int:
    return (run << 32) + step.position
