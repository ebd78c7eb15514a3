"""What must hold of the runtime itself, whatever the scenario."""

from __future__ import annotations

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from actorhost.core.errors import ActorHostError
from actorhost.core.events import Event
from actorhost.host.entry import Entry
from actorhost.host.index import read_entries
from actorhost.host.port import holds_work, wake_of
from actorhost.host.runtime import Runtime
from actorhost.host.store import INDEX_FILE, object_files
from actorhost.storage.disk import read_only
from actorhost.storage.object_file import Facts, peek

# These read the tables for themselves, so that a mistake in the runtime's own queries cannot hide from them.
_EARLIEST_JOB = "SELECT min(due) FROM _ah_jobs WHERE state NOT IN ('held', 'failed')"
_UNSETTLED_RUNS = """
    SELECT run_id, queued, state = 'waiting' AND awaited IS NOT NULL AND wake_at IS NULL AND deadline IS NULL,
        CAST(number AS TEXT)
    FROM _ah_runs WHERE settled_at IS NULL"""
_RUN_JOBS = "SELECT id FROM _ah_jobs WHERE owner = 'tasks' AND state != 'failed'"


class Invariants:
    def __init__(self, directory: Path) -> None:
        self.watching_crashes = False
        self._directory = directory
        self._violations: list[str] = []
        self._tokens: dict[tuple[str, str], str] = {}
        self._completed: set[tuple[str | None, str]] = set()

    def notice_event(self, event: Event, runtime: Runtime) -> None:
        """Events are sent once they are durable, so a step that is said to have completed has."""
        if event.type not in ("task:step:started", "task:step:completed") or event.id is None:
            return
        run_id, name = event.payload["run_id"], event.payload["step"]
        if event.type == "task:step:completed":
            self._completed.add((self._tokens.get((event.id, run_id)), name))
            return
        # Ids can be used again. Tokens cannot.
        with contextlib.suppress(ActorHostError, AttributeError):
            file = runtime.activations[event.id].file
            for (token,) in file.read("SELECT token FROM _ah_runs WHERE run_id = ?", (run_id,)):
                self._tokens[event.id, run_id] = token
                if (token, name) in self._completed:
                    self._violations.append(f"the step {name!r} of the run {run_id!r} had completed, and ran again")

    def look_after_crash(self) -> None:
        """A later call would mend a lost wake, so the files are looked at just as the crash has left them."""
        if self.watching_crashes:
            self._violations.extend(self._look(thorough=False))

    def violations(self) -> list[str]:
        """All that has been found wrong. No host may be open."""
        return list(dict.fromkeys([*self._violations, *self._look(thorough=True)]))

    def _look(self, *, thorough: bool) -> Iterator[str]:
        index = self._directory / INDEX_FILE
        if not index.exists():
            return
        try:
            with read_only(index) as connection:
                entries = {id.hex: (id, entry) for id, entry in read_entries(connection)}
                yield from _damage(connection, INDEX_FILE) if thorough else ()
        except sqlite3.Error as error:
            yield f"{INDEX_FILE} is damaged: {error}"
            return
        for path in object_files(self._directory):
            if path.stem not in entries:
                yield f"the index does not list {path.relative_to(self._directory)}"
                continue
            id, entry = entries[path.stem]
            try:
                with peek(path) as (connection, facts):
                    yield from _damage(connection, repr(id)) if thorough else ()
                    yield from (f"{id!r}: {problem}" for problem in _lost_wakes(connection, facts, entry))
            except ActorHostError as error:
                yield str(error)


def _damage(connection: sqlite3.Connection, what: str) -> Iterator[str]:
    for (finding,) in connection.execute("PRAGMA integrity_check(3)").fetchall():
        if finding != "ok":
            yield f"{what} fails integrity_check: {finding}"


def _lost_wakes(connection: sqlite3.Connection, facts: Facts, entry: Entry) -> Iterator[str]:
    """Follows the chain from a run to its job, to the object's wake, to the index."""
    if "schema:tasks" in facts:
        runs = connection.execute(_UNSETTLED_RUNS).fetchall()
        jobs = {id for (id,) in connection.execute(_RUN_JOBS)} if runs and "schema:lifecycle" in facts else set()
        queue_moves = any(job in jobs for *_, job in runs)
        for run_id, queued, awaits_event, job in runs:
            if not (job in jobs or awaits_event or (queued and queue_moves)):
                yield f"the run {run_id!r} is not settled, and nothing will wake it"
    alarm, lifecycle = (wake_of(facts, client, facts.get(f"held:{client}")) for client in ("alarm", "lifecycle"))
    if "schema:lifecycle" in facts and "held:lifecycle" not in facts:
        due = connection.execute(_EARLIEST_JOB).fetchone()[0]
        if due is not None and (lifecycle is None or lifecycle > due):
            yield "a job is due before the object's wake"
    if not (entry.resume or (entry.covers(alarm) and entry.covers(lifecycle))):
        yield "the index would wake it later than its file asks, or never"
    if holds_work(facts) and not (entry.held or entry.awake or entry.wake is not None):
        yield "it holds work, and no host will look at it"
