"""Lists of runs, and one run with its steps."""

from __future__ import annotations

import functools
import heapq
import itertools
import sqlite3
from collections.abc import Iterable, Sequence

from actorhost.capabilities.tasks.engine.views import step_snapshot
from actorhost.capabilities.tasks.rules.runs import cause_of
from actorhost.capabilities.tasks.tables.runs import Run, RunReader, RunState
from actorhost.capabilities.tasks.tables.steps import StepRecord, Steps, StepState
from actorhost.core.errors import ActorHostError, ErrorInfo, InvalidInputError
from actorhost.core.ids import ObjectId
from actorhost.host.messaging.table import OutboxTable
from actorhost.ops.finding import bookmark
from actorhost.ops.source import ObjectSource
from actorhost.ops.tables import outbox_of, tables_of
from actorhost.ops.views.common import View, error_view, link_view, time_text, value_view, who
from actorhost.ops.views.why import is_halting, why
from actorhost.storage.metadata import Metadata
from actorhost.storage.tables import Tables
from actorhost.store.catalog import CatalogedRun


def runs_of(source: ObjectSource, id: ObjectId, state: str, limit: int) -> list[View]:
    """The newest runs of one object that are in a state."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> list[View]:
        tables = tables_of(source, id, connection, metadata, "tasks")
        outbox = outbox_of(source, id, connection, metadata)
        runs = RunReader(tables).newest(None, [state], None, limit)
        return [{**who(id, metadata), **run_view(run, tables, outbox)} for run in runs]

    return source.read(id, read)


def list_runs(source: ObjectSource, found: Iterable[CatalogedRun], limit: int) -> View:
    """A page of runs, each as its object has it now. The `bookmark` of the last is where the next page begins."""

    def read(id: ObjectId, connection: sqlite3.Connection, metadata: Metadata) -> dict[CatalogedRun, View]:
        tables = tables_of(source, id, connection, metadata, "tasks")
        outbox = outbox_of(source, id, connection, metadata)
        runs = ((each, RunReader(tables).by_id(each.row.run_id)) for each in wanted[id])
        return {each: {**who(id, metadata), **run_view(run, tables, outbox)} for each, run in runs if run}

    page = list(itertools.islice(found, limit + 1))
    wanted: dict[ObjectId, list[CatalogedRun]] = {}
    for run in page[:limit]:
        wanted.setdefault(run.id, []).append(run)
    views: dict[CatalogedRun, View] = {}
    unread = []
    for id in source.reading_ahead(wanted):
        try:
            views |= source.read(id, functools.partial(read, id))
        except ActorHostError as error:
            if not source.was_deleted(id, error):
                unread.append(str(error))
    shown = [{**views[run], "bookmark": bookmark(run)} for run in page if run in views]
    return {"runs": shown, "more": len(page) > limit, "problems": unread}


def tally_runs(source: ObjectSource, id: ObjectId, states: Sequence[str], limit: int) -> dict[str, tuple[int, str]]:
    """For each state that has runs: how many, up to `limit`, and when the newest was created."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> dict[str, tuple[int, str]]:
        runs = RunReader(tables_of(source, id, connection, metadata, "tasks"))
        return {
            state: (len(found), time_text(found[0].created_at) or "")
            for state in states
            if (found := runs.newest(None, [state], None, limit))
        }

    return source.read(id, read)


def newest_runs(runs: Iterable[View], limit: int) -> list[View]:
    return heapq.nlargest(limit, runs, key=lambda run: (run["created_at"], run["run_id"]))


def _find_run(runs: RunReader, id: ObjectId, id_or_key: str) -> Run:
    run = runs.by_id(id_or_key) or runs.by_key(id_or_key)
    if run is None:
        raise InvalidInputError(f"{id!r} has no run with the id or key {id_or_key!r}. `actorhost runs` lists them.")
    return run


def run_id_of(source: ObjectSource, id: ObjectId, id_or_key: str) -> str:
    def read(connection: sqlite3.Connection, metadata: Metadata) -> str:
        return _find_run(RunReader(tables_of(source, id, connection, metadata, "tasks")), id, id_or_key).run_id

    return source.read(id, read)


def show_run(source: ObjectSource, id: ObjectId, run_id: str) -> View:
    """One run, by its id or its idempotency key."""

    def read(connection: sqlite3.Connection, metadata: Metadata) -> View:
        tables = tables_of(source, id, connection, metadata, "tasks")
        outbox = outbox_of(source, id, connection, metadata)
        runs = RunReader(tables)
        run = _find_run(runs, id, run_id)
        journal = Steps(tables).read(run.number, results=False)
        halting = is_halting(run, journal)
        return {
            **who(id, metadata),
            **run_view(run, tables, outbox),
            "attempt": run.attempt,
            "status_message": run.status,
            "deadline": time_text(run.deadline),
            "input": value_view(runs.input(run)),
            "metadata": value_view(runs.metadata(run)),
            "result": value_view(run.outcome) if run.state is RunState.COMPLETED else None,
            "error": error_view(ErrorInfo._from_json(run.outcome or "")) if run.state is RunState.FAILED else None,
            "cause": _cause(run),
            "steps": [_step(entry, run, halting) for entry in journal],
        }

    return source.read(id, read)


def run_view(run: Run, tables: Tables, outbox: OutboxTable) -> View:
    return {
        "run_id": run.run_id,
        "definition": run.definition,
        "idempotency_key": run.key,
        "state": run.shown_state,
        "created_at": time_text(run.created_at),
        "wake_at": time_text(run.wake_at),
        "settled_at": time_text(run.settled_at),
        "parent": link_view(run.parent),
        "round": run.generation + 1 if run.generation else None,
        "queue": run.queue,
        "behind": bool(run.behind),
        "why": why(run, tables, outbox),
    }


def _cause(run: Run) -> View | None:
    """Why a run is being undone, or has been."""
    if run.cause is None:
        return None
    state, outcome = cause_of(run)
    if state is RunState.FAILED:
        return {"state": state.value, "reason": None, "error": error_view(ErrorInfo._from_json(outcome))}
    return {"state": state.value, "reason": value_view(outcome), "error": None}


def _step(entry: StepRecord, run: Run, halting: bool) -> View:
    snapshot = step_snapshot(entry, run)
    state = "running" if halting and entry.state is StepState.RUNNING else snapshot.state
    cut = entry.state is StepState.RUNNING and run.state in (RunState.PENDING, RunState.WAITING)
    last_one_stands = entry.state in (StepState.RUNNING, StepState.COMPLETED, StepState.ABANDONED) and not cut
    # A message outlives any attempt of the handler, so nothing cuts off a step that has sent one.
    cut_off = 0 if entry.target else max(0, entry.attempts - entry.failures - last_one_stands)
    return {
        "name": entry.name,
        "kind": entry.kind,
        "state": "waiting" if cut and state == "running" else state,
        "target": link_view(entry.target),
        "attempts": entry.attempts,
        "failures": entry.failures,
        "cut_off": cut_off,
        "started_at": time_text(entry.started_at),
        "finished_at": time_text(entry.finished_at),
        "wake_at": snapshot.wake_at and snapshot.wake_at.isoformat(),
        "error": error_view(snapshot.error),
    }
