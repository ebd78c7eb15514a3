"""What the catalog says of one object: its labels and its runs. The object's own file is the truth."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NamedTuple, TypeAlias, get_args

import attrs

from actorhost.core.checks import check_text
from actorhost.core.errors import InvalidInputError
from actorhost.core.times import SECOND
from actorhost.storage.metadata import Metadata

RunStateName: TypeAlias = Literal["pending", "running", "waiting", "compensating", "completed", "failed", "cancelled"]
STATES: tuple[str, ...] = get_args(RunStateName)
SHOWN_STATE = "iif(cause IS NOT NULL AND settled_at IS NULL, 'compensating', state)"
"""A run's `RunStateName`, in SQL."""
MAX_LABELS = 16
MAX_LABEL_NAME_BYTES = 64
MAX_LABEL_VALUE_BYTES = 256
LABEL = "label:"
"""A label is a key of the metadata: this, and then its name and value as JSON."""

# The texts are read as bytes, so that one that cannot be decoded does not fail the whole query.
_RUNS = """SELECT CAST(run_id AS BLOB), CAST(key AS BLOB), CAST(definition AS BLOB), CAST({state} AS BLOB),
    created_at, coalesce({changed}settled_at, started_at, created_at)"""
_YEAR_10000 = 253_402_300_800 * SECOND
_RUNS_BY_VERSION = [
    _RUNS.format(state="state", changed=""),
    _RUNS.format(state=SHOWN_STATE, changed="nullif(changed_at, 0), "),
]


class RunRow(NamedTuple):
    run_id: str
    key: str | None
    definition: str
    state: str
    created_at: int
    changed_at: int
    """When its state last changed."""


@attrs.define(weakref_slot=False)
class Contents:
    """All of an object's, or some changes to them."""

    runs: dict[str, RunRow | None] = attrs.Factory(dict)
    """By their ids, in the order in which they have changed. None is for one that has gone."""
    labels: list[str] | None = None
    """As `encode_labels` gives them. None if they have not changed."""
    is_whole: bool = False
    """Whether it has no runs but these."""

    def update(self, later: Contents) -> None:
        if later.is_whole:
            self.runs, self.is_whole = {}, True
        for run_id, row in later.runs.items():
            self.runs.pop(run_id, None)
            self.runs[run_id] = row
        if later.labels is not None:
            self.labels = later.labels


def nothing() -> Contents:
    return Contents({}, [], is_whole=True)


def read_contents(read: Callable[[str], Iterable[Any]], metadata: Metadata) -> Contents:
    """`read` gives the rows of a query. Runs that are damaged, or that a later version has stored, are left out."""
    version = metadata.get("schema:tasks", 0)
    is_known = 0 < version <= len(_RUNS_BY_VERSION)
    rows = read(f"{_RUNS_BY_VERSION[version - 1]} FROM _ah_runs ORDER BY 6, number") if is_known else ()
    return Contents({run.run_id: run for run in map(_run_row, rows) if run}, stored_labels(metadata), is_whole=True)


def _run_row(row: Any) -> RunRow | None:
    """None if it is damaged. A catalog would refuse it, and that would take down the index of all the objects."""
    run_id, key, definition, state, *times = row
    try:
        run = RunRow(
            run_id.decode(), None if key is None else key.decode(), definition.decode(), state.decode(), *times
        )
    except (AttributeError, UnicodeDecodeError):
        return None
    return run if run.state in STATES and all(type(at) is int and 0 <= at < _YEAR_10000 for at in times) else None


def has_contents(metadata: Metadata) -> bool:
    return "schema:tasks" in metadata or bool(stored_labels(metadata))


def stored_labels(metadata: Metadata) -> list[str]:
    return sorted(key.removeprefix(LABEL) for key in metadata if key.startswith(LABEL))


def decode_labels(encoded: Iterable[str]) -> dict[str, str]:
    return dict(map(json.loads, encoded))


def encode_labels(labels: object) -> list[str]:
    """One text for each, which is ASCII whatever it holds."""
    if not isinstance(labels, Mapping):
        raise InvalidInputError(f'labels are texts by name, as in {{"status": "past_due"}}, not {labels!r:.80}')
    if len(labels) > MAX_LABELS:
        raise InvalidInputError(f"an object can have at most {MAX_LABELS} labels, not {len(labels)}")
    for name, value in labels.items():
        if not 0 < len(check_text(name, "a label's name").encode()) <= MAX_LABEL_NAME_BYTES:
            raise InvalidInputError(f"a label's name must have 1 to {MAX_LABEL_NAME_BYTES} bytes, unlike {name!r:.80}")
        if len(check_text(value, f"the label {name!r}").encode()) > MAX_LABEL_VALUE_BYTES:
            raise InvalidInputError(f"the label {name!r} is longer than {MAX_LABEL_VALUE_BYTES} bytes")
    return sorted(map(json.dumps, labels.items()))
